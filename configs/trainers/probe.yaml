# Trains only the last layer, `logits`, on a frozen pretrained network: a linear probe. Without
# augmentation, the frozen layers run once, so further epochs cost almost nothing.
#     runner dinov2_small.yaml folder.yaml probe.yaml dataset.path.train=photos convert train eval
train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

train:
    freeze: ['*', '!logits']
    optimizer: {type: adamw, weight_decay: 0.05}
    learning_rate: {type: cosine, learning_rate: 0.003, warmup_epochs: 0.5}

dataset.task.preprocess.train: $(dataset.task.preprocess.validate)
system.max_epochs: 20
