"""Computing 3 x 3 and 5 x 5 convolutions with far fewer multiplications. Lavin and Gray 2016.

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
from runner.net.passes.recasting import recast_unquantized

_POINTS = {"float32": (0, 1, -1, 2, -0.5, -2, 0.5), "bfloat16": (0, 1, -1, 1j, -1j, 2, -0.5)}
"""Where the polynomials are evaluated, in the order in which larger tiles need them.

Points on the unit circle magnify rounding errors least, but a complex pair costs three products
in place of two. Barabasz and Gregg 2019.
"""
_TILES = {"float32": (2, 3, 4), "bfloat16": (2, 4)}
"""The sides of an output tile, in pixels. Larger ones would magnify rounding errors too much."""
_NUMBER_COST, _COST_BY_SIDE = 45, 2.5
"""Changing one number's basis takes as long as so many MACs, and more for each pixel of a side."""
_VECTOR = 16
"""The plain convolution computes its output channels so many at a time."""
_MOST_COST = 0.9
"""The share of the plain convolution's cost from which that is kept."""


def use_winograd(network: Network) -> Network:
    """Lets each plain convolution use Winograd's method where `best_tile` says it pays."""

    def suits(layer: Convolution) -> bool:
        return layer.kernel_size in ((3, 3), (5, 5)) and layer.stride == layer.dilation == (1, 1)

    return recast_unquantized(network, Convolution, _Winograd, suits)


def best_tile(
    dtype: str, kernel: int, batch: int, height: int, width: int, inputs: int, outputs: int
) -> int | None:
    """Returns the tile's side that is cheapest for an output map, or None for no tiles.

    The costs are estimates in MACs, whose constants were fitted once to a CPU with AVX-512.
    """
    by_number = _NUMBER_COST + _COST_BY_SIDE * (height + width) / 2

    def cost(tile: int) -> float:
        tiles = batch * math.ceil(height / tile) * math.ceil(width / tile)
        products = (tiles + _NUMBER_COST) * inputs * outputs
        points = len(_evaluations(dtype, tile, kernel)[0])
        return points**2 * (products + tiles * (inputs + outputs) * by_number)

    plain = kernel**2 * batch * height * width * inputs * math.ceil(outputs / _VECTOR) * _VECTOR
    cheap = (tile for tile in _TILES.get(dtype, ()) if cost(tile) < _MOST_COST * plain)
    return min(cheap, key=cost, default=None)


def convolve(x: Tensor, filters: Tensor, margin: int, tile: int) -> Tensor:
    """Applies [R, R, C, K] `filters` to [N, H, W, C] maps with a `margin` of zeros around them."""
    kernel = filters.shape[0]
    of_outputs, of_filters = _evaluations(x.dtype.name, tile, kernel)
    of_inputs = _interpolation(of_outputs, of_filters).T
    padded = [side + 2 * margin for side in x.shape[1:3]]
    before = [_tiled(of_inputs, tile, side, margin) for side in padded]
    after = [_tiled(of_outputs, tile, side - kernel + 1, 0) for side in padded]

    # The gradient of each change of basis is its transpose, which the other function applies.
    def product(x: Tensor, matrices: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        tiles = _into_basis(x, *before)

        def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
            errors = _into_basis(dy, *after)
            of_tiles = tf.matmul(errors, matrices, transpose_b=True)
            return _out_of_basis(of_tiles, *before), tf.matmul(tiles, errors, transpose_a=True)

        return _out_of_basis(tf.matmul(tiles, matrices), *after), gradients

    matrices = _times(np.kron(of_filters, of_filters), filters, [kernel**2, -1])
    return tf.custom_gradient(product)(x, tf.reshape(matrices, [-1, *filters.shape[2:]]))


def _evaluations(dtype: str, tile: int, kernel: int) -> tuple[Array, Array]:
    """Returns the paper's matrices A and G. Each row evaluates a polynomial at one point.

    A complex pair has three rows, for Karatsuba's product: real part, imaginary part, difference.
    """
    points = np.array(_POINTS[dtype][: tile + kernel - 2], complex)

    def rows(count: int) -> Array:
        powers = np.vander(points, count, increasing=True)
        real, pairs = powers[points.imag == 0].real, powers[points.imag > 0]
        infinity = np.eye(count)[-1]
        return np.vstack([real, pairs.real, pairs.imag, pairs.real - pairs.imag, infinity])

    return rows(tile), rows(kernel)


def _interpolation(first: Array, second: Array) -> Array:
    """Returns the paper's B. It turns products of two `_evaluations` into the polynomials' product.

    That is linear in each pair of powers, so it is solved for from those.
    """
    degrees = np.add.outer(range(first.shape[1]), range(second.shape[1])).ravel()
    products = np.einsum("pi,pj->ijp", first, second).reshape(len(degrees), -1)
    return (np.linalg.pinv(products) @ np.eye(degrees[-1] + 1)[degrees]).round(12).T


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
        kernel, _, *channels = filters.shape
        margin = kernel // 2 if self.border == "SAME" else 0
        sides = (side + 2 * margin - kernel + 1 for side in x.shape[1:3])
        batch = x.shape[0]  # After a plug-in's layer, it may be unknown.
        tile = batch and best_tile(x.dtype.name, kernel, batch, *sides, *channels)
        return convolve(x, filters, margin, tile) if tile else super().convolve(x, filters)
