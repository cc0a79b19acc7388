"""How gradients change the weights: optimizers, learning rates, loss scaling and averaging."""
