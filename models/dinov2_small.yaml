# DINOv2's ViT-S/14 (Oquab et al. 2024), which `convert` fetches from the Hugging Face hub. It has
# learnt without labels, so its last layer must be trained:
#     runner dinov2_small.yaml folder.yaml probe.yaml dataset.path.train=photos convert train eval
# Another size imports this file, and sets the name, the source and the sizes that differ.
_import: [parts/transformer.yaml, parts/hf_crop.yaml]
convert.from: hf:facebook/dinov2-small

model:
    name: dinov2_small
    _width: 384
    _heads: 6
    _depth: 12
    _patch: 14
    _grid: 37  # It was last trained at 518 pixels.
    _epsilon: 1.0e-6
    layers:
        block.layers:
            scale1: {type: layer_scale, initial_value: 1}
            scale2: {type: layer_scale, initial_value: 1}
        rest: {type: slice, axis: 1, start: 1}
        mean: {type: reduce_mean, axis: 1}
        features: {type: concat, axis: 1}
    graph:
        - {from: input, with: [patches, positions, block, norm, first, class_token], to: class_token}
        - {from: norm, with: [rest, mean], to: mean}
        - {from: [class_token, mean], with: [features, logits], to: output}
