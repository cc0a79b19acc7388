"""The examples of a split that a check looks at: all of them, or a random part."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import cast

from runner.data.fields import LABELS, NO_CLASS, NamedArrays
from runner.data.sources.base import BadExample, Source, Split
from runner.data.view import View
from runner.lazy import Array, np


@dataclass(frozen=True)
class Sample:
    """The examples at `indices` of a split. A "row" is a place in `indices`."""

    view: View
    indices: Array

    @classmethod
    def of(cls, split: Source, most: int | None = None) -> Sample:
        """Takes all of a `split` that a Catalog gave, or `most` examples, the same every time."""
        if most is None or len(split) <= most:
            return cls(cast(View, split), np.arange(len(split)))
        chosen = np.random.default_rng([len(split), most]).choice(len(split), most, replace=False)
        return cls(cast(View, split), np.sort(chosen))

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def share(self) -> float:
        """The share of the split that it holds."""
        return len(self) / len(self.view)

    def name_of(self, row: int) -> str:
        """Says where a user would find an example."""
        return self.view.name_of(int(self.indices[row]))

    def stored_indices(self, rows: Array) -> Array:
        """Returns the indices of `rows` in the split's source, `view.source`."""
        return self.view.inner(self.indices[rows])

    def fetch(self, row: int) -> NamedArrays:
        """Returns one example as it is stored, with its image not decoded, or raises BadExample."""
        source, indices = self.view.source, self.stored_indices(np.array([row]))
        return source.read_encoded(indices) or source.read(indices)

    def labels_at(self, rows: Array) -> Array:
        """Returns the labels of `rows`, without reading the rest of the split for them."""
        if knows_labels(self.view):
            return self.view.labels[self.indices[rows]]
        labels = np.full(len(rows), NO_CLASS)
        for place, row in enumerate(rows):
            with suppress(BadExample):
                stored = {LABELS: self.fetch(row)[LABELS]}
                labels[place] = self.view.under_new_labels(stored, self.indices[[row]])[LABELS][0]
        return labels


Samples = Mapping[Split, Sample]


def source_of(split: Source) -> Source:
    """Returns the stored examples that a Catalog's `split` is chosen from."""
    return cast(View, split).source


def knows_labels(view: View) -> bool:
    """Tells whether a split's `labels` are at hand. Records must be read to find theirs."""
    return "labels" in vars(view.source)


def draw(splits: Mapping[Split, Source], most: int | None = None) -> dict[Split, Sample]:
    """Takes `most` examples in all, or every one.

    The splits give equal numbers where they can, since the chance to catch a copy across two
    splits is the product of their shares.
    """
    if most is None:
        return {split: Sample.of(source) for split, source in splits.items()}
    samples: dict[Split, Sample] = {}
    for split in sorted(splits, key=lambda each: len(splits[each])):
        left = most - sum(map(len, samples.values()))
        samples[split] = Sample.of(splits[split], left // (len(splits) - len(samples)))
    return {split: samples[split] for split in splits}
