"""Metrics of rankings: they need the order of all examples by their score for a class."""

from __future__ import annotations

from runner.lazy import Array, np
from runner.tasks.measures.counts import ratio


def average_precision(scores: Array, is_true: Array, weights: Array) -> Array:
    """Returns one class's average precision as scikit-learn defines it, without interpolation.

    Args:
        scores: [N], each example's score for the class. Equal ones share a threshold.
        is_true: [N], whether the example has the class.
        weights: [N, B], how often each example counts, in each of B samples.

    Returns:
        [B], with NaN for a sample in which no example has the class.
    """
    if not is_true.any():
        return np.full(weights.shape[1], np.nan)
    order = np.flatnonzero(scores >= scores[is_true].min())  # No lower one changes a precision.
    order = order[np.argsort(-scores[order])]
    thresholds = np.unique(-scores[is_true])
    seen, found = (
        running_totals(weights[rows], np.searchsorted(-scores[rows], thresholds, "right"))
        for rows in (order, order[is_true[order]])
    )
    gains = np.diff(found, axis=0, prepend=0)
    return ratio((gains * found / np.maximum(seen, 1)).sum(axis=0), found[-1])


def running_totals(weights: Array, ends: Array) -> Array:
    """Returns the sum of the rows of `weights` before each of the `ends`, which rise from 1 on."""
    parts = np.add.reduceat(weights[: ends[-1]], np.append(0, ends[:-1]), dtype=np.int32)
    return parts.cumsum(axis=0)
