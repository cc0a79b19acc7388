"""Computing 3 x 3 convolutions with up to a quarter of the multiplications. Lavin and Gray 2016.

The map is cut into tiles. In Winograd's basis, the convolution of a tile is one matrix product
for each of its pixels. Changing the basis costs passes over memory, so only wide layers gain. It
is for a CPU: a GPU's library makes that choice itself.
"""

from __future__ import annotations

import math
from dataclasses import replace

from runner.lazy import Array, Tensor, np, tf
from runner.net.layers.convolutions import Convolution
from runner.net.network import Network, Node

_POINTS = (0, 1, -1, 2, -0.5)
"""Where the polynomials are evaluated. These keep the error near 5e-6. Barabasz et al. 2020."""
_TILES = (2, 3, 4)
"""The sides of an output tile that are considered, in pixels."""
_FILTER_COST = 40
"""Moving one number of the transformed filters through memory takes as long as so many MACs."""
_MOST_COST = 0.8
"""The share of the plain convolution's cost from which that is kept."""


def use_winograd(network: Network) -> Network:
    """Lets each plain 3 x 3 convolution use Winograd's method where `best_tile` says it pays."""

    def rewritten(node: Node) -> Node:
        layer = node.layer
        # Quantized values sum exactly, so a small error could carry them across a rounding step.
        if type(layer) is not Convolution or node.overrides_flow:
            return node
        is_plain = (layer.kernel_size, layer.stride, layer.dilation) == ((3, 3), (1, 1), (1, 1))
        return replace(node, layer=layer.recast(_Winograd)) if is_plain else node

    return replace(network, nodes=tuple(map(rewritten, network.nodes)))


def best_tile(batch: int, height: int, width: int, inputs: int, outputs: int) -> int | None:
    """Returns the tile's side that is cheapest for an output map, or None for no tiles.

    The costs are estimates in MACs, whose constants were fitted once to a CPU with AVX2.
    """

    def cost(tile: int) -> float:
        tiles, area = batch * math.ceil(height / tile) * math.ceil(width / tile), (tile + 2) ** 2
        products = (tiles + _FILTER_COST) * inputs * outputs
        return area * (products + tiles * (inputs + outputs) * 2 * area)

    best = min(_TILES, key=cost)
    return best if cost(best) < _MOST_COST * 9 * batch * height * width * inputs * outputs else None


def convolve(x: Tensor, filters: Tensor, margin: int, tile: int) -> Tensor:
    """Applies [3, 3, C, K] `filters` to [N, H, W, C] maps with a `margin` of zeros around them."""
    batch, *sides, inputs = x.shape
    height, width = (side + 2 * margin - 2 for side in sides)
    rows, columns, span = math.ceil(height / tile), math.ceil(width / tile), tile + 2
    tall, wide, outputs = rows * tile + 2, columns * tile + 2, filters.shape[3]
    extra = [(margin, to - side - margin) for to, side in zip((tall, wide), sides, strict=True)]
    pixels = tf.reshape(tf.pad(x, [(0, 0), *extra, (0, 0)]), [-1, inputs])
    image = tf.range(batch)[:, None, None]

    # Tiles are laid out as [pixel in the tile, image, row, column, channel].
    down, across, _, row, column = np.ix_(*map(range, (span, span, 1, rows, columns)))
    places = np.int32((row * tile + down) * wide + column * tile + across)
    tiles = tf.gather(pixels, image * (tall * wide) + places)
    to_basis, filters_to_basis, from_basis = _transforms(tile)
    products = tf.matmul(
        tf.reshape(_along_pixels(to_basis, tiles), [span**2, -1, inputs]),
        tf.reshape(_along_pixels(filters_to_basis, filters), [span**2, inputs, outputs]),
    )
    results = tf.reshape(_along_pixels(from_basis, products), [-1, outputs])

    (row, down), (column, across) = (divmod(each, tile) for each in np.ogrid[:height, :width])
    places = np.int32(((down * tile + across) * batch * rows + row) * columns + column)
    return tf.gather(results, image * (rows * columns) + places)


def _transforms(tile: int) -> tuple[Array, Array, Array]:
    """Returns the paper's matrices B^T, G and A^T, by Toom and Cook's construction."""

    def powers(count: int) -> Array:
        finite = np.vander(_POINTS[: tile + 1], count, increasing=True)
        return np.vstack([finite, np.eye(count)[-1]])  # The last point is infinity.

    return np.linalg.inv(powers(tile + 2)).T, powers(3), powers(tile).T


def _along_pixels(matrix: Array, squares: Tensor) -> Tensor:
    """Applies `matrix` to both sides of the `squares`, whose leading axes are their pixels."""
    both = np.kron(matrix, matrix).astype(np.float32)
    return tf.matmul(both, tf.reshape(squares, [both.shape[1], -1]))


class _Winograd(Convolution):
    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        margin = int(self.border == "SAME")
        height, width = (side + 2 * margin - 2 for side in x.shape[1:3])
        tile = best_tile(x.shape[0], height, width, *filters.shape[2:])
        return convolve(x, filters, margin, tile) if tile else super().convolve(x, filters)
