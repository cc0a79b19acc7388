"""The binary files of CIFAR-10 and CIFAR-100."""

from __future__ import annotations

from pathlib import Path
from typing import ClassVar

from runner.data.fields import (
    IMAGE,
    LABELS,
    NamedArrays,
)
from runner.data.sources.arrays import Arrays
from runner.data.sources.base import FORMATS, Format, Request, Source, opened
from runner.errors import Origin, UserError
from runner.lazy import np

_PIXELS = 3 * 32 * 32


@FORMATS.register("cifar")
class Cifar(Format):
    """Rows of one label, or of a coarse and a fine one, and then three planes of 32 x 32."""

    names_classes: ClassVar[bool] = False
    only_guesses: ClassVar[bool] = True

    def recognises(self, path: Path, head: bytes) -> bool:
        # There is no header to go by: only the size, and a first label that is small.
        fits = path.suffix.lower() == ".bin" or _label_bytes(path.stat().st_size) is not None
        return fits and len(head) > _PIXELS and head[0] < 20

    def open(self, request: Request) -> Source:
        return Arrays({path: _read(path) for path in request.paths}, request)


def _label_bytes(size: int) -> int | None:
    """Returns the label bytes per image that a file's `size` implies: 1, 2, or None if neither."""
    return next((count for count in (1, 2) if size % (count + _PIXELS) == 0), None)


def _read(path: Path) -> NamedArrays:
    with opened(path) as file:
        data = file.read()
    if (labels := _label_bytes(len(data))) is None:
        raise UserError(
            f"holds {len(data):,} bytes, which is no whole number of CIFAR images. Fetch it again.",
            Origin(str(path)),
        )
    rows = np.frombuffer(data, np.uint8).reshape(-1, labels + _PIXELS)
    images = rows[:, labels:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return {IMAGE: np.ascontiguousarray(images), LABELS: rows[:, labels - 1]}
