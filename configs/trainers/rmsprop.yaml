# RMSProp, at a rate that halves three times in the course of the run.
train:
    optimizer: {type: rmsprop, momentum: 0.9, epsilon: 1e-3}
    learning_rate:
        type: exponential
        learning_rate: 0.002
        decay_steps: !arith $(system.max_epochs) / 4  # Schedules count in epochs.
        decay_rate: 0.5
        staircase: true
