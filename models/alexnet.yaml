# AlexNet in one tower (Krizhevsky 2014), at torchvision's widths: 61,100,840 parameters.
# Nothing normalises it, so it needs a low learning rate: about 0.01 with momentum.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: alexnet
    layers:
        _weights: &weights
            weights_initializer: he_normal
            weights_regularizer: {type: l2, scale: 5.0e-4}
        _conv: &conv {<<: *weights, type: convolution, kernel_size: 3}
        _fc: &fc {<<: *weights, type: fully_connected, num_outputs: 4096}
        _pool: &pool {type: max_pool, kernel_size: 3, stride: 2}
        conv1: {<<: *conv, num_outputs: 64, kernel_size: 11, stride: 4, padding: 2}
        pool1: {<<: *pool}
        conv2: {<<: *conv, num_outputs: 192, kernel_size: 5}
        pool2: {<<: *pool}
        conv3: {<<: *conv, num_outputs: 384}
        conv4: {<<: *conv, num_outputs: 256}
        conv5: {<<: *conv, num_outputs: 256}
        pool5: {<<: *pool}
        flatten: {type: flatten}
        dropout5: {type: dropout, keep_prob: 0.5}
        fc6: {<<: *fc}
        dropout6: {type: dropout, keep_prob: 0.5}
        fc7: {<<: *fc}
        logits:
            <<: *fc
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_initializer: {type: truncated_normal, stddev: 0.001}
    graph:
        from: input
        with: [conv1, pool1, conv2, pool2, conv3, conv4, conv5, pool5,
               flatten, dropout5, fc6, dropout6, fc7, logits]
        to: output
