"""Tracks the crops, padding and flips of each image, so that its bounding boxes can follow them."""

from __future__ import annotations

from dataclasses import dataclass

from runner.data import boxes
from runner.lazy import Tensor, tf

_LEAST_SEEN = 0.3
"""A box is marked as difficult if cropping leaves less than this fraction of its area."""
_WHOLE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Framing:
    """Where a batch of preprocessed images lies within the original images.

    Both attributes are [N, 4]: top, left, bottom and right, as fractions of the original's size.

    Attributes:
        window: The region that the current image spans. Padding takes it outside 0..1, and
            mirroring swaps its left and right.
        seen: The region of the original that no crop has cut off.
    """

    window: Tensor
    seen: Tensor

    @classmethod
    def whole(cls, count: Tensor) -> Framing:
        """Returns the framing of `count` images that no step has changed yet."""
        window = tf.tile([_WHOLE], [count, 1])
        return cls(window, window)

    def narrowed(self, part: Tensor) -> Framing:
        """Returns the framing after a step keeps `part`, [N, 4] fractions of the current image."""
        start, extent = _start_and_extent(self.window)
        window = start + extent * part
        return Framing(window, _within(_ordered(window), self.seen))

    def place(self, rows: Tensor) -> Tensor:
        """Maps boxes [N, B, 6] from the original images to the current ones.

        Each is clipped to what is still visible. One that is cropped away becomes a row of zeros.
        """
        visible = _within(rows[..., :4], self.seen[:, None])
        start, extent = _start_and_extent(self.window[:, None])
        is_faint = boxes.area(visible) < _LEAST_SEEN * boxes.area(rows)
        kinds = tf.maximum(rows[..., boxes.KIND], boxes.DIFFICULT * tf.cast(is_faint, tf.float32))
        details = tf.stack([rows[..., boxes.LABEL], kinds], axis=-1)
        placed = tf.concat([_ordered((visible - start) / extent), details], axis=-1)
        return tf.where(boxes.is_real(visible)[..., None], placed, 0.0)


def _start_and_extent(window: Tensor) -> tuple[Tensor, Tensor]:
    """Returns (top, left) and (height, width), each repeated to line up with four corners."""
    start, extent = window[..., :2], window[..., 2:] - window[..., :2]
    return tf.concat([start, start], -1), tf.concat([extent, extent], -1)


def _ordered(corners: Tensor) -> Tensor:
    """Undoes any mirroring, so that top <= bottom and left <= right."""
    first, second = corners[..., :2], corners[..., 2:]
    return tf.concat([tf.minimum(first, second), tf.maximum(first, second)], axis=-1)


def _within(corners: Tensor, bounds: Tensor) -> Tensor:
    """Clips `corners` to the rectangle `bounds`."""
    low, extent = _start_and_extent(bounds)
    return tf.minimum(tf.maximum(corners, low), low + extent)
