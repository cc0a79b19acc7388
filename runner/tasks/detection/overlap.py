"""Intersection over union (IoU) and non-maximum suppression, for [top, left, bottom, right]."""

from __future__ import annotations

from typing import Any

from runner.data import boxes
from runner.lazy import Array, Tensor, np, tf

_TINY = 1e-12


def shared_area(a: Any, b: Any, library: Any = np) -> Any:
    """Returns the intersection area of boxes `a` and `b`, broadcast. `library` is np or tf."""
    starts, ends = (
        library.maximum(a[..., :2], b[..., :2]),
        library.minimum(a[..., 2:4], b[..., 2:4]),
    )
    lengths = library.maximum(ends - starts, 0)
    return lengths[..., 0] * lengths[..., 1]


def iou(a: Any, b: Any, library: Any = np) -> Any:
    """Returns the intersection over union. The arguments are as in `shared_area`."""
    shared = shared_area(a, b, library)
    return shared / library.maximum(boxes.area(a) + boxes.area(b) - shared, _TINY)


def generalized_iou(a: Tensor, b: Tensor) -> Tensor:
    """Returns the IoU, less the share of the box around both that neither covers.

    So it still falls as two boxes that do not overlap move apart. Rezatofighi et al. 2019.
    """
    shared = shared_area(a, b, tf)
    either = boxes.area(a) + boxes.area(b) - shared
    around = tf.concat([tf.minimum(a[..., :2], b[..., :2]), tf.maximum(a[..., 2:], b[..., 2:])], -1)
    return shared / either + either / boxes.area(around) - 1


def share_inside(a: Array, b: Array) -> Array:
    """Returns the share of `a` that lies in `b`."""
    return shared_area(a, b) / np.maximum(boxes.area(a), _TINY)


def suppress(
    corners: Array, labels: Array, scores: Array, threshold: float, most: int
) -> list[int]:
    """Returns the indices of up to `most` boxes, the best first.

    A box is left out if its IoU with a kept one of its own class is above `threshold`.
    """
    waiting, kept = np.argsort(-scores, kind="stable"), list[int]()
    while len(waiting) and len(kept) < most:
        best, rest = waiting[0], waiting[1:]
        kept.append(int(best))
        is_duplicate = (labels[rest] == labels[best]) & (
            iou(corners[rest], corners[best]) > threshold
        )
        waiting = rest[~is_duplicate]
    return kept


def suppress_in_graph(
    corners: Tensor, labels: Tensor, scores: Tensor, least: float, threshold: float, most: int
) -> Tensor:
    """Is `suppress` for an export, on the boxes within 0..1 that score at least `least`."""
    count = scores.shape[0]
    # Runtimes break ties alike in sorting, but not in suppression. So that gets ranks for scores.
    ordered, order = tf.math.top_k(scores, count)
    ranks = tf.cast(ordered >= least, tf.float32) * np.arange(count, 0, -1, dtype=np.float32)
    apart = corners + 2 * tf.cast(labels, tf.float32)[:, None]  # No two classes overlap.
    # TFLite pads the result in any case, and only this form of the op says by how much.
    kept, length = tf.raw_ops.NonMaxSuppressionV4(
        boxes=tf.gather(apart, order),
        scores=ranks,
        max_output_size=most,
        iou_threshold=threshold,
        score_threshold=0.5,
        pad_to_max_output_size=True,
    )
    return tf.gather(order, kept[:length])
