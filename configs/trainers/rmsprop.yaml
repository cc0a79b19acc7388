# RMSProp, at a rate that halves three times in the course of the run.
train.optimizer: null  # Mappings merge, so first drop those of any earlier trainer.
train.learning_rate: null

train:
    optimizer: {type: rmsprop, momentum: 0.9, epsilon: 1e-3}
    learning_rate:
        type: exponential
        learning_rate: 0.002
        # Schedules count in epochs.
        decay_steps: !arith $(system.max_epochs) / 4 if $(system.max_epochs) else 30
        decay_rate: 0.5
        staircase: true
