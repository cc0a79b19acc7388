"""Decodes image files with Pillow, and keeps the images in memory if the dataset is small."""

from __future__ import annotations

from contextlib import suppress

from runner.data import jpeg
from runner.data.fields import IMAGE, NamedArrays
from runner.data.preprocess.base import Step
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.lazy import np

_PROBES = 8  # The examples that are decoded to learn what the dataset is like.
_SMALL_BYTES = 1 << 15
"""Below about 100 x 100 pixels, handling an image costs more than computing with it."""


class Decoded:
    """Reads the examples of a source whose images may differ in size, one at a time.

    If all of them seem to fit in `budget` bytes, each is decoded only once. The `first`
    step of preprocessing may shrink them before that. The attributes go by a few sampled examples.

    Attributes:
        largest: The bytes of the largest image's pixels, before any shrinking.
        are_small: Whether each example takes at most `_SMALL_BYTES`, after shrinking.
        suit_tensorflow: Whether TensorFlow should decode the plain JPEG files instead. It needs
            no lock for that, but can neither keep images nor resize them as Pillow does.
        are_jpeg: Whether all are plain JPEG files.
    """

    def __init__(self, source: Source, first: Step, budget: float) -> None:
        self._source, self._first = source, first
        self._kept: dict[int, NamedArrays] = {}
        sizes, are_plain, self.largest = [], [], 1
        for index in np.linspace(0, len(source) - 1, _PROBES, dtype=np.int64):
            with suppress(BadExample):  # It is reported when its turn comes.
                example = source.read(index[None])
                self.largest = max(self.largest, example[IMAGE].nbytes)
                sizes.append(_bytes(self._shrunk(example)))
                if encoded := source.read_encoded(index[None]):
                    are_plain.append(jpeg.plain_header(encoded[IMAGE][0], source.image.shape[2]))
        self._room = budget if sum(sizes) * len(source) <= budget * len(sizes) else 0
        self.are_small = bool(sizes) and max(sizes) <= _SMALL_BYTES
        needs_pillow = self._room > 0 or self.are_small or first.anticipates
        self.suit_tensorflow = any(are_plain) and not needs_pillow
        self.are_jpeg = self.suit_tensorflow and all(are_plain)

    def read(self, index: int) -> NamedArrays:
        """Returns the one example at `index`, or raises BadExample."""
        if (example := self._kept.get(index)) is None:
            example = self._shrunk(self._source.read(np.array([index])))
            if self._room >= _bytes(example):
                self._room -= _bytes(example)
                self._kept[index] = example
        return example

    def _shrunk(self, example: NamedArrays) -> NamedArrays:
        if not self._first.anticipates or example[IMAGE].dtype != np.uint8:
            return example
        return example | {IMAGE: self._first.anticipate(example[IMAGE][0])[None]}


def _bytes(example: NamedArrays) -> int:
    return sum(array.nbytes for array in example.values())
