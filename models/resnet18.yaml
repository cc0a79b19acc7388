# ResNet-18 (He et al. 2016): 11,689,512 parameters for 1,000 classes.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: resnet18
    layers:
        # Padding is in pixels, as in PyTorch: with a stride, `same` pads one side more.
        _conv: &conv
            type: convolution
            weights_initializer: {type: variance_scaling, scale: 2, mode: fan_out}
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, epsilon: 1.0e-5, scale: true}
        # The shortcut is `keep`, or `project` where the block changes the shape.
        _block: &block
            type: module
            kwargs: {width: null, stride: 1, shortcut: keep}
            layers:
                conv1: {<<: *conv, num_outputs: ^(width), kernel_size: 3, padding: 1, stride: ^(stride)}
                conv2: {<<: *conv, num_outputs: ^(width), kernel_size: 3, padding: 1, activation_fn: null}
                keep: {type: identity}
                project: {<<: *conv, num_outputs: ^(width), kernel_size: 1, stride: ^(stride), activation_fn: null}
                add: {type: add}
                relu: {type: activation, mode: relu}
            graph:
                - {from: input, with: [conv1, conv2], to: residual}
                - {from: input, with: ^(shortcut), to: skipped}
                - {from: [residual, skipped], with: [add, relu], to: output}
        _stage: &stage
            type: module
            kwargs: {width: null, stride: 2, shortcut: project}
            layers:
                block0: {<<: *block, width: ^(width), stride: ^(stride), shortcut: ^(shortcut)}
                block1: {<<: *block, width: ^(width)}
            graph: {from: input, with: [block0, block1], to: output}
        conv1: {<<: *conv, num_outputs: 64, kernel_size: 7, padding: 3, stride: 2}
        pool: {type: max_pool, kernel_size: 3, padding: 1}
        stage1: {<<: *stage, width: 64, stride: 1, shortcut: keep}
        stage2: {<<: *stage, width: 128}
        stage3: {<<: *stage, width: 256}
        stage4: {<<: *stage, width: 512}
        average: {type: average_pool, kernel_size: global}
        flatten: {type: flatten}
        logits: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
    graph:
        from: input
        with: [conv1, pool, stage1, stage2, stage3, stage4, average, flatten, logits]
        to: output
