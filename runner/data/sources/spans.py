"""Images that lie whole inside larger files, and are read there by their offset."""

from __future__ import annotations

import os
from collections.abc import Sequence

from runner.data.fields import IMAGE, LABELS, Label, NamedArrays
from runner.data.sources.base import BadExample, Span
from runner.data.sources.images import EncodedImages, decoded_field
from runner.lazy import Array, np

_MAX_BYTES = 1_000_000_000
"""The most that is read of one image. A larger one then fails to decode, by name."""
SPAN = [("file", "i4"), ("offset", "i8"), ("size", "u4")]
"""The dtype of where an image lies: its file's place in a list, and the range of bytes in it."""


def spans_in(file: int, offsets: Sequence[int] | Array, sizes: Sequence[int] | Array) -> Array:
    """Returns the rows of SPAN for some images of one file."""
    spans = np.empty(len(sizes), SPAN)
    spans["file"], spans["offset"], spans["size"] = file, offsets, np.minimum(sizes, _MAX_BYTES)
    return spans


class ImageSpans(EncodedImages):
    """One example for each range of bytes. Subclasses write `name_of`.

    Args:
        spans: For each image, a row of SPAN.
    """

    def __init__(self, files: Sequence[str], spans: Array, labels: Array, channels: int) -> None:
        self._files, self._spans, self.labels = files, spans, labels
        self.fields = {IMAGE: decoded_field(channels), LABELS: Label()}

    def __len__(self) -> int:
        return len(self._spans)

    def span_of(self, index: int) -> Span:
        file, offset, size = self._spans.item(index)
        return Span(self._files[file], offset, size)

    def read_encoded(self, indices: Array) -> NamedArrays:
        images = np.empty(len(indices), object)
        for row, (file, offset, size) in enumerate(self._spans[indices].tolist()):
            try:
                # No file stays open, since there may be more than a process is allowed.
                descriptor = os.open(self._files[file], os.O_RDONLY)
                try:
                    images[row] = os.pread(descriptor, size, offset)
                finally:
                    os.close(descriptor)
            except OSError as error:
                cause = f"cannot be read from {self._files[file]}: {error.strerror}."
                raise BadExample(cause, self.name_of(indices[row])) from None
        return {IMAGE: images, LABELS: self.labels[indices]}
