"""Decodes image files with Pillow, and keeps the images in memory if the dataset is small."""

from __future__ import annotations

import logging
from contextlib import suppress
from dataclasses import replace

from runner.data import jpeg
from runner.data.fields import IMAGE, NamedArrays
from runner.data.preprocess.base import Step
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.data.sources.images import in_eight_bits
from runner.lazy import np

log = logging.getLogger(__name__)

_PROBES = 8  # The examples that are decoded to learn what the dataset is like.
_SMALL_BYTES = 1 << 15
"""Below about 100 x 100 pixels, handling an image costs more than computing with it."""


class Decoded:
    """Reads the examples of a source whose images may differ in size, one at a time.

    If all of them seem to fit in `budget` bytes, each is decoded only once. The `first`
    step of preprocessing may shrink them before that. The attributes go by a few sampled examples.

    Args:
        keeps_depth: Whether images of more than 8 bits keep them.

    Attributes:
        field: Describes the images that `read` gives. If any has more than 8 bits, all are floats.
        largest: The bytes of the largest image's pixels, before any shrinking.
        are_small: Whether each example takes at most `_SMALL_BYTES`, after shrinking.
        suit_tensorflow: Whether TensorFlow should decode the plain JPEG files instead. It needs
            no lock for that, but can neither keep images nor resize them as Pillow does.
        are_jpeg: Whether all are plain JPEG files.
    """

    def __init__(
        self, source: Source, first: Step, budget: float, *, keeps_depth: bool = True
    ) -> None:
        self._source, self._first, self._keeps_depth = source, first, keeps_depth
        self.field, self._has_warned = source.image, False
        self._kept: dict[int, NamedArrays] = {}
        sizes, are_plain, self.largest = [], [], 1
        for index in np.linspace(0, len(source) - 1, _PROBES, dtype=np.int64):
            with suppress(BadExample):  # It is reported when its turn comes.
                example = source.read(index[None])
                if keeps_depth and example[IMAGE].dtype != np.uint8:
                    self.field = replace(source.image, dtype="float32")
                example = self._at_depth(example, index)
                self.largest = max(self.largest, example[IMAGE].nbytes)
                sizes.append(_bytes(self._shrunk(example)))
                if encoded := source.read_encoded(index[None]):
                    are_plain.append(jpeg.plain_header(encoded[IMAGE][0], source.image.shape[2]))
        self._room = budget if sum(sizes) * len(source) <= budget * len(sizes) else 0
        self.are_small = bool(sizes) and max(sizes) <= _SMALL_BYTES
        is_deep = self.field.dtype != "uint8"
        needs_pillow = self._room > 0 or self.are_small or first.anticipates or is_deep
        self.suit_tensorflow = any(are_plain) and not needs_pillow
        self.are_jpeg = self.suit_tensorflow and all(are_plain)

    def read(self, index: int) -> NamedArrays:
        """Returns the one example at `index`, or raises BadExample."""
        if (example := self._kept.get(index)) is None:
            example = self._shrunk(self.read_whole(index))
            if self._room >= _bytes(example):
                self._room -= _bytes(example)
                self._kept[index] = example
        return example

    def read_whole(self, index: int) -> NamedArrays:
        """Is like `read`, but neither shrinks nor keeps the image."""
        return self._at_depth(self._source.read(np.array([index])), index)

    def _at_depth(self, example: NamedArrays, index: int) -> NamedArrays:
        """Converts an example's image to the dtype of `field`."""
        images = example[IMAGE]
        if images.dtype == self.field.dtype:
            return example
        if images.dtype == np.uint8:
            return example | {IMAGE: images / np.float32(255)}
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s has more than 8 bits, and it and its like are read in 8, since %s",
                self._source.name_of(index),
                "most images have 8. Store all at one depth."
                if self._keeps_depth
                else "the first release began this run. One that starts afresh keeps them all.",
            )
        return example | {IMAGE: in_eight_bits(images)}

    def _shrunk(self, example: NamedArrays) -> NamedArrays:
        if not self._first.anticipates or example[IMAGE].dtype != np.uint8:
            return example
        return example | {IMAGE: self._first.anticipate(example[IMAGE][0])[None]}


def _bytes(example: NamedArrays) -> int:
    return sum(sum(map(len, x)) if x.dtype == object else x.nbytes for x in example.values())
