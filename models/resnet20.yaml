# ResNet-20 for CIFAR (He et al. 2016). Where the width changes, the shortcut is a projection.
dataset.task.preprocess.shape: {height: 32, width: 32, channels: 3}

model:
    name: resnet20
    layers:
        _conv: &conv
            type: convolution
            kernel_size: 3
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, epsilon: 1.0e-5, scale: true}
            weights_initializer: he_normal
            weights_regularizer: &l2 {type: l2, scale: 1.0e-4}
        _block: &block
            type: module
            # `project` is built only where `shortcut` names it.
            kwargs: {width: null, stride: 1, shortcut: input}
            layers:
                conv1: {<<: *conv, num_outputs: ^(width), stride: ^(stride), padding: 1}
                conv2: &linear {<<: *conv, num_outputs: ^(width), activation_fn: null}
                project: {<<: *linear, kernel_size: 1, stride: ^(stride)}
                add: {type: add}
                relu: {type: activation, mode: relu}
            graph:
                - {from: input, with: [conv1, conv2], to: residual}
                - {from: input, with: project, to: project}
                - {from: [residual, ^(shortcut)], with: [add, relu], to: output}
        stem: {<<: *conv, num_outputs: 16}
        b1a: {<<: *block, width: 16}
        b1b: {<<: *block, width: 16}
        b1c: {<<: *block, width: 16}
        b2a: {<<: *block, width: 32, stride: 2, shortcut: project}
        b2b: {<<: *block, width: 32}
        b2c: {<<: *block, width: 32}
        b3a: {<<: *block, width: 64, stride: 2, shortcut: project}
        b3b: {<<: *block, width: 64}
        b3c: {<<: *block, width: 64}
        pool: {type: average_pool, kernel_size: global}
        flatten: {type: flatten}
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_regularizer: *l2
    graph:
        from: input
        with: [stem, b1a, b1b, b1c, b2a, b2b, b2c, b3a, b3b, b3c, pool, flatten, logits]
        to: output
