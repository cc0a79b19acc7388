# MobileNet v2 (Sandler et al. 2018), at full width: 3,504,872 parameters.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: mobilenet_v2
    layers:
        _unit: &unit
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, scale: true}
            activation_fn: relu6
            weights_initializer: {type: truncated_normal, stddev: 0.09}
        _conv: &conv {<<: *unit, type: convolution, weights_regularizer: &l2 {type: l2, scale: 4.0e-5}}
        _depthwise: &depthwise {<<: *unit, type: depthwise_convolution, kernel_size: 3}
        _block: &block
            type: module
            kwargs: {in: null, out: null, stride: 1}
            layers:
                expand: {<<: *conv, kernel_size: 1, num_outputs: !arith 6 * ^(in)}
                depthwise: {<<: *depthwise, stride: ^(stride)}
                project: {<<: *conv, kernel_size: 1, num_outputs: ^(out), activation_fn: null}
                add: {type: add}
            graph:
                - {from: input, with: [expand, depthwise, project], to: project}
                - {from: [input, project], with: add, to: add}
                # Only a block that keeps its input's shape has the shortcut.
                - {from: !arith add if ^(in) == ^(out) and ^(stride) == 1 else project, to: output}
        stem: {<<: *conv, kernel_size: 3, stride: 2, num_outputs: 32}
        # The first block does not expand.
        b1: {<<: *block, out: 16, graph: {from: input, with: [depthwise, project], to: output}}
        b2: {<<: *block, in: 16, out: 24, stride: 2}
        b3: {<<: *block, in: 24, out: 24}
        b4: {<<: *block, in: 24, out: 32, stride: 2}
        b5: {<<: *block, in: 32, out: 32}
        b6: {<<: *block, in: 32, out: 32}
        b7: {<<: *block, in: 32, out: 64, stride: 2}
        b8: {<<: *block, in: 64, out: 64}
        b9: {<<: *block, in: 64, out: 64}
        b10: {<<: *block, in: 64, out: 64}
        b11: {<<: *block, in: 64, out: 96}
        b12: {<<: *block, in: 96, out: 96}
        b13: {<<: *block, in: 96, out: 96}
        b14: {<<: *block, in: 96, out: 160, stride: 2}
        b15: {<<: *block, in: 160, out: 160}
        b16: {<<: *block, in: 160, out: 160}
        b17: {<<: *block, in: 160, out: 320}
        head: {<<: *conv, kernel_size: 1, num_outputs: 1280}
        pool: {type: average_pool, kernel_size: global}
        flatten: {type: flatten}
        dropout: {type: dropout, keep_prob: 0.8}
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_initializer: {type: truncated_normal, stddev: 0.01}
            weights_regularizer: *l2
    graph:
        from: input
        with: [stem, b1, b2, b3, b4, b5, b6, b7, b8, b9, b10, b11, b12, b13, b14, b15, b16, b17,
               head, pool, flatten, dropout, logits]
        to: output
