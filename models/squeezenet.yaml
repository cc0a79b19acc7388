# SqueezeNet 1.1 (Iandola et al. 2016): 1,235,496 parameters.
# Nothing normalises it, so it needs a low learning rate: about 0.01 with momentum.
dataset.task.preprocess.shape: {height: 224, width: 224, channels: 3}

model:
    name: squeezenet
    layers:
        _conv: &conv
            type: convolution
            kernel_size: 1
            weights_initializer: he_normal
            weights_regularizer: {type: l2, scale: 2.0e-4}
        _pool: &pool {type: max_pool, kernel_size: 3, stride: 2}
        _fire: &fire
            type: module
            kwargs: {width: null}
            layers:
                squeeze: {<<: *conv, num_outputs: ^(width)}
                expand1: {<<: *conv, num_outputs: !arith 4 * ^(width)}
                expand3: {<<: *conv, num_outputs: !arith 4 * ^(width), kernel_size: 3}
                concat: {type: concat, axis: 3}
            graph:
                - {from: input, with: squeeze, to: squeeze}
                - {from: squeeze, with: expand1, to: expand1}
                - {from: squeeze, with: expand3, to: expand3}
                - {from: [expand1, expand3], with: concat, to: output}
        conv1: {<<: *conv, num_outputs: 64, kernel_size: 3, stride: 2, padding: valid}
        pool1: {<<: *pool}
        fire2: {<<: *fire, width: 16}
        fire3: {<<: *fire, width: 16}
        pool3: {<<: *pool}
        fire4: {<<: *fire, width: 32}
        fire5: {<<: *fire, width: 32}
        pool5: {<<: *pool}
        fire6: {<<: *fire, width: 48}
        fire7: {<<: *fire, width: 48}
        fire8: {<<: *fire, width: 64}
        fire9: {<<: *fire, width: 64}
        dropout: {type: dropout, keep_prob: 0.5}
        # As published, this keeps its ReLU. With few classes, try activation_fn: null.
        logits:
            <<: *conv
            num_outputs: $(dataset.task.num_classes)
            weights_initializer: {type: truncated_normal, stddev: 0.01}
        pool: {type: average_pool, kernel_size: global}
        flatten: {type: flatten}
    graph:
        from: input
        with: [conv1, pool1, fire2, fire3, pool3, fire4, fire5, pool5, fire6, fire7, fire8, fire9,
               dropout, logits, pool, flatten]
        to: output
