"""The part of the input pipeline that runs in Python: reading examples into flat arrays."""

from __future__ import annotations

import itertools
import logging
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from runner.data import jpeg
from runner.data.fields import IMAGE, Field, NamedArrays
from runner.data.pipeline.decoded import Decoded
from runner.data.preprocess.stored import RAW
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.errors import RunError
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_RECENT = 256
"""Reading in random order gives up once most of so many examples in a row are bad."""


class Stretch(NamedTuple):
    """Consecutive images of one size, with the attributes of `StoredImages`.

    An example that is skipped has a height of 0.
    """

    data: bytes
    length: int
    height: int
    width: int
    orientation: int = RAW


class Loader:
    """Reads chunks of a source's examples, from any thread.

    Args:
        files: What decodes the images, if they may differ in size.
        is_shuffled: Whether they are read in random order, so that a few stand for all.

    Attributes:
        others: The source's fields besides the image.
        skipped: The indices of the bad examples that were met under `skip_bad`.
    """

    def __init__(
        self, source: Source, files: Decoded | None, *, skip_bad: bool, is_shuffled: bool
    ) -> None:
        self._source, self._files, self._skip_bad = source, files, skip_bad
        self.others = {name: each for name, each in source.fields.items() if name != IMAGE}
        self.skipped: set[int] = set()
        self._were_bad: deque[bool] = deque(maxlen=_RECENT * is_shuffled)

    def in_stretches(self, indices: Array) -> list[Array]:
        """Returns decoded examples as `_flattened` does, in as few stretches as can be."""
        parts = [self._source.read(indices)] if self._files is None else self._decoded(indices)
        groups = itertools.groupby((part[IMAGE] for part in parts), np.shape)
        return self._flattened([_raw(list(stacks)) for _, stacks in groups], parts)

    def singly(self, indices: Array) -> list[Array]:
        """Returns decoded examples as `_flattened` does, with a stretch for each."""
        parts = self._decoded(indices)
        return self._flattened([_raw([part[IMAGE]]) for part in parts], parts)

    def undecoded(self, indices: Array) -> list[Array]:
        """Is like `singly`, but leaves plain JPEG files for TensorFlow to decode."""
        try:
            examples = self._source.read_encoded(indices)
            assert examples is not None
            pairs = zip(indices.tolist(), examples[IMAGE], strict=True)
            stretches = [self._stretch_of(*pair) for pair in pairs]
            self._were_bad.extend([False] * len(indices))
            return self._flattened(stretches, [examples])
        except BadExample:
            if len(indices) == 1:
                return self.singly(indices)  # That raises the error again, or skips the example.
        each = (self.undecoded(index[None]) for index in indices)
        return [np.concatenate(column) for column in zip(*each, strict=True)]

    def _stretch_of(self, index: int, data: bytes) -> Stretch:
        header = jpeg.plain_header(data, self._source.image.shape[2])
        if header is None:
            assert self._files is not None
            return _raw([self._files.read_whole(index)[IMAGE]])
        orientation = self._source.orientation_of(index, header)
        return Stretch(data, 1, header.height, header.width, orientation)

    def _decoded(self, indices: Array) -> list[NamedArrays]:
        """Returns the examples one by one. One that is skipped has only an image of no size."""
        assert self._files is not None
        parts = []
        for index in indices.tolist():
            try:
                parts.append(self._files.read(index))
                self._were_bad.append(False)
            except BadExample as error:
                if not self._skip_bad:
                    raise
                self._skip(index, error)
                parts.append({IMAGE: np.zeros((1, 0, 0, 0), self._source.image.dtype)})
        return parts

    def _skip(self, index: int, error: BadExample) -> None:
        """Notes a bad example, or raises a RunError if most are bad."""
        if index not in self.skipped:
            self.skipped.add(index)
            log.warning("skipped %s", error.summary)
        self._were_bad.append(True)
        if self._were_bad.count(True) > _RECENT / 2 or len(self.skipped) > len(self._source) / 2:
            raise RunError(
                "most examples cannot be read, so dataset.skip_bad gives up. Check that the data "
                f"is still there, and repeat the command. The last was {error.summary}"
            )

    def _flattened(self, stretches: Sequence[Stretch], parts: Sequence[NamedArrays]) -> list[Array]:
        """Returns the stretches' data [S], their numbers [S, 4], and each of the other fields."""
        data = np.array([each.data for each in stretches], object)
        numbers = np.array([each[1:] for each in stretches], np.int32)
        return [data, numbers, *(_column(parts, *each) for each in self.others.items())]


def _raw(stacks: Sequence[Array]) -> Stretch:
    """Joins stacks of images, each of the same shape [N, height, width, channels]."""
    count, height, width, _ = stacks[0].shape
    return Stretch(b"".join(each.tobytes() for each in stacks), count * len(stacks), height, width)


def _column(parts: Sequence[NamedArrays], name: str, field: Field) -> Array:
    """Joins one field's values from all the `parts`, with blanks where a part has none."""
    values = [
        field.batch(part[name]) if name in part else field.blank(len(part[IMAGE])) for part in parts
    ]
    return np.concatenate(values).astype(field.dtype, copy=False)
