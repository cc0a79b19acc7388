"""NumPy's .npz archives."""

from __future__ import annotations

import itertools
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from runner.data.fields import (
    IMAGE,
    LABEL_SET,
    LABELS,
    VALUES,
    NamedArrays,
)
from runner.data.sources.arrays import Arrays
from runner.data.sources.base import FORMATS, Format, Request, Source
from runner.errors import Origin, UserError, listing
from runner.lazy import np

_NAMINGS = (
    {IMAGE: "images", LABELS: "labels", LABEL_SET: "labels", VALUES: "labels"},
    {IMAGE: "x", LABELS: "y", LABEL_SET: "y", VALUES: "y"},
)
"""What the arrays of these fields may be called. Any other field's array has the field's name."""
_SPLITS = {
    "train": ("train",),
    "validate": ("validate", "validation", "valid", "val", "test"),
    "test": ("test",),
}


@FORMATS.register("npz")
class Npz(Format):
    """The arrays `images` and `labels`, or `x` and `y`, and any further field's by its name.

    One file holds both splits if the names say which is which, as `x_train` and `x_test` or
    `train_images` and `val_images` do.
    """

    holds: ClassVar[tuple[str, ...]] = (LABELS, LABEL_SET, VALUES)
    holds_any_values: ClassVar[bool] = True
    names_classes: ClassVar[bool] = False

    def recognises(self, path: Path, head: bytes) -> bool:
        return head.startswith(b"PK") and path.suffix.lower() not in (".xlsx", ".ods")

    def open(self, request: Request) -> Source:
        files = {path: _read(path, request) for path in request.paths}
        return Arrays(files, request)


def _read(path: Path, request: Request) -> NamedArrays:
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = _find(archive.files, request, Origin(str(path)))
            return {name: np.asarray(archive[key]) for name, key in keys.items()}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(
            f"is no .npz of plain arrays ({error}). Write it with numpy.savez.", Origin(str(path))
        ) from None


def _find(keys: Sequence[str], request: Request, origin: Origin) -> dict[str, str]:
    """Returns which of the archive's `keys` holds each field. All must mark the split alike."""
    words, fields = _SPLITS[request.split], (IMAGE, *request.fields)
    forms = [*(form for word in words for form in (f"{{}}_{word}", f"{word}_{{}}")), "{}"]
    spellings = {key.lower(): key for key in keys}
    for form, naming in itertools.product(forms, _NAMINGS):
        wanted = {name: form.format(naming.get(name, name)).lower() for name in fields}
        # One split's arrays must not give way to another's because a further field is missing.
        if all(wanted[name] in spellings for name in fields if name in naming):
            for name in (name for name in fields if wanted[name] not in spellings):
                raise UserError(
                    f"has no array {wanted[name]!r} beside {spellings[wanted[IMAGE]]!r}, and the "
                    f"model needs {name!r}. Add it; the file holds {listing(keys)}.",
                    origin,
                )
            if len(set(wanted.values())) < len(wanted):
                raise UserError(
                    f"the fields {listing(wanted)} would be read from {listing(wanted.values())}, "
                    "where one array stands for two. Give that field another name.",
                    origin,
                )
            return {name: spellings[key] for name, key in wanted.items()}
    bare, marked = (
        " and ".join(repr(form.format(naming.get(name, name))) for name in fields)
        for form, naming in zip(("{}", forms[0]), _NAMINGS, strict=True)
    )
    raise UserError(f"holds {listing(keys) or 'nothing'}. It needs {bare}, or {marked}.", origin)
