# LeNet-5 (LeCun et al. 1998), at the widths that Caffe made usual: 431,080 parameters.
dataset.task.preprocess.shape: {height: 28, width: 28, channels: 1}

model:
    name: lenet5
    layers:
        # The graph never names _conv, so it is not built. `<<` copies it into other layers.
        _conv: &conv {type: convolution, kernel_size: 5, padding: valid}
        conv0: {<<: *conv, num_outputs: 20}
        pool0: {type: max_pool, kernel_size: 2}
        conv1: {<<: *conv, num_outputs: 50}
        pool1: {type: max_pool, kernel_size: 2}
        flatten: {type: flatten}
        fc1: {type: fully_connected, num_outputs: 500}
        dropout: {type: dropout, keep_prob: 0.75}
        # Layers with weights end in ReLU unless they are told otherwise.
        logits: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
    graph:
        from: input
        with: [conv0, pool0, conv1, pool1, flatten, fc1, dropout, logits]
        to: output
