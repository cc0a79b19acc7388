"""Bilinear resizing of a map of logits, to the network's input or to the original image.

Along each axis it is a product with a matrix. So one formula serves training, scoring and exports,
also where the map spans padding or a mirror image, and every runtime has the ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runner.lazy import Array, Tensor, np, tf

_MOST_VALUES = 1 << 24
"""The logits that are resized at a time, so that a large image needs little memory."""


def resized(logits: Tensor, size: tuple[int, int]) -> Tensor:
    """Brings [N, rows, columns, classes] to [N, classes, *size], where classes are quick to sum."""
    logits = tf.transpose(logits, [0, 3, 1, 2])
    if logits.shape[2:] == size:
        return logits
    down, across = (_weights(size[k], 0, 1, logits.shape[2 + k], np) for k in (0, 1))
    return down @ (logits @ across.T)


def labels(logits: Array, window: Array, size: Sequence[int]) -> Array:
    """Returns the class of each pixel of an image of `size`, whose `window` gave the `logits`."""
    rows, _, classes = logits.shape
    down, across = (
        _weights(size[k], window[k], window[k + 2], logits.shape[k], np) for k in (0, 1)
    )
    wide = (across @ logits).reshape(rows, -1)
    parts = np.array_split(down, 1 + size[0] * wide.shape[1] // _MOST_VALUES)
    return np.concatenate([(x @ wide).reshape(len(x), size[1], classes).argmax(2) for x in parts])


def labels_in_graph(logits: Tensor, window: Tensor, size: Tensor) -> Tensor:
    """Is `labels` for an export, and gives int32."""
    rows, columns, classes = logits.shape
    down, across = (
        _weights(size[k], window[k], window[k + 2], logits.shape[k], tf) for k in (0, 1)
    )
    wide = across @ tf.reshape(tf.transpose(logits, [1, 0, 2]), [columns, -1])
    wide = tf.reshape(tf.transpose(tf.reshape(wide, [-1, rows, classes]), [1, 0, 2]), [rows, -1])
    return tf.reshape(tf.argmax(tf.reshape(down @ wide, [-1, classes]), 1, tf.int32), size)


def _weights(side: Any, start: Any, end: Any, cells: int, library: Any) -> Any:
    """Returns [side, cells]: how much each cell of the map counts for each pixel, along one axis.

    Args:
        start, end: What the map spans of the image, as shares of its `side`.
        library: np or tf.
    """
    if library is np:
        centres = (np.arange(side, dtype=np.float32) + 0.5) / np.float32(side)
    else:
        centres = (tf.cast(tf.range(side), tf.float32) + 0.5) / tf.cast(side, tf.float32)
    places = (centres - start) / (end - start) * cells - 0.5
    places = library.minimum(library.maximum(places, 0), cells - 1)
    column = library.reshape(places, [-1, 1])
    return library.maximum(1 - abs(column - np.arange(cells, dtype=np.float32)), 0)
