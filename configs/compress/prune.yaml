# Prunes the weights of any model while it trains on: the smallest go, wherever they are.
#     runner net.yaml data.yaml train prune.yaml reset-num-epochs train
compress:
    rules.prune:
        overrider:
            weights.prune: {type: magnitude_pruner, density: 0.06, global_threshold: true, _priority: 30}
    # The density falls along a cubic, and the rest of the run recovers from it.
    update: {interval: 0.1, end: !arith 0.6 * $(system.max_epochs)}
