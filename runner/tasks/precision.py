"""Average precision at an IoU of 0.5, as COCO defines it: the mean at 101 levels of recall."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from runner.data import boxes
from runner.lazy import Array, np
from runner.tasks.overlap import iou, share_inside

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
    wanted = Counter(label for labels, _ in verdicts for label in labels)
    tries = np.reshape([each for _, tries in verdicts for each in tries], (-1, 3))
    labels, _, are_right = tries[np.argsort(-tries[:, 1], kind="stable")].T
    return {label: _average(are_right[labels == label], count) for label, count in wanted.items()}


def _average(are_right: Array, count: int) -> float:
    """Returns one class's AP, given its detections by descending score and `count` true boxes."""
    hits = np.cumsum(are_right)
    precisions = np.append(hits / np.arange(1, len(hits) + 1), 0)
    best_from_here = np.maximum.accumulate(precisions[::-1])[::-1]
    return float(best_from_here[np.searchsorted(hits / count, np.linspace(0, 1, 101))].mean())
