# MobileNet v1 (Howard et al. 2017), at full width: 4,231,976 parameters.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: mobilenet_v1
    layers:
        _unit: &unit
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, scale: true}
            activation_fn: relu6
            weights_initializer: {type: truncated_normal, stddev: 0.09}
        _conv: &conv {<<: *unit, type: convolution, weights_regularizer: &l2 {type: l2, scale: 4.0e-5}}
        _block: &block
            type: module
            kwargs: {width: null, stride: 1}
            layers:
                # These filters have so few weights that they go without a regularizer.
                depthwise: {<<: *unit, type: depthwise_convolution, kernel_size: 3, stride: ^(stride)}
                pointwise: {<<: *conv, kernel_size: 1, num_outputs: ^(width)}
            graph: {from: input, with: [depthwise, pointwise], to: output}
        stem: {<<: *conv, kernel_size: 3, stride: 2, num_outputs: 32}
        b1: {<<: *block, width: 64}
        b2: {<<: *block, width: 128, stride: 2}
        b3: {<<: *block, width: 128}
        b4: {<<: *block, width: 256, stride: 2}
        b5: {<<: *block, width: 256}
        b6: {<<: *block, width: 512, stride: 2}
        b7: {<<: *block, width: 512}
        b8: {<<: *block, width: 512}
        b9: {<<: *block, width: 512}
        b10: {<<: *block, width: 512}
        b11: {<<: *block, width: 512}
        b12: {<<: *block, width: 1024, stride: 2}
        b13: {<<: *block, width: 1024}
        pool: {type: average_pool, kernel_size: global}
        flatten: {type: flatten}
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_initializer: {type: truncated_normal, stddev: 0.01}
            weights_regularizer: *l2
    graph:
        from: input
        with: [stem, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11, b12, b13, pool, flatten, logits]
        to: output
