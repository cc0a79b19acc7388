"""Metrics of rankings: they need the order of all examples by their score for a class."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any

from runner.lazy import Array, np
from runner.tasks.measures.counts import macro, ratio

log = logging.getLogger(__name__)

MOST_SCORES = 2**28
"""The most that a `ScoreTable` holds, over all workers: 1 GiB."""


class ScoreTable:
    """Every example's score for every class, which is too much to put into verdicts.

    Each worker keeps the rows of its own examples, and they exchange one number for each class.

    Args:
        count: The examples of all workers.
        gather: Sends JSON data to all workers, and returns that of each.
    """

    def __init__(self, count: int, gather: Callable[[Any], list[Any]] = lambda own: [own]) -> None:
        self._count, self._gather = count, gather
        self._rows: Array | None = None
        self._filled = 0

    def add(self, scores: Array) -> None:
        """Keeps a batch's scores, given as float32 [N, classes]."""
        if self._count * scores.shape[1] <= MOST_SCORES:
            if self._rows is None:  # Rows that are never filled take no memory.
                self._rows = np.empty((self._count, scores.shape[1]), np.float32)
            self._rows[self._filled : self._filled + len(scores)] = scores
        self._filled += len(scores)

    def auc(self, labels: Array, own: Array) -> float | None:
        """Returns the mean area under the ROC curve of each class against the rest.

        That is the chance that an example of the class outscores one of the rest, where a tie
        counts half. All workers must call this together. Returns None, and logs why, if it cannot.

        Args:
            labels: [N], the class of every worker's examples. A negative one is of the rest.
            own: [N], each one's score for that class, as it was added.
        """
        present, sizes = np.unique(labels[labels >= 0], return_counts=True)
        is_whole = self._rows is not None or not self._filled
        ranks = [self._twice_below(k, own[labels == k]) for k in present] if is_whole else None
        if None in (of_workers := self._gather(ranks)):
            message = "There is no auc for more than %s examples times classes."
            log.info(message, f"{MOST_SCORES:,}", extra={"once": True})
            return None
        # Of the pairs within a class, those of an example with itself included, half were counted.
        wins = (np.sum(of_workers, axis=0) - sizes**2) / 2
        if np.isnan(area := macro(ratio(wins, sizes * (len(labels) - sizes)))):
            log.info("There is no auc, since it needs images of two classes.", extra={"once": True})
            return None
        return float(area)

    def _twice_below(self, label: int, scores: Array) -> int:
        """Counts 2 for each kept score of a class below one of the `scores`, and 1 for a tie."""
        if self._rows is None:
            return 0
        kept = np.sort(self._rows[: self._filled, label])
        return int(
            kept.searchsorted(scores, "left").sum() + kept.searchsorted(scores, "right").sum()
        )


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
    if not len(ends):
        return np.zeros((0, weights.shape[1]), int)
    parts = np.add.reduceat(weights[: ends[-1]], np.append(0, ends[:-1]), dtype=np.int32)
    return parts.cumsum(axis=0)
