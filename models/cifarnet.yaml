# CifarNet: eight batch-normalised convolutions for images of 32 x 32, with mayo's variable names.
dataset.task.preprocess.shape: {height: 32, width: 32, channels: 3}

model:
    name: cifarnet
    layers:
        _conv: &conv
            type: convolution
            kernel_size: 3
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, scale: true}
            weights_initializer: he_normal
            weights_regularizer: &l2 {type: l2, scale: 5.0e-4}
        conv0: {<<: *conv, num_outputs: 64, padding: valid}
        conv1: {<<: *conv, num_outputs: 64}
        conv2: {<<: *conv, num_outputs: 128, stride: 2}
        conv3: {<<: *conv, num_outputs: 128}
        dropout3: {type: dropout, keep_prob: 0.5}
        conv4: {<<: *conv, num_outputs: 128}
        conv5: {<<: *conv, num_outputs: 192, stride: 2}
        conv6: {<<: *conv, num_outputs: 192}
        dropout6: {type: dropout, keep_prob: 0.5}
        conv7: {<<: *conv, num_outputs: 192}
        pool: {type: average_pool, kernel_size: global}
        logits:
            type: convolution
            kernel_size: 1
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_regularizer: *l2
        flatten: {type: flatten}
    graph:
        from: input
        with: [conv0, conv1, conv2, conv3, dropout3, conv4, conv5, conv6, dropout6, conv7,
               pool, logits, flatten]
        to: output
