"""Computing 1 x 1 convolutions as matrix products, whose gradients a CPU finds faster."""

from __future__ import annotations

from runner.lazy import Tensor, tf
from runner.net.layers.convolutions import Convolution
from runner.net.layers.weighted import project
from runner.net.network import Network
from runner.net.passes.recasting import recast_unquantized


def use_matrix_products(network: Network) -> Network:
    """Rewrites each 1 x 1 convolution that has no stride."""
    return recast_unquantized(
        network, Convolution, _Pointwise, lambda x: x.kernel_size == x.stride == (1, 1)
    )


class _Pointwise(Convolution):
    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        return project(x, tf.reshape(filters, filters.shape[2:]))
