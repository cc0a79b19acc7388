# Finds the fewest bits for each layer's weights, the largest layer first.
#     runner net.yaml data.yaml train search_width.yaml search eval
_import: fixed_point.yaml

search:
    mode: priority
    cost_key: memory
    max_epochs: {profile: 0.5, fine_tune: 0.5}
    accuracy.tolerance: 0.01
    variables:
        'weights/DGQuantizer\.width$': {from: 8, to: 2, step: -2}
