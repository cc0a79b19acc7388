"""Masks, which give each pixel of an image a label, stored as runs of equal labels.

A stored mask is the bytes of int32 numbers: its height and width, the end of each run as a count
of pixels row by row, and then each run's label. Masks of any size can so share a batch, a large
one takes little memory, and a pixel can be looked up without decoding the others.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from runner.lazy import Array, Tensor, np, tf

IGNORED = -1
"""The label of a pixel that is neither learnt nor scored."""


def encode(labels: Array) -> bytes:
    """Stores the integer `labels` of an image's pixels, [height, width]."""
    flat = labels.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]) + 1, flat.size)
    return _joined(labels.shape, ends, flat[ends - 1])


def decode(mask: bytes) -> Array:
    """Returns the labels of a stored mask, as int32 [height, width]."""
    size, ends, labels = _parts(mask)
    return np.repeat(labels, np.diff(ends, prepend=0)).reshape(size)


def areas(mask: bytes) -> dict[int, int]:
    """Returns how many pixels each label of a stored mask has, IGNORED included."""
    _, ends, labels = _parts(mask)
    present, places = np.unique(labels, return_inverse=True)
    counts = np.bincount(places, np.diff(ends, prepend=0)).astype(int)
    return dict(zip(present.tolist(), counts.tolist(), strict=True))


def relabelled(stored: Iterable[bytes], relabel: Callable[[Array], Array]) -> Array:
    """Returns `stored` masks under other labels. `relabel` gets a padded row of labels for each."""
    parts = list(map(_parts, stored))
    rows = np.full((len(parts), max(len(labels) for *_, labels in parts)), IGNORED)
    for row, (*_, labels) in zip(rows, parts, strict=True):
        row[: len(labels)] = labels
    pairs = zip(parts, relabel(rows), strict=True)
    return np.array([_joined(size, ends, row[: len(ends)]) for (size, ends, _), row in pairs], "O")


def labels_at(mask: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
    """Returns as int32 the labels of the pixels that points lie in. Nothing is interpolated.

    Args:
        mask: One stored mask, as a string.
        ys, xs: Shares of the mask's height and width, which broadcast to the result's shape.
    """
    numbers = tf.io.decode_raw(mask, tf.int32)
    ends, labels = tf.split(numbers[2:], 2)
    rows, columns = (
        tf.clip_by_value(tf.cast(shares * tf.cast(side, tf.float32), tf.int32), 0, side - 1)
        for shares, side in ((ys, numbers[0]), (xs, numbers[1]))
    )
    pixels = rows * numbers[1] + columns
    runs = tf.searchsorted(ends, tf.reshape(pixels, [-1]), "right")
    return tf.reshape(tf.gather(labels, runs), tf.shape(pixels))


def _parts(mask: bytes) -> tuple[Array, Array, Array]:
    """Returns the height and width, the ends of the runs, and their labels."""
    numbers = np.frombuffer(mask, "<i4")
    ends, labels = numbers[2:].reshape(2, -1)
    return numbers[:2], ends, labels


def _joined(*parts: Sequence[int] | Array) -> bytes:
    return np.concatenate(parts).astype("<i4").tobytes()
