"""Rewrites that make a network faster and leave its results as they are.

Each pass is a pure function from a network to a network. It keeps the names of layers and
variables, so checkpoints do not depend on it.
"""

from __future__ import annotations

from collections.abc import Collection

from runner.net.network import Network
from runner.net.passes.depthwise import keep_depthwise_exact
from runner.net.passes.early_pooling import pool_early
from runner.net.passes.folding import fold_batch_norm
from runner.net.passes.fusion import fuse
from runner.net.passes.pointwise import use_matrix_products
from runner.net.passes.winograd import use_winograd


def for_training(
    network: Network, frozen: Collection[str], device: str, *, may_compile: bool = True
) -> Network:
    """Returns the network to train, in which the `frozen` layers run as in evaluation.

    Args:
        device: The kind that it will run on: CPU, GPU or TPU.
        may_compile: Whether XLA may compile single layers.
    """
    network = fold_batch_norm(network, frozen)
    if device == "CPU":
        for rewrite in (use_winograd, use_matrix_products, keep_depthwise_exact):
            network = rewrite(network)
    network = pool_early(network)
    return fuse(network) if device == "CPU" and may_compile else network


def for_inference(network: Network) -> Network:
    """Returns the network to evaluate or export. Each layer's output keeps its shape."""
    return fold_batch_norm(network, {node.name for node in network.nodes})
