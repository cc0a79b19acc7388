"""IDX, the format of MNIST."""

from __future__ import annotations

import math
import re
import struct
from pathlib import Path
from typing import ClassVar

from runner.data.fields import (
    IMAGE,
    LABELS,
)
from runner.data.sources.arrays import Arrays
from runner.data.sources.base import FORMATS, Format, Request, Source, opened
from runner.errors import Origin, UserError
from runner.lazy import Array, np

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


@FORMATS.register("idx")
class Idx(Format):
    """A file of images, gzipped or not, with its labels beside it under the usual name."""

    names_classes: ClassVar[bool] = False

    def recognises(self, path: Path, head: bytes) -> bool:
        return _is_idx(head)

    def open(self, request: Request) -> Source:
        files = {
            path: {IMAGE: _read(path), LABELS: _read(_labels_of(path))} for path in request.paths
        }
        return Arrays(files, request)


def _is_idx(head: bytes) -> bool:
    return len(head) >= 8 and head[:2] == b"\0\0" and head[2] in _DTYPES and 1 <= head[3] <= 4


def _read(path: Path) -> Array:
    with opened(path) as file:
        data = file.read()
    if not _is_idx(data) or len(data) < (start := 4 + 4 * data[3]):
        raise UserError("is not an IDX file. Fetch it again.", Origin(str(path)))
    shape, dtype = struct.unpack(f">{data[3]}I", data[4:start]), np.dtype(_DTYPES[data[2]])
    if (expected := start + math.prod(shape) * dtype.itemsize) != len(data):
        raise UserError(
            f"holds {len(data):,} bytes, and its header promises {expected:,}. Fetch it again.",
            Origin(str(path)),
        )
    return np.frombuffer(data, dtype, offset=start).reshape(shape)


def _labels_of(images: Path) -> Path:
    """Finds the labels file beside `images`, ignoring case, punctuation and a .gz suffix."""

    def plain(name: str) -> str:
        return re.sub(r"[-._]", "", name.lower().removesuffix(".gz"))

    name = re.sub(r"idx\d", "idx1", images.name.lower().replace("images", "labels"))
    for path in sorted(images.parent.iterdir()):
        if plain(path.name) == plain(name) != plain(images.name):
            return path
    raise UserError(
        "has no labels beside it. The path must name the images, and the labels must be named "
        "like them, as train-labels-idx1-ubyte is like train-images-idx3-ubyte.",
        Origin(str(images)),
    )
