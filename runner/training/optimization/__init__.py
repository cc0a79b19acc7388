"""How gradients change the weights: optimizers, learning rates, loss scaling and averaging."""

from runner.training.optimization import muon  # noqa: F401
