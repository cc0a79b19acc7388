# A small vision transformer (Dosovitskiy et al. 2021) that averages its tokens in place of a class
# token. It takes the dataset's images, of 32 x 32 or less. Try model._patch=2 on the smallest.
model:
    name: vit
    _patch: 4
    _width: 96
    layers:
        _linear: &linear {type: fully_connected, num_outputs: $(model._width), activation_fn: null}
        _block: &block
            type: module
            kwargs: {keep: 1}
            layers:
                norm0: {type: layer_normalization}
                attention: {type: attention, num_heads: 4}
                drop0: {type: stochastic_depth, keep_prob: ^(keep)}
                sum0: {type: add}
                norm1: {type: layer_normalization}
                expand: {<<: *linear, num_outputs: !arith 2 * $(model._width), activation_fn: gelu}
                reduce: {<<: *linear}
                drop1: {type: stochastic_depth, keep_prob: ^(keep)}
                sum1: {type: add}
            graph:
                - {from: input, with: [norm0, attention, drop0], to: attended}
                - {from: [input, attended], with: [sum0, norm1, expand, reduce, drop1], to: mixed}
                - {from: [sum0, mixed], with: sum1, to: output}
        patches:
            <<: *linear
            type: convolution
            kernel_size: $(model._patch)
            stride: $(model._patch)
        positions: {type: position_embedding}
        block0: {<<: *block}
        block1: {<<: *block, keep: 0.97}
        block2: {<<: *block, keep: 0.93}
        block3: {<<: *block, keep: 0.9}
        norm: {type: layer_normalization}
        mean: {type: reduce_mean, axis: [1, 2]}
        logits: {<<: *linear, num_outputs: $(dataset.task.num_classes)}
    graph:
        from: input
        with: [patches, positions, block0, block1, block2, block3, norm, mean, logits]
        to: output
