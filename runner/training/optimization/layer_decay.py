"""Layer-wise learning rates: the nearer a block is to the input, the more slowly it learns.

Clark et al. 2020. The groups are those that timm has for its ResNets and transformers.
"""

from __future__ import annotations

from runner.net.layers.joins import Add
from runner.net.network import Network


def rate_factors(network: Network, decay: float) -> dict[str, float]:
    """Returns the factor on the learning rate of each layer that has weights.

    It is 1 for the last group of layers, and falls by `decay` with each group before that.
    """
    groups = _groups(network)
    return {name: decay**depth for depth, group in enumerate(reversed(groups)) for name in group}


def _groups(network: Network) -> list[list[str]]:
    """Returns the layers with weights as the stem, then each block, then the head.

    The layers before the first block are the stem. Those after the last belong to it, except for
    the head, which has the last layer of every branch. Without blocks, each layer is a group.
    """
    residual = {_module(node.name) for node in network.nodes if isinstance(node.layer, Add)}
    names = [node.name for node in network.nodes if node.layer.has_state]
    blocks = [_block(name, residual) for name in names]
    inside = [index for index, block in enumerate(blocks) if block]
    last = _last_with_weights(network)
    groups: dict[str, list[str]] = {}
    for index, (name, block) in enumerate(zip(names, blocks, strict=True)):
        if inside and name not in last:
            if index < inside[0]:
                block = network.name
            elif index > inside[-1]:
                block = blocks[inside[-1]]
        groups.setdefault(block or name, []).append(name)
    head = [name for group in groups.values() if not last.isdisjoint(group) for name in group]
    return [*filter(last.isdisjoint, groups.values()), head]


def _last_with_weights(network: Network) -> set[str]:
    """Returns the layers with weights that lead to no other such layer."""
    earlier: set[str] = set()
    for node in reversed(network.nodes):
        if node.layer.has_state or node.name in earlier:
            earlier.update(node.inputs)
    return {node.name for node in network.nodes if node.layer.has_state} - earlier


def _block(layer: str, residual: set[str]) -> str | None:
    """Returns the innermost module of `layer` that has a shortcut, or else its innermost one."""
    parts = layer.split("/")
    modules = ["/".join(parts[:end]) for end in range(len(parts) - 1, 1, -1)]
    return next((each for each in modules if each in residual), modules[0] if modules else None)


def _module(layer: str) -> str:
    return layer.rpartition("/")[0]
