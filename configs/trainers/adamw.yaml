# AdamW, warmed up and then decayed until system.max_epochs. It is also what `train` falls back on.
train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

train:
    optimizer: {type: adamw, weight_decay: 0.05}
    learning_rate: {type: cosine, learning_rate: 0.003, warmup_epochs: 0.5}
