"""Digests: a number for each example, which is equal for copies and differs otherwise."""

from __future__ import annotations

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from runner.data.audit.samples import Sample, Samples
from runner.data.catalog import Catalog
from runner.data.fields import IMAGE, TARGETS, NamedArrays
from runner.data.sources.base import Source, Span, Split
from runner.errors import UserError
from runner.lazy import Array, np

NO_COPY = 0
"""The digest of an example that cannot be read, or that is known to have no copy."""

_EXCERPT_BYTES = 4096
_CHUNK_BYTES = 1 << 20


def inputs_of(catalog: Catalog) -> list[str]:
    """Returns the fields that make two examples the same: the image, and any further inputs."""
    return [IMAGE, *(name for name in catalog.fields if name not in TARGETS)]


def of_pixels(example: NamedArrays, inputs: Sequence[str]) -> int:
    """Returns the digest of a decoded example's `inputs`: its image, and any further fields."""
    arrays = [np.ascontiguousarray(example[name]) for name in inputs]
    return _digest([repr([each.shape for each in arrays]).encode(), *arrays])


def of_stored(samples: Samples, inputs: Sequence[str]) -> dict[Split, Array]:
    """Returns the digests of examples as they are stored, with no decoding.

    It compares them in stages, from the cheapest: by size, by an excerpt, and by all their bytes.
    Each stage looks only at those examples that the stage before could not tell from another.
    """
    parts = [_Stored(sample, inputs) for sample in samples.values()]
    stages: list[Callable[[_Stored, Array], Iterable[int]]] = [_Stored.excerpts, _Stored.contents]
    if all(has_spans(sample.view.source) for sample in samples.values()):
        stages.insert(0, _Stored.sizes)
    ends = np.cumsum([len(sample) for sample in samples.values()])
    digests = np.ones(ends[-1], np.int64)
    for stage in stages:
        for part, own in zip(parts, np.split(digests, ends[:-1]), strict=True):
            rows = np.flatnonzero(own != NO_COPY)
            own[rows] = np.fromiter(stage(part, rows), np.int64, len(rows))
        digests[~are_shared(digests)] = NO_COPY
    return dict(zip(samples, np.split(digests, ends[:-1]), strict=True))


def are_shared(digests: Array) -> Array:
    """Returns a mask of the examples that have a copy."""
    _, groups, counts = np.unique(digests, return_inverse=True, return_counts=True)
    return (counts[groups] > 1) & (digests != NO_COPY)


def has_spans(source: Source) -> bool:
    """Tells whether a part of an image can be read alone, as from a file and not from a record."""
    try:
        return source.span_of(0) is not None
    except OSError:
        return True


class _Stored:
    """The stages of `of_stored` for one sample. Each yields a number for each of its `rows`."""

    def __init__(self, sample: Sample, inputs: Sequence[str]) -> None:
        self._sample, self._source, self._inputs = sample, sample.view.source, inputs
        self._has_spans = has_spans(self._source)
        self._spans: dict[int, Any] = {}

    def sizes(self, rows: Array) -> Iterator[int]:
        return self._each(rows, lambda row, index: self._span(index).size)

    def excerpts(self, rows: Array) -> Iterator[int]:
        if not self._source.image.varies_in_size:
            return self._sums(rows)
        return self._each(rows, self._excerpt)

    def contents(self, rows: Array) -> Iterator[int]:
        return self._each(rows, self._content)

    def _each(self, rows: Array, measure: Callable[[int, int], int]) -> Iterator[int]:
        """Yields `measure(row, index in the source)`. Whatever reads a bad example reports it."""
        for row, index in zip(
            rows.tolist(), self._sample.stored_indices(rows).tolist(), strict=True
        ):
            try:
                yield measure(row, index)
            except (OSError, UserError):
                yield NO_COPY

    def _span(self, index: int) -> Span:
        if index not in self._spans:  # Finding it again would cost a call of the system.
            self._spans[index] = self._source.span_of(index)
        return self._spans[index]

    def _excerpt(self, row: int, index: int) -> int:
        """Hashes an image's size and its middle, since files of one camera begin and end alike."""
        if self._has_spans:
            path, offset, size = self._span(index)
            start, length = _middle(size)
            data = _read(path, offset + start, length) if size else b""
        else:
            whole = self._sample.fetch(row)[IMAGE][0]
            start, length = _middle(size := len(whole))
            data = whole[start : start + length]
        return hash((size, data)) if size else NO_COPY

    def _content(self, row: int, index: int) -> int:
        if self._has_spans:
            path, offset, size = self._span(index)
            starts = range(0, size, _CHUNK_BYTES)
            return _digest(_read(path, offset + at, min(_CHUNK_BYTES, size - at)) for at in starts)
        example = self._sample.fetch(row)
        if self._source.image.varies_in_size:
            return _digest(example[IMAGE])
        return of_pixels(example, self._inputs)

    def _sums(self, rows: Array) -> Iterator[int]:
        """Adds up each image of an array in words of 8 bytes, which is as fast as copying it."""
        step = 1 + _CHUNK_BYTES // math.prod(self._source.image.shape)
        for start in range(0, len(rows), step):
            images = self._source.read(self._sample.stored_indices(rows[start : start + step]))
            data = np.ascontiguousarray(images[IMAGE]).reshape(len(images[IMAGE]), -1).view("u1")
            words = data[:, : data.shape[1] // 8 * 8].view(np.int64)
            yield from (words.sum(axis=1) | 1).tolist()  # An odd number is not NO_COPY.


def _middle(size: int) -> tuple[int, int]:
    """Returns the start and the length of the excerpt of `size` bytes."""
    return ((size - _EXCERPT_BYTES) // 2, _EXCERPT_BYTES) if size > _EXCERPT_BYTES else (0, size)


def _read(path: str, offset: int, length: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)


def _digest(chunks: Iterable[Any]) -> int:
    hasher = hashlib.sha256()
    for chunk in chunks:
        hasher.update(chunk)
    return int.from_bytes(hasher.digest()[:8], "little", signed=True)
