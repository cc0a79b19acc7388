"""The part of a source that a split uses, under the labels of the class map."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from runner.data import boxes
from runner.data.sources import Examples, Source
from runner.data.sources.base import BadExample, Target
from runner.data.sources.promises import checked_read
from runner.errors import Origin
from runner.lazy import Array, np

log = logging.getLogger(__name__)

DROPPED = -2
"""The new label of a class that is not selected."""


class View(Source):
    """Some of a source's examples, relabelled, and with their boxes inside their images.

    Args:
        indices: The examples, or None for all. Choosing may need every label; reading does not.
        relabel: The new label for each of the source's. A label past its end is out of range.
    """

    def __init__(
        self, source: Source, indices: Array | None, relabel: Sequence[int], target: Target
    ) -> None:
        self._source, self._indices, self._target = source, indices, target
        self._relabel = np.array([*relabel, -1], np.int64)  # The last item keeps -1 as it is.
        self.image_shape, self.dtype = source.image_shape, source.dtype
        self.most_boxes, self.value_shape = source.most_boxes, source.value_shape

    def __len__(self) -> int:
        return len(self._source if self._indices is None else self._indices)

    @cached_property
    def labels(self) -> Array:
        labels = self._source.labels[self._inner(np.arange(len(self)))]
        return self._relabel[np.where(self._are_known(labels), labels, -1)]

    def read(self, indices: Array) -> Examples:
        examples = checked_read(self._source, self._inner(indices), self._target)
        if self._target == "labels":
            examples = examples._replace(labels=self._relabelled(examples.labels, indices))
        if examples.boxes is not None and examples.boxes.size:
            examples = examples._replace(boxes=self._tidied(examples, indices))
        return examples

    def encoded(self, index: int) -> bytes | None:
        return self._source.encoded(self._inner(index))

    def name_of(self, index: int) -> str:
        return self._source.name_of(self._inner(index))

    def _tidied(self, examples: Examples, indices: Array) -> Array:
        given = np.asarray(examples.boxes)
        rows = boxes.clipped(given)
        is_real = boxes.is_real(rows)
        if self._target == "boxes":  # Otherwise the boxes only guide crops.
            for row in np.flatnonzero((given.any(axis=2) & ~is_real).any(axis=1)):
                log.warning(
                    "%s: a box has no area inside the image, and is left out. Corners are shares "
                    "of the sides, from 0 to 1.",
                    self.name_of(indices[row]),
                )
        labels = self._relabelled(np.where(is_real, rows[..., boxes.LABEL], -1), indices)
        rows[..., boxes.LABEL] = labels
        return np.where((is_real & (labels != DROPPED))[..., None], rows, 0)

    def _relabelled(self, labels: Any, indices: Array) -> Array:
        labels = np.asarray(labels, np.int64)
        for place in np.argwhere(~self._are_known(labels)):
            raise BadExample(
                f"has the label {labels[tuple(place)]}, outside 0..{len(self._relabel) - 2}. "
                "Labels count from 0, up to dataset.task.num_classes.",
                Origin(self.name_of(indices[place[0]])),
            )
        return self._relabel[labels]

    def _are_known(self, labels: Array) -> Array:
        return (labels >= -1) & (labels < len(self._relabel) - 1)

    def _inner(self, indices: Any) -> Any:
        return indices if self._indices is None else self._indices[indices]
