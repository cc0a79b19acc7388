"""Rewrites that make a network faster and leave its results as they are.

Each pass is a pure function from a network to a network. It keeps the names of layers and
variables, so checkpoints do not depend on it.
"""

from __future__ import annotations

from collections.abc import Collection

from runner.net.network import Network
from runner.net.passes.early_pooling import pool_early
from runner.net.passes.folding import fold_batch_norm


def for_training(network: Network, frozen: Collection[str]) -> Network:
    """Returns the network to train, in which the `frozen` layers run as in evaluation."""
    return pool_early(fold_batch_norm(network, frozen))


def for_inference(network: Network) -> Network:
    """Returns the network to evaluate or export. Each layer's output keeps its shape."""
    return fold_batch_norm(network, {node.name for node in network.nodes})
