"""Changes to a network that make it faster, and leave its results as they are."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from runner.net.layers.pools import MaxPool
from runner.net.layers.simple import Identity
from runner.net.network import Network


def pooling_early(network: Network) -> Network:
    """Moves each max pool before the bias and rectifier that it follows.

    Those then work on a fraction of the values, in both directions.
    """
    nodes, shapes = {node.name: node for node in network.nodes}, dict(network.shapes)
    readers = Counter(name for node in network.nodes for name in node.inputs)
    for pool in network.nodes:
        before = nodes.get(pool.inputs[0])
        is_pool = isinstance(pool.layer, MaxPool)
        if is_pool and before and before.layer.can_pool and readers[before.name] == 1:
            # Zeros around the values before a bias are not zeros around those after it.
            if not isinstance(pool.layer.padding, str) or before.overrides_flow:
                continue
            nodes[before.name] = replace(before, pool=pool)
            nodes[pool.name] = replace(pool, layer=Identity())
            shapes[before.name] = shapes[pool.name]
    return replace(network, nodes=tuple(nodes.values()), shapes=shapes)
