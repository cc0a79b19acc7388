"""Computing 3 x 3 convolutions with up to a quarter of the multiplications. Lavin and Gray 2016.

The map is cut into tiles. In Winograd's basis, the convolution of a tile is one matrix product
for each of its pixels. Changing the basis costs passes over memory, so only wide layers gain. It
is for a CPU: a GPU's library makes that choice itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from runner.lazy import Array, Tensor, np, tf
from runner.net.layers.convolutions import Convolution
from runner.net.network import Network
from runner.net.passes.recasting import recast

_POINTS = (0, 1, -1, 2, -0.5)
"""Where the polynomials are evaluated. These keep the error near 5e-6. Barabasz et al. 2020."""
_TILES = {"float32": (2, 3, 4), "bfloat16": (2,)}
"""The sides of an output tile, in pixels. Larger ones would magnify rounding errors too much."""
_NUMBER_COST, _COST_BY_SIDE = 45, 2.5
"""Changing one number's basis takes as long as so many MACs, and more for each pixel of a side."""
_MOST_COST = 0.9
"""The share of the plain convolution's cost from which that is kept."""


def use_winograd(network: Network) -> Network:
    """Lets each plain 3 x 3 convolution use Winograd's method where `best_tile` says it pays."""

    def is_plain(layer: Convolution) -> bool:
        return (layer.kernel_size, layer.stride, layer.dilation) == ((3, 3), (1, 1), (1, 1))

    return recast(network, Convolution, _Winograd, is_plain)


def best_tile(
    dtype: str, batch: int, height: int, width: int, inputs: int, outputs: int
) -> int | None:
    """Returns the tile's side that is cheapest for an output map, or None for no tiles.

    The costs are estimates in MACs, whose constants were fitted once to a CPU with AVX-512.
    """
    by_number = _NUMBER_COST + _COST_BY_SIDE * (height + width) / 2

    def cost(tile: int) -> float:
        tiles = batch * math.ceil(height / tile) * math.ceil(width / tile)
        products = (tiles + _NUMBER_COST) * inputs * outputs
        return (tile + 2) ** 2 * (products + tiles * (inputs + outputs) * by_number)

    most = _MOST_COST * 9 * batch * height * width * inputs * outputs
    return min((k for k in _TILES.get(dtype, ()) if cost(k) < most), key=cost, default=None)


def convolve(x: Tensor, filters: Tensor, margin: int, tile: int) -> Tensor:
    """Applies [3, 3, C, K] `filters` to [N, H, W, C] maps with a `margin` of zeros around them."""
    of_inputs, of_filters, of_outputs = _transforms(tile)
    sides = [side + 2 * margin - 2 for side in x.shape[1:3]]
    before = [_tiled(of_inputs, tile, side + 2, margin) for side in sides]
    after = [_tiled(of_outputs, tile, side, 0) for side in sides]

    # The gradient of each change of basis is its transpose, which the other function applies.
    def product(x: Tensor, matrices: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        tiles = _into_basis(x, *before)

        def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
            errors = _into_basis(dy, *after)
            of_tiles = tf.matmul(errors, matrices, transpose_b=True)
            return _out_of_basis(of_tiles, *before), tf.matmul(tiles, errors, transpose_a=True)

        return _out_of_basis(tf.matmul(tiles, matrices), *after), gradients

    matrices = _times(np.kron(of_filters, of_filters), filters, [9, -1])
    return tf.custom_gradient(product)(x, tf.reshape(matrices, [-1, *filters.shape[2:]]))


def _transforms(tile: int) -> tuple[Array, Array, Array]:
    """Returns the paper's matrices B^T, G and A, by Toom and Cook's construction."""

    def powers(count: int) -> Array:
        finite = np.vander(_POINTS[: tile + 1], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])  # The last point is infinity.

    return np.linalg.inv(powers(tile + 2)).T, powers(3), powers(tile)


def _tiled(transform: Array, tile: int, side: int, margin: int) -> Array:
    """Returns the `transform` of all tiles along a `side`, as [points, tiles, pixels].

    The `margin` of zeros at both ends of the side is left out of the pixels.
    """
    points, span = transform.shape
    count = math.ceil((side - span) / tile) + 1
    band = np.zeros((points, count, (count - 1) * tile + span))
    for index in range(count):
        band[:, index, index * tile : index * tile + span] = transform
    return band[..., margin : side - margin]


def _into_basis(x: Tensor, down: Array, across: Array) -> Tensor:
    """Turns [N, H, W, C] maps into [points^2, tiles, C], by two `_tiled` transforms."""
    (batch, height, width, channels), (points, rows, _) = x.shape, down.shape
    x = _times(down.reshape(-1, height), x, [batch, height, -1])
    x = tf.transpose(tf.reshape(x, [batch, points, rows, width, channels]), [1, 3, 0, 2, 4])
    x = _times(across.reshape(-1, width), x, [points, width, -1])
    return tf.reshape(x, [points**2, -1, channels])


def _out_of_basis(x: Tensor, down: Array, across: Array) -> Tensor:
    """Is the transpose of `_into_basis`."""
    (points, rows, height), (_, columns, width), channels = down.shape, across.shape, x.shape[2]
    x = _times(across.reshape(-1, width).T, x, [points, points * columns, -1])
    x = tf.transpose(tf.reshape(x, [points, width, -1, rows, channels]), [2, 0, 3, 1, 4])
    x = _times(down.reshape(-1, height).T, x, [-1, points * rows, width * channels])
    return tf.reshape(x, [-1, height, width, channels])


def _times(matrix: Array, x: Tensor, shape: list[int]) -> Tensor:
    """Returns the product of a constant `matrix` and each matrix of `x`, read in this `shape`."""
    return tf.matmul(tf.constant(matrix, x.dtype), tf.reshape(x, shape))


class _Winograd(Convolution):
    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        margin = int(self.border == "SAME")
        height, width = (side + 2 * margin - 2 for side in x.shape[1:3])
        tile = best_tile(x.dtype.name, x.shape[0], height, width, *filters.shape[2:])
        return convolve(x, filters, margin, tile) if tile else super().convolve(x, filters)
