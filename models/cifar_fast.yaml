# A network and its recipe, for a good score in minutes on images of 32 x 32. After Jordan 2024.
#     runner cifar10.yaml cifar_fast.yaml system.precision=bfloat16 train eval
dataset.task.preprocess:
    shape: {height: 32, width: 32, channels: 3}
    train:
        - {type: resize, fill: true}  # Of a larger image, the crop would keep only a patch.
        - {type: random_crop, padding: 2, padding_mode: reflect}
        - random_flip

model:
    name: cifar_fast
    layers:
        _norm: &norm {decay: 0.8, epsilon: 1.0e-5}
        _conv: &conv
            type: convolution
            kernel_size: 3
            weights_initializer: lecun_uniform
            biases_initializer: null
        _unit: &unit {<<: *conv, normalizer_fn: batch_norm, normalizer_params: *norm}
        # It pools before batch norm and ReLU, so that those have a quarter of the values.
        _group: &group
            type: module
            kwargs: {width: null}
            layers:
                widen: {<<: *conv, num_outputs: ^(width), activation_fn: null}
                pool: {type: max_pool, kernel_size: 2}
                norm: {<<: *norm, type: batch_normalization, activation_fn: relu}
                conv: {<<: *unit, num_outputs: ^(width)}
            graph: {from: input, with: [widen, pool, norm, conv], to: output}
        whiten:
            <<: *conv
            kernel_size: 4
            stride: 2
            num_outputs: 48
            weights_initializer: whitening
            trainable: false
        stem: {<<: *unit, num_outputs: 64}
        group1: {<<: *group, width: 128}
        group2: {<<: *group, width: 192}
        pool: {type: max_pool, kernel_size: global}
        flatten: {type: flatten}
        logits:
            type: fully_connected
            num_outputs: $(dataset.task.num_classes)
            activation_fn: null
            weights_initializer: {type: random_normal, stddev: 0.01}
    graph:
        from: input
        with: [whiten, stem, group1, group2, pool, flatten, logits]
        to: output

train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

train:
    optimizer: {type: muon, momentum: 0.8, beta2: 0.99, weight_decay: 0.1}
    learning_rate: {type: polynomial, learning_rate: 0.025, end_learning_rate: 0, warmup_epochs: 0.05}
    rate_groups: [{variables: logits, factor: 0.1}]
    label_smoothing: 0.2

eval.mirror: true
system: {batch_size_per_gpu: 256, max_epochs: 7}
