"""Checks for boxes that are repeated, that contradict each other, or that cannot be right."""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence

from runner.data import boxes
from runner.data.audit.findings import Finding
from runner.data.audit.samples import Sample
from runner.data.fields import BOXES
from runner.lazy import Array, np

REPEATED = "Boxes that are listed twice"
_TWO_LABELS = "Boxes that are listed again under another label"
_THIN = "Boxes under 2 pixels high or wide"
_NO_BOX = "Images with no box"

_SLACK = 0.01
"""The share of a side by which rounding may take a box past the edge."""
_THIN_PIXELS = 1.99


class BoxCheck:
    """Is given the boxes of one example after another, and keeps where the flawed ones are.

    Attributes:
        count: The number of boxes so far, without those that are left out.
    """

    def __init__(self, sample: Sample) -> None:
        self._sample, self.count = sample, 0
        self._rows: dict[str, array[int]] = defaultdict(lambda: array("q"))

    def add(self, row: int, stored: Array, size: Sequence[int] | None = None) -> Array:
        """Checks one example's boxes, and returns them as training gets them, or raises BadExample.

        Args:
            stored: The boxes as the source has them, with any padding.
            size: The image's height and width, if they are known.
        """
        stored = stored[stored.any(axis=1)]
        inside = stored[boxes.is_real(boxes.clipped(stored))]
        view, index = self._sample.view, self._sample.indices[[row]]
        used = view.under_new_labels({BOXES: inside[None]}, index)[BOXES][0]
        used = used[boxes.is_real(used)]
        listed = used.tolist()
        different = {tuple(box[: boxes.LABEL + 1]) for box in listed}
        counts = {
            REPEATED: len(listed) - len(different),
            _TWO_LABELS: len(different) - len({box[: boxes.LABEL] for box in different}),
            boxes.NO_AREA: len(stored) - len(inside),
            boxes.OVERHANGING: (abs(inside[:, :4] - 0.5) > 0.5 + _SLACK).any(axis=1).sum(),
            _NO_BOX: not len(stored),
        }
        if size is not None:
            sides = (used[:, 2:4] - used[:, :2]) * np.array(size)
            counts[_THIN] = (sides < _THIN_PIXELS).any(axis=1).sum()
        for flaw, count in counts.items():
            self._rows[flaw].extend([row] * int(count))
        self.count += len(used)
        return used

    def finding(self, flaw: str) -> Finding:
        """Returns one kind of flaw. An image is named once for each box that has it."""
        return Finding(flaw, len(self._rows[flaw]), map(self._sample.name_of, self._rows[flaw]))

    def findings(self) -> Iterator[Finding]:
        """Yields every kind of flaw."""
        return map(
            self.finding, (REPEATED, _TWO_LABELS, boxes.NO_AREA, boxes.OVERHANGING, _THIN, _NO_BOX)
        )
