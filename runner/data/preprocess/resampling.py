"""Pillow's antialiased resizing, in ops that TFLite and ONNX have, for images of any size.

Along each axis, resizing is a product with a matrix whose weights follow from the two lengths.
Nearly all of that matrix is zero, so it is cut into blocks that each read only nearby pixels.
"""

from __future__ import annotations

from runner.lazy import Tensor, tf

_BLOCK = 16
"""The new pixels that one block gives. More multiply more zeros, and fewer copy more pixels."""
_RADII = {"bilinear": 1, "bicubic": 2}


def resampled_portably(images: Tensor, size: tuple[Tensor, Tensor], method: str) -> Tensor:
    """Resizes one image, [1, height, width, channels]. Returns float32 on the scale 0..1.

    A uint8 image is rounded to whole levels after each of the two passes, as Pillow does it.
    """
    is_rounded, channels = images.dtype == tf.uint8, images.shape[3]
    height, width = tf.shape(images)[1], tf.shape(images)[2]

    def along_rows(matrix: Tensor, old: Tensor, new: Tensor) -> Tensor:
        places, weights = _blocks(old, new, method)
        result = tf.matmul(weights, tf.cast(tf.gather(matrix, places), tf.float32))
        # A strided slice takes TFLite many times as long.
        result = tf.gather(tf.reshape(result, [-1, tf.shape(matrix)[1]]), tf.range(new))
        result = tf.floor(result + 0.5) if is_rounded else result
        return tf.clip_by_value(result, 0, 255 if is_rounded else 1)

    # Runtimes transpose a matrix much faster than two of three axes.
    columns = tf.reshape(tf.transpose(tf.reshape(images, [height, -1])), [width, -1])
    rows = tf.transpose(tf.reshape(along_rows(columns, width, size[1]), [-1, height]))
    result = tf.reshape(along_rows(rows, height, size[0]), [1, *size, channels])
    return result * (1 / 255) if is_rounded else result


def _blocks(old: Tensor, new: Tensor, method: str) -> tuple[Tensor, Tensor]:
    """Returns the pixels that each block reads, [blocks, span], and [blocks, _BLOCK, span] weights.

    The last block is filled up with copies of the last new pixel.
    """
    indices = tf.minimum(tf.range((new + _BLOCK - 1) // _BLOCK * _BLOCK), new - 1)
    length = tf.cast(old, tf.float32)
    scale = length / tf.cast(new, tf.float32)
    stretch = tf.maximum(scale, 1)  # To shrink an image, the filter widens.
    reach = _RADII[method] * stretch
    centres = (tf.reshape(tf.cast(indices, tf.float32), [-1, _BLOCK, 1]) + 0.5) * scale - 0.5
    span = tf.cast((_BLOCK - 1) * scale + 2 * reach, tf.int32) + 2
    places = tf.floor(centres[:, :1] - reach) + tf.cast(tf.range(span), tf.float32)
    inside = tf.minimum(tf.maximum(places, 0), length - 1)
    weights = _filter(abs(places - centres) / stretch, method)
    weights *= tf.cast(tf.equal(places, inside), tf.float32)
    return tf.cast(inside[:, 0], tf.int32), weights / tf.reduce_sum(weights, 2, keepdims=True)


def _filter(distances: Tensor, method: str) -> Tensor:
    """Returns the triangle's weights, or those of Keys's cubic with a = -0.5."""
    near = tf.maximum(1 - distances, 0)
    if method == "bilinear":
        return near
    # The outer piece holds up to 2, and the second term turns it into the inner one below 1.
    far = tf.maximum(2 - distances, 0)
    return 0.5 * far * far * (far - 1) + near * near * (1 - 2 * near)
