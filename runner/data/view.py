"""The part of a source that a split uses, under the labels of the class map."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from runner.data.sources import Examples, Source
from runner.data.sources.base import BadExample
from runner.errors import Origin
from runner.lazy import Array, np


class View(Source):
    """Some of a source's examples, relabelled.

    Args:
        indices: The examples, or None for all. Choosing may need every label; reading does not.
        relabel: The new label for each of the source's. A label past its end is out of range.
    """

    def __init__(self, source: Source, indices: Array | None, relabel: Sequence[int]) -> None:
        self._source, self._indices = source, indices
        self._relabel = np.array([*relabel, -1], np.int64)  # The last item keeps -1 as it is.
        self.image_shape, self.dtype = source.image_shape, source.dtype
        self.has_boxes = source.has_boxes

    def __len__(self) -> int:
        return len(self._source if self._indices is None else self._indices)

    @property
    def labels(self) -> Array:  # type: ignore[override]
        labels = self._source.labels[self._inner(np.arange(len(self)))]
        return self._relabel[np.where(self._are_known(labels), labels, -1)]

    def read(self, indices: Array) -> Examples:
        examples = self._source.read(self._inner(indices))
        for row in np.flatnonzero(~self._are_known(examples.labels)):
            raise BadExample(
                f"has the label {examples.labels[row]}, outside 0..{len(self._relabel) - 2}. "
                "Labels count from 0, up to dataset.task.num_classes.",
                Origin(self.name_of(indices[row])),
            )
        return examples._replace(labels=self._relabel[examples.labels])

    def encoded(self, index: int) -> bytes | None:
        return self._source.encoded(self._inner(index))

    def name_of(self, index: int) -> str:
        return self._source.name_of(self._inner(index))

    def _are_known(self, labels: Array) -> Array:
        return (labels >= -1) & (labels < len(self._relabel) - 1)

    def _inner(self, indices: Any) -> Any:
        return indices if self._indices is None else self._indices[indices]
