"""Cutting off the leading frozen layers, which give the same output for the same image."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from runner.net.layers.simple import Dropout
from runner.net.network import Network


def without_frozen_front(
    network: Network, frozen: Collection[str], overridden: Collection[str]
) -> Network:
    """Returns what is left of `network` after its leading layers that training cannot change.

    The outputs of those layers become its inputs, under the layers' names.

    Args:
        overridden: The layers that have overriders, whose state may change even while frozen.
    """
    fixed = set(network.inputs)
    for node in network.nodes:
        is_plain = not (node.layer.has_state or isinstance(node.layer, Dropout))
        is_fixed = (node.name in frozen or is_plain) and node.name not in overridden
        if is_fixed and fixed.issuperset(node.inputs):
            fixed.add(node.name)
    rest = tuple(node for node in network.nodes if node.name not in fixed)
    reads = [*(name for node in rest for name in node.inputs), *network.outputs.values()]
    return replace(network, nodes=rest, inputs=tuple(dict.fromkeys(k for k in reads if k in fixed)))
