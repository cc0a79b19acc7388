# Nesterov momentum, at a rate that grows with the batch (Goyal et al. 2017).
train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

train:
    _initial: 0.1  # The rate for a batch of 256. Try train._initial=0.03.
    optimizer: {type: momentum, momentum: 0.9, use_nesterov: true}
    learning_rate:
        type: cosine
        learning_rate: !arith $(train._initial) * $(system.batch_size_per_gpu) * $(system.num_gpus) / 256
        warmup_epochs: 1
