"""Folding batch norm into the convolution before it.

In evaluation, batch norm is a fixed scale and shift of each channel. With the scale moved into the
filters only a bias is left, which TensorFlow fuses with the ops around it.
"""

from __future__ import annotations

from collections.abc import Collection

from runner.lazy import Tensor, tf
from runner.net.components.normalizers import BatchNorm
from runner.net.context import Context
from runner.net.layers.convolutions import Convolution
from runner.net.network import Network, Node
from runner.net.passes.recasting import recast


def fold_batch_norm(network: Network, layers: Collection[str]) -> Network:
    """Folds those of the `layers` that allow it. They must not train in the result."""

    def can_fold(layer: Convolution, node: Node) -> bool:
        is_plain = layer.num_groups == 1 and not layer.has_bias
        return node.name in layers and is_plain and isinstance(layer.normalizer_fn, BatchNorm)

    return recast(network, Convolution, _Folded, can_fold)


class _Folded(Convolution):
    def before_bias(self, context: Context, x: Tensor) -> tuple[Tensor, Tensor]:
        normalizer = self.normalizer_fn
        assert isinstance(normalizer, BatchNorm)
        filters = self.weights(context, "weights", self.filter_shape(x), exact=True)
        scale, shift = normalizer.as_affine(context.child(normalizer.scope), self.num_outputs)
        return self.convolve(x, tf.cast(filters * scale, x.dtype)), tf.cast(shift, x.dtype)
