# ResNet-50 (He et al. 2016): 25,557,032 parameters for 1,000 classes.
# This is v1.5, which strides in a block's 3x3 convolution and not in its first 1x1.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: resnet50
    layers:
        # Padding is in pixels, as in PyTorch: with a stride, `same` pads one side more.
        _conv: &conv
            type: convolution
            kernel_size: 1
            weights_initializer: {type: variance_scaling, scale: 2, mode: fan_out}
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, epsilon: 1.0e-5, scale: true}
        # The shortcut is `keep`, or `project` where the block changes the shape.
        _block: &block
            type: module
            kwargs: {width: null, stride: 1, shortcut: keep}
            layers:
                conv1: {<<: *conv, num_outputs: ^(width)}
                conv2: {<<: *conv, num_outputs: ^(width), kernel_size: 3, padding: 1, stride: ^(stride)}
                conv3: &widen {<<: *conv, num_outputs: !arith 4 * ^(width), activation_fn: null}
                keep: {type: identity}
                project: {<<: *widen, stride: ^(stride)}
                add: {type: add}
                relu: {type: activation, mode: relu}
            graph:
                - {from: input, with: [conv1, conv2, conv3], to: residual}
                - {from: input, with: ^(shortcut), to: skipped}
                - {from: [residual, skipped], with: [add, relu], to: output}
        # A stage builds only those of its blocks that `blocks` lists.
        _stage: &stage
            type: module
            kwargs: {width: null, stride: 2, blocks: [block0, block1, block2]}
            layers:
                block0: {<<: *block, width: ^(width), stride: ^(stride), shortcut: project}
                block1: &later {<<: *block, width: ^(width)}
                block2: *later
                block3: *later
                block4: *later
                block5: *later
            graph: {from: input, with: ^(blocks), to: output}
        conv1: {<<: *conv, num_outputs: 64, kernel_size: 7, padding: 3, stride: 2}
        pool: {type: max_pool, kernel_size: 3, padding: 1}
        stage1: {<<: *stage, width: 64, stride: 1}
        stage2: {<<: *stage, width: 128, blocks: [block0, block1, block2, block3]}
        stage3: {<<: *stage, width: 256, blocks: [block0, block1, block2, block3, block4, block5]}
        stage4: {<<: *stage, width: 512}
        average: {type: average_pool, kernel_size: global}
        flatten: {type: flatten}
        logits: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
    graph:
        from: input
        with: [conv1, pool, stage1, stage2, stage3, stage4, average, flatten, logits]
        to: output
