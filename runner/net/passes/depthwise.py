"""Computing strided depthwise convolutions in float32.

In bfloat16, oneDNN takes several times as long over their gradients.
"""

from __future__ import annotations

from runner.lazy import Tensor, tf
from runner.net.layers.convolutions import DepthwiseConvolution
from runner.net.network import Network
from runner.net.passes.recasting import recast_unquantized


def keep_depthwise_exact(network: Network) -> Network:
    """Rewrites each depthwise convolution that has a stride. In float32, that changes nothing."""
    return recast_unquantized(network, DepthwiseConvolution, _Exact, lambda x: x.stride != (1, 1))


class _Exact(DepthwiseConvolution):
    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        y = super().convolve(tf.cast(x, tf.float32), tf.cast(filters, tf.float32))
        return tf.cast(y, x.dtype)
