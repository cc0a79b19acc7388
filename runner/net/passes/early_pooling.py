"""Moving a max pool before the bias and the rectifier that it follows.

Neither changes which value of a window is the largest. After the pool they work on a fraction of
the values, in the forward and in the backward pass.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from runner.config.settings import setting
from runner.lazy import Tensor, v1
from runner.net.context import Context
from runner.net.layers import Layer
from runner.net.layers.pools import MaxPool
from runner.net.layers.simple import Identity
from runner.net.layers.weighted import Weighted
from runner.net.network import Network


def pool_early(network: Network) -> Network:
    """Moves each max pool that allows it into the layer before, and leaves an identity behind."""
    nodes, shapes = {node.name: node for node in network.nodes}, dict(network.shapes)
    readers = Counter(name for node in network.nodes for name in node.inputs)
    readers.update(network.outputs.values())
    for pool in network.nodes:
        before = nodes.get(pool.inputs[0])
        if (
            isinstance(pool.layer, MaxPool)
            # Zeros around the values before a bias are not zeros around those after it.
            and isinstance(pool.layer.padding, str)
            and before is not None
            and isinstance(before.layer, Weighted)
            and before.layer.commutes_with_max_pool
            and readers[before.name] == 1
            and not before.overrides_flow
        ):
            fused = _Pooled(
                layer=before.layer, pool=pool.layer, name=pool.name, padding=before.layer.margins
            )
            nodes[before.name] = replace(before, layer=fused)
            nodes[pool.name] = replace(pool, layer=Identity())
            shapes[before.name] = shapes[pool.name]
    return replace(network, nodes=tuple(nodes.values()), shapes=shapes)


class _Pooled(Layer):
    layer: Weighted = setting(..., "The layer that came before the pool.")
    pool: MaxPool = setting(..., "The pool.")
    name: str = setting(..., "The pool's name, under which profiles show its ops.")

    def apply(self, context: Context, x: Tensor) -> Tensor:
        y, bias = self.layer.before_bias(context, x)
        with v1.name_scope(self.name):
            y = self.pool.apply(context, y)
        return self.layer.finish(context, y, bias)
