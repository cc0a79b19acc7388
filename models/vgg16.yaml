# VGG-16 (Simonyan and Zisserman 2015, configuration D): 138,357,544 parameters.
# Nothing normalises it, so it needs a low learning rate: about 0.01 with momentum.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: vgg16
    layers:
        _weights: &weights
            weights_initializer: he_normal
            weights_regularizer: {type: l2, scale: 5.0e-4}
        _block: &block
            type: module
            kwargs: {width: null, convs: [conv1, conv2, conv3]}
            layers:
                conv1: &conv {<<: *weights, type: convolution, kernel_size: 3, num_outputs: ^(width)}
                conv2: {<<: *conv}
                conv3: {<<: *conv}
                pool: {type: max_pool, kernel_size: 2}
            graph:
                - {from: input, with: ^(convs), to: features}
                - {from: features, with: pool, to: output}
        _fc: &fc {<<: *weights, type: fully_connected, num_outputs: 4096}
        block1: {<<: *block, width: 64, convs: [conv1, conv2]}
        block2: {<<: *block, width: 128, convs: [conv1, conv2]}
        block3: {<<: *block, width: 256}
        block4: {<<: *block, width: 512}
        block5: {<<: *block, width: 512}
        flatten: {type: flatten}
        fc6: {<<: *fc}
        dropout6: {type: dropout, keep_prob: 0.5}
        fc7: {<<: *fc}
        dropout7: {type: dropout, keep_prob: 0.5}
        logits:
            <<: *fc
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_initializer: {type: truncated_normal, stddev: 0.001}
    graph:
        from: input
        with: [block1, block2, block3, block4, block5, flatten, fc6, dropout6, fc7, dropout7, logits]
        to: output
