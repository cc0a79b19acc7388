"""Which part of each original image the steps so far have left, and where its boxes then lie."""

from __future__ import annotations

from dataclasses import dataclass

from runner.data import boxes
from runner.lazy import Tensor, tf

_LEAST_SEEN = 0.3
"""With a smaller share of its area left, a box counts as difficult."""
_WHOLE = (0.0, 0.0, 1.0, 1.0)


@dataclass(frozen=True)
class Framing:
    """Two rectangles of each original image: [N, 4] of top, left, bottom and right, as shares.

    Attributes:
        window: What the current image spans. Padding takes it past 0..1, and mirroring swaps its
            sides.
        seen: What no crop has cut off.
    """

    window: Tensor
    seen: Tensor

    @classmethod
    def whole(cls, count: Tensor) -> Framing:
        """Returns that of `count` images which are as they were read."""
        window = tf.tile([_WHOLE], [count, 1])
        return cls(window, window)

    def narrowed(self, part: Tensor) -> Framing:
        """Returns the framing once a step has kept this `part` of the current image."""
        start, extent = _start_and_extent(self.window)
        window = start + extent * part
        return Framing(window, _within(_ordered(window), self.seen))

    def place(self, rows: Tensor) -> Tensor:
        """Returns the boxes [N, B, 6] of the original images as they lie in the current ones."""
        left = _within(rows[..., :4], self.seen[:, None])
        start, extent = _start_and_extent(self.window[:, None])
        is_faint = boxes.area(left) < _LEAST_SEEN * boxes.area(rows)
        kinds = tf.maximum(rows[..., boxes.KIND], boxes.DIFFICULT * tf.cast(is_faint, tf.float32))
        details = tf.stack([rows[..., boxes.LABEL], kinds], axis=-1)
        placed = tf.concat([_ordered((left - start) / extent), details], axis=-1)
        return tf.where(boxes.is_real(left)[..., None], placed, 0.0)


def _start_and_extent(window: Tensor) -> tuple[Tensor, Tensor]:
    start, extent = window[..., :2], window[..., 2:] - window[..., :2]
    return tf.concat([start, start], -1), tf.concat([extent, extent], -1)


def _ordered(corners: Tensor) -> Tensor:
    first, second = corners[..., :2], corners[..., 2:]
    return tf.concat([tf.minimum(first, second), tf.maximum(first, second)], axis=-1)


def _within(corners: Tensor, bounds: Tensor) -> Tensor:
    low, extent = _start_and_extent(bounds)
    return tf.minimum(tf.maximum(corners, low), low + extent)
