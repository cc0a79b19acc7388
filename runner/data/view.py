"""The part of a source that a split uses, under the labels of the class map."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

from runner.data.fields import (
    NO_CLASS,
    NamedArrays,
)
from runner.data.jpeg import Header
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.errors import Origin
from runner.lazy import Array, np


class View(Source):
    """Some of a source's examples, relabelled, and with their boxes inside their images.

    Args:
        indices: The examples to keep, or None for all.
        relabel: The new label for each of the source's. A label past its end is out of range.
    """

    def __init__(self, source: Source, indices: Array | None, relabel: Sequence[int]) -> None:
        self.source, self._indices, self.fields = source, indices, source.fields
        self._relabel = np.array([*relabel, NO_CLASS], np.int64)  # Index -1 keeps that as it is.

    def __len__(self) -> int:
        return len(self.source if self._indices is None else self._indices)

    @cached_property
    def labels(self) -> Array:
        return self._own(self.source.labels)

    @cached_property
    def label_sets(self) -> Array:
        return np.maximum(self._own(self.source.label_sets), NO_CLASS)

    def read(self, indices: Array) -> NamedArrays:
        return self.under_new_labels(self.source.read(self.inner(indices)), indices)

    def read_encoded(self, indices: Array) -> NamedArrays | None:
        examples = self.source.read_encoded(self.inner(indices))
        return examples and self.under_new_labels(examples, indices)

    def orientation_of(self, index: int, header: Header) -> int:
        return self.source.orientation_of(self.inner(index), header)

    def name_of(self, index: int) -> str:
        return self.source.name_of(self.inner(index))

    def annotation_of(self, index: int) -> str:
        return self.source.annotation_of(self.inner(index))

    def under_new_labels(self, examples: NamedArrays, indices: Array) -> NamedArrays:
        """Returns the source's `examples`, which are at `indices` of this view, as it has them."""

        def name_of(row: int) -> str:
            return self.annotation_of(indices[row])

        relabel = partial(self._relabelled, name_of=name_of)
        return {k: self.fields[k].relabel(each, relabel, name_of) for k, each in examples.items()}

    def _own(self, stored: Array) -> Array:
        """Returns this view's rows of all the source's labels, relabelled."""
        labels = stored[self.inner(np.arange(len(self)))]
        return self._relabel[np.where(self._are_known(labels), labels, NO_CLASS)]

    def _relabelled(self, labels: Array, name_of: Callable[[int], str]) -> Array:
        """Returns the new labels, or raises BadExample. `name_of` names the example in a row."""
        labels = np.asarray(labels, np.int64)
        for place in np.argwhere(~self._are_known(labels)):
            raise BadExample(
                f"has the label {labels[tuple(place)]}, outside 0..{len(self._relabel) - 2}. "
                "Labels count from 0, up to dataset.task.num_classes.",
                Origin(name_of(place[0])),
            )
        return self._relabel[labels]

    def _are_known(self, labels: Array) -> Array:
        return (labels >= NO_CLASS) & (labels < len(self._relabel) - 1)

    def inner(self, indices: Any) -> Any:
        """Maps indices of this view to those of the source."""
        return indices if self._indices is None else self._indices[indices]
