"""The audit of `data-info`, which decodes every example and runs every check."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import cast

from runner.data import masks
from runner.data.audit import classes, digests, images
from runner.data.audit.boxes import BoxCheck
from runner.data.audit.copies import Copies
from runner.data.audit.findings import Finding
from runner.data.audit.samples import Sample
from runner.data.catalog import Catalog
from runner.data.fields import BOXES, IMAGE, MASK, NO_CLASS, NamedArrays
from runner.data.prepare.survey import survey
from runner.data.sources.base import BadExample, Source, Split
from runner.lazy import Array, np
from runner.report.progress import meter

_Measures = tuple[tuple[int, ...], int, float, int, Array]
"""An example's height and width, depth, peak, digest, and target as it is stored."""


class SplitContents:
    """What one split holds. It reads every example, and keeps a few bytes about each.

    Attributes:
        labels: The number of objects of each label. An unreadable example counts as one.
        pixels: The number of pixels of each label, and of `masks.IGNORED`, if there are masks.
        sizes: Each image's height and width, as [N, 2]. They are 0 if it is unreadable.
        depths: Each image's `images.depth_of`.
        peaks: The brightest value of each file of over 8 bits, in 0..1. It is NaN for the others.
        digests: The digest of each example's pixels.
        unreadable: The place and the cause of each bad example.
    """

    def __init__(self, catalog: Catalog, split: Split, source: Source, threads: int) -> None:
        self.sample, count = Sample.of(source), len(source)
        self._target, self._inputs = catalog.target, digests.inputs_of(catalog)
        self.labels: Counter[int] = Counter()
        self.pixels: Counter[int] = Counter()
        self.sizes = np.zeros((count, 2), np.int32)
        self.depths, self.digests = np.zeros(count, np.int8), np.zeros(count, np.int64)
        self.peaks = np.full(count, np.nan, np.float32)
        self.unreadable: list[str] = []
        self.boxes = BoxCheck(self.sample)
        # The split itself would clip the boxes that are to be checked, so its source is read.
        stored, indices = self.sample.view.source, self.sample.stored_indices(self.sample.indices)
        with meter(f"reading {split}", count) as shown:
            results = survey(stored, map(int, indices), self._measure, threads=threads)
            for row, result in enumerate(results):
                try:
                    if isinstance(result, BadExample):
                        raise result
                    self._add(row, *result)
                except BadExample as error:
                    self.unreadable.append(error.summary)
                    labels = source.label_sets[row]
                    self.labels.update(labels[labels >= 0].tolist() or [NO_CLASS])
                shown.advance(1)

    def count_sizes(self) -> Counter[tuple[int, ...]]:
        """Returns the number of readable images of each height and width."""
        sizes, counts = np.unique(self.sizes[self.sizes[:, 0] > 0], axis=0, return_counts=True)
        return Counter(dict(zip(map(tuple, sizes.tolist()), counts.tolist(), strict=True)))

    def _measure(self, index: int, example: NamedArrays) -> _Measures:
        """Runs in a thread, and lets go of the pixels."""
        depth = images.depth_of(self.sample.view.source, index)
        digest = digests.of_pixels(example, self._inputs)
        peak = (
            example[IMAGE][..., 0].max() if depth and example[IMAGE].dtype != np.uint8 else np.nan
        )
        return example[IMAGE].shape[1:3], depth, peak, digest, example[self._target]

    def _add(
        self, row: int, size: tuple[int, ...], depth: int, peak: float, digest: int, stored: Array
    ) -> None:
        view, target = self.sample.view, self._target
        if target == BOXES:
            value = self.boxes.add(row, stored[0], size)
        else:
            value = view.under_new_labels({target: stored}, np.array([row]))[target][0]
        if target == MASK:
            self.pixels.update(masks.areas(cast(bytes, value)))
        self.labels.update(view.fields[target].labels_in(value))
        self.sizes[row], self.depths[row], self.digests[row] = size, depth, digest
        self.peaks[row] = peak


def findings(
    catalog: Catalog, splits: Mapping[Split, SplitContents], names: Mapping[int, str]
) -> list[Finding]:
    """Returns the flaws of the data, other than unreadable examples. `names` are the labels'."""
    samples = {split: each.sample for split, each in splits.items()}
    objects = {k: name for k, name in names.items() if k >= catalog.has_background}
    sources = {id(each.view.source): each.view.source for each in samples.values()}.values()
    mended = (Finding(k, len(at), at) for source in sources for k, at in source.mended.items())
    found = chain(
        _copies(catalog, splits, names),
        _joined(chain(*(each.boxes.findings() for each in splits.values()), mended)),
        classes.findings({split: each.labels for split, each in splits.items()}, objects),
        images.odd_sizes(samples, {split: each.sizes for split, each in splits.items()}),
        images.odd_depths(samples, {split: each.depths for split, each in splits.items()}),
        images.dark(samples, {split: each.peaks for split, each in splits.items()}),
    )
    return list(filter(None, found))


def _copies(
    catalog: Catalog, splits: Mapping[Split, SplitContents], names: Mapping[int, str]
) -> Iterator[Finding]:
    """Yields the copies by their pixels. For files, it adds how many have the same bytes too."""

    def check(copies: Copies) -> Iterator[Finding]:
        yield copies.across_splits()
        if catalog.fields[catalog.target].is_class_of_example:
            yield copies.under_two_labels(names)
        yield from map(copies.within, splits)

    samples = {split: each.sample for split, each in splits.items()}
    by_pixels = Copies(samples, {split: each.digests for split, each in splits.items()})
    if not all(each.depths.any() for each in splits.values()):
        yield from check(by_pixels)
        return
    suspects = {k: replace(samples[k], indices=rows) for k, rows in by_pixels.rows.items()}
    by_bytes = Copies(suspects, digests.of_stored(suspects, digests.inputs_of(catalog)))
    for found, exact in zip(check(by_pixels), check(by_bytes), strict=True):
        parts = {"the same bytes": exact.count, "only the same pixels": found.count - exact.count}
        remark = ", ".join(f"{count:,} with {what}" for what, count in parts.items() if count > 0)
        yield replace(found, remark=remark)


def _joined(found: Iterable[Finding]) -> Iterator[Finding]:
    """Joins the findings of the same flaw, such as those of two splits."""
    by_flaw = defaultdict(list)
    for each in found:
        by_flaw[each.flaw].append(each)
    for flaw, parts in by_flaw.items():
        places = chain(*(each.places for each in parts))
        yield Finding(flaw, sum(each.count for each in parts), places)
