"""Average precision as COCO defines it: the mean precision at 101 levels of recall."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from runner.data import boxes
from runner.lazy import Array, np
from runner.tasks.detection.overlap import iou, share_inside
from runner.tasks.measures.counts import macro
from runner.tasks.measures.ranks import running_totals

THRESHOLD = 0.5
"""The IoU at which mAP counts a detection as right."""
LEVELS = 10
"""COCO's own mAP is the mean at so many thresholds, from 0.5 to 0.95."""
RIGHT, WRONG, LEFT_OUT = "+", "-", "."


class Detections(NamedTuple):
    """The boxes detected in one image, by descending score. `corners` is [boxes, 4]."""

    corners: Array
    labels: Array
    scores: Array


class Verdict(NamedTuple):
    """How the detections in one image fared.

    Attributes:
        wanted: The label of each box that had to be found.
        tries: The label and score of each detection, and how it fared at each of the LEVELS: a
            character that is RIGHT, WRONG or LEFT_OUT.
    """

    wanted: list[int]
    tries: list[tuple[int, float, str]]


def judge(found: Detections, truth: Array) -> Verdict:
    """Matches each detection in turn to the unmatched true box of its class with the best IoU.

    `truth` has the rows of `runner.data.boxes`. A detection that matches only a difficult or a
    crowd box is left out.
    """
    labels, kinds = truth[:, boxes.LABEL].astype(int), truth[:, boxes.KIND]
    pairs = found.corners[:, None].astype(np.float64), truth.astype(np.float64)
    overlaps = np.where(kinds == boxes.CROWD, share_inside(*pairs), iou(*pairs))
    overlaps *= found.labels[:, None] == labels
    is_plain, thresholds = kinds == boxes.PLAIN, np.linspace(THRESHOLD, 0.95, LEVELS)[:, None]
    is_free, tries = np.tile(is_plain, (LEVELS, 1)), []
    for own, label, score in zip(overlaps, found.labels, found.scores, strict=True):
        fits, outcomes = own >= thresholds, [WRONG] * LEVELS
        for level in np.flatnonzero(fits.any(axis=1)):
            if (choices := fits[level] & is_free[level]).any():
                is_free[level, np.argmax(own * choices)], outcomes[level] = False, RIGHT
            elif (fits[level] & ~is_plain).any():
                outcomes[level] = LEFT_OUT
        tries.append((int(label), float(score), "".join(outcomes)))
    return Verdict(labels[is_plain].tolist(), tries)


def average_precisions(verdicts: Sequence[Verdict], level: int = 0) -> dict[int, float]:
    """Returns the AP at one of the LEVELS, for each label that has at least one plain true box."""
    once = np.ones((len(verdicts), 1), np.uint8)
    return {label: float(each[0]) for label, each in _by_label(verdicts, once, level).items()}


def coco_precisions(verdicts: Sequence[Verdict]) -> dict[int, float]:
    """Returns the mean of `average_precisions` over all LEVELS."""
    levels = [average_precisions(verdicts, level) for level in range(LEVELS)]
    return {label: fmean(each[label] for each in levels) for label in levels[0]}


def sampled_means(verdicts: Sequence[Verdict], weights: Array) -> Array:
    """Returns the mAP of B samples, in which each image counts as often as `weights` [N, B] say."""
    return macro(np.reshape([*_by_label(verdicts, weights, 0).values()], (-1, weights.shape[1])))


def _by_label(verdicts: Sequence[Verdict], weights: Array, level: int) -> dict[int, Array]:
    """Returns each label's AP in each sample, or NaN where the sample has no such box."""
    wanted = defaultdict(list)
    for image, (labels, _) in enumerate(verdicts):
        for label in labels:
            wanted[label].append(image)
    rows = [
        (label, score, outcomes[level] == RIGHT, image)
        for image, (_, tries) in enumerate(verdicts)
        for label, score, outcomes in tries
        if outcomes[level] != LEFT_OUT
    ]
    tries = np.reshape(rows, (-1, 4))
    tried, _, are_right, images = tries[np.argsort(-tries[:, 1], kind="stable")].T.astype(int)
    return {
        label: _average(
            are_right[tried == label], weights[images[tried == label]], weights[own].sum(axis=0)
        )
        for label, own in wanted.items()
    }


def _average(are_right: Array, weights: Array, counts: Array) -> Array:
    """Returns one class's AP in each of B samples.

    Args:
        are_right: [D], for its detections by descending score.
        weights: [D, B], how often each of those counts.
        counts: [B], its true boxes.
    """
    right = np.flatnonzero(are_right)  # Precision peaks at those, so the others need none.
    hits, seen = weights[right].cumsum(axis=0), running_totals(weights, right + 1)
    precisions = np.pad(hits / np.maximum(seen, 1), [(0, 1), (0, 0)])
    best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
    recalls, levels = hits / np.maximum(counts, 1), np.linspace(0, 1, 101)
    places = np.transpose([np.searchsorted(each, levels) for each in recalls.T])
    return np.where(counts > 0, np.take_along_axis(best_from_here, places, 0).mean(axis=0), np.nan)
