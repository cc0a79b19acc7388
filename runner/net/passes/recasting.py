"""What the passes share that give some layers another way to compute the same."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from runner.net.layers import Layer
from runner.net.network import Network, Node

L = TypeVar("L", bound=Layer)


def recast(network: Network, old: type[L], new: type[L], suits: Callable[[L], bool]) -> Network:
    """Gives the class `new` to each layer of exactly the class `old` that it `suits`.

    A layer whose activation or gradient is quantized stays as it is. Quantized values sum exactly,
    so a small error could carry them across a rounding step.
    """

    def rewritten(node: Node) -> Node:
        layer = node.layer
        if type(layer) is old and suits(layer) and not node.overrides_flow:
            return replace(node, layer=layer.recast(new))
        return node

    return replace(network, nodes=tuple(map(rewritten, network.nodes)))
