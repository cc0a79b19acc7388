"""Checks for copies: across the splits, within one, and under different labels.

For `data-info`, copies have equal pixels after decoding, and equal further inputs. For the checks
before training, they have equal bytes. A resized or recompressed image is no copy to either.
"""

from __future__ import annotations

from collections.abc import Mapping

from runner.data.audit.digests import are_shared
from runner.data.audit.findings import ADJECTIVES, Finding
from runner.data.audit.samples import Samples
from runner.data.fields import NO_CLASS
from runner.data.sources.base import Split
from runner.lazy import Array, np


class Copies:
    """Those examples of some `samples` that have a copy, going by each one's `digests`.

    Attributes:
        rows: For each split, where in its sample they are.
    """

    def __init__(self, samples: Samples, digests: Mapping[Split, Array]) -> None:
        self._samples = samples
        joined = np.concatenate([digests[split] for split in samples])
        ends = np.cumsum([len(sample) for sample in samples.values()])
        masks = np.split(are_shared(joined), ends[:-1])
        self.rows = {k: np.flatnonzero(mask) for k, mask in zip(samples, masks, strict=True)}
        # The copies of all splits are numbered through, in these three arrays.
        self._splits = np.repeat(list(samples), [len(rows) for rows in self.rows.values()])
        self._rows = np.concatenate(list(self.rows.values()))
        self._digests = joined[np.concatenate(masks)]

    def __len__(self) -> int:
        return len(self._rows)

    def across_splits(self) -> Finding:
        """Finds the validation examples that are trained on."""
        originals = _originals(self._digests, preferred=self._splits == "train")
        are_copies = (self._splits == "validate") & (self._splits[originals] == "train")
        return self._pairs(
            "Validation examples that are also training examples", are_copies, originals
        )

    def within(self, split: Split) -> Finding:
        """Finds the examples that are copies of an earlier one in `split`."""
        originals = _originals(self._digests, preferred=self._splits == split)
        are_copies = (self._splits == split) & (originals != np.arange(len(self)))
        return self._pairs(f"Copies within the {ADJECTIVES[split]} data", are_copies, originals)

    def under_two_labels(self, names: Mapping[int, str]) -> Finding:
        """Finds the examples whose class is not that of an earlier copy, in any split."""
        labels = np.concatenate([self._samples[k].labels_at(rows) for k, rows in self.rows.items()])
        originals = _originals(self._digests, preferred=labels > NO_CLASS)
        found = np.flatnonzero((labels > NO_CLASS) & (labels != labels[originals]))

        def place(copy: int) -> str:
            return f"{self._name_of(copy)} ({names.get(labels[copy], labels[copy])})"

        places = (f"{place(copy)} = {place(originals[copy])}" for copy in map(int, found))
        return Finding("Copies under another label", len(found), places)

    def _pairs(self, flaw: str, are_copies: Array, originals: Array) -> Finding:
        found = np.flatnonzero(are_copies)
        places = (
            f"{self._name_of(copy)} = {self._name_of(originals[copy])}" for copy in map(int, found)
        )
        return Finding(flaw, len(found), places)

    def _name_of(self, copy: int) -> str:
        return self._samples[self._splits[copy]].name_of(self._rows[copy])


def _originals(digests: Array, preferred: Array) -> Array:
    """Returns, for each example, the first with its digest: of the `preferred`, if any has it."""
    order = np.argsort(~preferred, kind="stable")
    values, firsts = np.unique(digests[order], return_index=True)
    return order[firsts][np.searchsorted(values, digests)]
