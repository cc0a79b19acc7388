"""Keeps decoded images in memory, if the dataset is small enough."""

from __future__ import annotations

import math
from contextlib import suppress

from runner.data.fields import (
    IMAGE,
    NamedArrays,
)
from runner.data.preprocess.base import Step
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.lazy import Array, np

_PROBES = 8  # The examples that are decoded to estimate the dataset's size.
_SMALL_BYTES = 1 << 15
"""Below about 100 x 100 pixels, handling an image costs more than computing with it."""


class Decoded:
    """Reads the examples of a source whose images may differ in size, one at a time.

    If all of them seem to fit in `budget` bytes, each is decoded only once. The `first`
    step of preprocessing may shrink them before that.

    Attributes:
        are_small: Whether each of a few sampled examples takes at most `_SMALL_BYTES`.
    """

    def __init__(self, source: Source, first: Step, budget: float) -> None:
        self._source, self._first = source, first
        self._kept: dict[int, NamedArrays] = {}
        sizes = []
        for index in np.linspace(0, len(source) - 1, _PROBES, dtype=np.int64):
            with suppress(BadExample):  # It is reported when its turn comes.
                sizes.append(_bytes(self._decode(index)))
        self.are_small = max(sizes, default=math.inf) <= _SMALL_BYTES
        self._room = budget if sum(sizes) * len(source) <= budget * len(sizes) else 0

    def read(self, index: Array) -> NamedArrays:
        """Returns the one example at `index`, or raises BadExample."""
        if (example := self._kept.get(int(index))) is None:
            example = self._decode(index)
            if self._room >= _bytes(example):
                self._room -= _bytes(example)
                self._kept[int(index)] = example
        return example

    def _decode(self, index: Array) -> NamedArrays:
        example = self._source.read(index[None])
        if example[IMAGE].dtype != np.uint8:
            return example
        return example | {IMAGE: self._first.anticipate(example[IMAGE][0])[None]}


def _bytes(example: NamedArrays) -> int:
    return sum(array.nbytes for array in example.values())
