"""What the passes share that give some layers another way to compute the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from runner.net.layers import Layer
from runner.net.network import Network, Node

L = TypeVar("L", bound=Layer)


def recast(
    network: Network, old: type[L], new: type[L], suits: Callable[[L, Node], bool] = lambda *_: True
) -> Network:
    """Gives the class `new` to each layer of exactly the class `old` that it `suits`."""

    def rewritten(node: Node) -> Node:
        layer = node.layer
        if type(layer) is old and suits(layer, node):
            return replace(node, layer=layer.recast(new))
        return node

    return replace(network, nodes=tuple(map(rewritten, network.nodes)))


def recast_unquantized(
    network: Network, old: type[L], new: type[L], suits: Callable[[L], bool]
) -> Network:
    """Is `recast`, but spares each layer whose activation or gradient has an overrider.

    Quantized values sum exactly, so a small error could carry them across a rounding step.
    """
    return recast(network, old, new, lambda layer, node: suits(layer) and not node.overrides_flow)
