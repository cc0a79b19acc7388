# What detector_head.yaml and segmenter_head.yaml share: where they tap a backbone, a feature
# pyramid on those maps (Lin et al. 2017), and how it is fine-tuned.

# The backbone's layers that lead from each resolution to the next. These suit the shipped ResNets.
# For another backbone, list its own after the imports.
_backbone:
    stride4: [conv1, pool, stage1]
    stride8: [stage2]
    stride16: [stage3]
    stride32: [stage4]

model.layers:
    _neck: &neck
        type: convolution
        kernel_size: 3
        num_outputs: $(model._width)
        normalizer_fn: batch_norm
        normalizer_params: {decay: 0.9, epsilon: 1.0e-5, scale: true}
    # Adds what a coarser map knows to a finer one.
    _merge: &merge
        type: module
        inputs: [coarse, fine]
        layers:
            lateral: {<<: *neck, kernel_size: 1}
            up: {type: upsample}
            add: {type: add}
            smooth: {<<: *neck}
        graph:
            - {from: fine, with: lateral, to: beside}
            - {from: [coarse, beside], with: up, to: above}
            - {from: [beside, above], with: [add, smooth], to: output}
    neck32: {<<: *neck, kernel_size: 1}
    neck16: {<<: *merge}
    neck8: {<<: *merge}
    neck4: {<<: *merge}

convert:
    new_layers: [neck*, head*]
    rename: {'^fc': null}

train:
    optimizer: {type: adamw, weight_decay: 0.05}
    learning_rate: {type: cosine, learning_rate: 0.004, warmup_epochs: 1}
    # The first layers suit any photograph as they are, and would take a third of the time.
    freeze: $(_backbone.stride4)
