"""Metrics of masks, from how often the pixels of each class were taken for each other."""

from __future__ import annotations

from collections.abc import Sequence

from runner.lazy import Array, np
from runner.tasks.measures.counts import Counts, macro, ratio

Confusion = Sequence[Sequence[int]]
"""One image's triples of a true class, a predicted class, and the pixels that have both."""


def confusion(true: Array, predicted: Array) -> Confusion:
    """Compares two arrays of labels. A pixel whose `true` label is below 0 is left out."""
    counts, base = true >= 0, int(predicted.max()) + 1
    pairs = np.bincount(true[counts].astype(np.int64) * base + predicted[counts])
    return [[*divmod(pair, base), int(pairs[pair])] for pair in np.flatnonzero(pairs).tolist()]


def share_wrong(image: Confusion) -> float:
    """Returns the share of an image's pixels that got another class than their own."""
    return sum(n for true, guess, n in image if true != guess) / max(sum(n for *_, n in image), 1)


def counts(images: Sequence[Confusion]) -> Counts:
    """Returns the pixels of each class in all the `images`."""
    return Counts(*(each.sum(axis=1) for each in _by_image(images)))


def ious(images: Sequence[Confusion]) -> Array:
    """Returns each class's IoU over all the `images`, or NaN if no true mask has it."""
    return _ious(counts(images))


def sampled_means(images: Sequence[Confusion], weights: Array) -> Array:
    """Returns the mIoU of B samples, in which each image counts as `weights` [N, B] say."""
    return macro(_ious(Counts(*(each.astype(float) @ weights for each in _by_image(images)))))


def _ious(counted: Counts) -> Array:
    true, guessed, right = counted
    return ratio(right, np.where(true > 0, true + guessed - right, 0))


def _by_image(images: Sequence[Confusion]) -> Counts:
    """Returns counts of [classes, images]."""
    rows = [(image, *triple) for image, triples in enumerate(images) for triple in triples]
    image, true, guess, area = np.array(rows, np.int64).reshape(-1, 4).T
    tables = np.zeros((3, max(true.max(initial=0), guess.max(initial=0)) + 1, len(images)), int)
    for table, labels, values in zip(
        tables, (true, guess, true), (area, area, area * (true == guess)), strict=True
    ):
        np.add.at(table, (labels, image), values)
    return Counts(*tables)
