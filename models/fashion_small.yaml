# Four batch-normalised convolutions for Fashion-MNIST, in under 100,000 parameters.
dataset.task.preprocess.shape: {height: 28, width: 28, channels: 1}

model:
    name: fashion_small
    layers:
        _conv: &conv
            type: convolution
            kernel_size: 3
            normalizer_fn: batch_norm
            normalizer_params: {decay: 0.9, scale: true}
        conv0: {<<: *conv, num_outputs: 24}
        pool0: {type: max_pool, kernel_size: 2}
        conv1: {<<: *conv, num_outputs: 48}
        conv2: {<<: *conv, num_outputs: 48}
        pool1: {type: max_pool, kernel_size: 2}
        conv3: {<<: *conv, num_outputs: 64}
        flatten: {type: flatten}
        dropout: {type: dropout, keep_prob: 0.6}
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
    graph:
        from: input
        with: [conv0, pool0, conv1, conv2, pool1, conv3, flatten, dropout, logits]
        to: output
