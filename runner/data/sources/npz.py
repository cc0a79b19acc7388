"""NumPy's .npz archives."""

from __future__ import annotations

import zipfile
import zlib
from pathlib import Path
from typing import ClassVar

from runner.data.sources.arrays import Arrays
from runner.data.sources.base import FORMATS, Format, Request, Source, Split, Target
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

_PAIRS = (("images", "labels"), ("x", "y"))
_SPLITS = {"train": ("train",), "validate": ("validate", "validation", "valid", "val", "test")}


@FORMATS.register("npz")
class Npz(Format):
    """The arrays `images` and `labels`, or `x` and `y`.

    One file holds both splits if the names say which is which, as `x_train` and `x_test` or
    `train_images` and `val_images` do.
    """

    targets: ClassVar[tuple[Target, ...]] = ("labels", "values")
    names_classes: ClassVar[bool] = False

    def recognises(self, path: Path, head: bytes) -> bool:
        return head.startswith(b"PK")

    def open(self, request: Request) -> Source:
        files = {path: _read(path, request.split) for path in request.paths}
        return Arrays(files, request)


def _read(path: Path, split: Split) -> tuple[Array, Array]:
    forms = [form for word in _SPLITS[split] for form in (f"{{}}_{word}", f"{word}_{{}}")]
    pairs = [[form.format(name) for name in pair] for form in (*forms, "{}") for pair in _PAIRS]
    try:
        with np.load(path, allow_pickle=False) as archive:
            names = {name.lower(): name for name in archive.files}
            for pair in pairs:
                if set(pair) <= set(names):
                    x, y = (np.asarray(archive[names[name]]) for name in pair)
                    return x, y
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"is no .npz of plain arrays ({error}). Write it with numpy.savez.", Origin(str(path))
        ) from None
    raise UserError(
        f"holds {listing(names.values()) or 'nothing'}. It needs 'images' and 'labels', or "
        f"'x_{split}' and 'y_{split}'.",
        Origin(str(path)),
    )
