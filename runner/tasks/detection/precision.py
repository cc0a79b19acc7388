"""Average precision at an IoU of 0.5, as COCO defines it: the mean at 101 levels of recall."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from runner.data import boxes
from runner.lazy import Array, np
from runner.tasks.detection.overlap import iou, share_inside
from runner.tasks.measures.counts import macro
from runner.tasks.measures.ranks import running_totals

THRESHOLD = 0.5


class Detections(NamedTuple):
    """The boxes detected in one image, by descending score. `corners` is [boxes, 4]."""

    corners: Array
    labels: Array
    scores: Array


class Verdict(NamedTuple):
    """How the detections in one image fared.

    Attributes:
        wanted: The label of each box that had to be found.
        tries: The label and score of each detection that counts, and whether it is right.
    """

    wanted: list[int]
    tries: list[tuple[int, float, bool]]


def judge(found: Detections, truth: Array) -> Verdict:
    """Matches each detection in turn to the unmatched true box of its class with the best IoU.

    `truth` has the rows of `runner.data.boxes`. A detection that matches only a difficult or a
    crowd box is left out.
    """
    labels, kinds = truth[:, boxes.LABEL].astype(int), truth[:, boxes.KIND]
    pairs = found.corners[:, None].astype(np.float64), truth.astype(np.float64)
    overlaps = np.where(kinds == boxes.CROWD, share_inside(*pairs), iou(*pairs))
    fits = (overlaps >= THRESHOLD) & (found.labels[:, None] == labels)
    is_plain = kinds == boxes.PLAIN
    is_free, tries = is_plain.copy(), []
    for row, (label, score) in enumerate(zip(found.labels, found.scores, strict=True)):
        if is_right := bool((choices := fits[row] & is_free).any()):
            is_free[np.argmax(overlaps[row] * choices)] = False
        if is_right or not (fits[row] & ~is_plain).any():
            tries.append((int(label), float(score), is_right))
    return Verdict(labels[is_plain].tolist(), tries)


def average_precisions(verdicts: Sequence[Verdict]) -> dict[int, float]:
    """Returns the average precision of each label that has at least one plain true box."""
    once = np.ones((len(verdicts), 1), np.uint8)
    return {label: float(each[0]) for label, each in _by_label(verdicts, once).items()}


def sampled_means(verdicts: Sequence[Verdict], weights: Array) -> Array:
    """Returns the mAP of B samples, in which each image counts as often as `weights` [N, B] say."""
    return macro(np.reshape([*_by_label(verdicts, weights).values()], (-1, weights.shape[1])))


def _by_label(verdicts: Sequence[Verdict], weights: Array) -> dict[int, Array]:
    """Returns each label's AP in each sample, or NaN where the sample has no such box."""
    wanted = defaultdict(list)
    for image, (labels, _) in enumerate(verdicts):
        for label in labels:
            wanted[label].append(image)
    rows = [(*each, image) for image, (_, tries) in enumerate(verdicts) for each in tries]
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
