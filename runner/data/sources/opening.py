"""Opening files in the format that their content shows."""

from __future__ import annotations

from pathlib import Path

from runner.data.fields import TARGETS, Kinds
from runner.data.sources.base import FORMATS, Format, Request, Source, opened
from runner.errors import Origin, UserError, listing


def open_source(request: Request, given: Format | None = None) -> Source:
    """Opens the requested files in the format that is `given`, or else that their content shows."""
    source = format_of(request, given).open(request)
    origin = Origin(listing(request.paths, 3))
    if not len(source):
        raise UserError("holds no examples.", origin)
    for name, kind in request.fields.items():
        if 0 in source.fields[name].shape:
            raise UserError(f"holds no {name}, and the task learns {kind.meaning}.", origin)
    return source


def format_of(request: Request, given: Format | None = None) -> Format:
    """Returns the format to open `request` with. It must have the fields that are asked for."""
    if len({each.is_dir() for each in request.paths}) > 1:
        raise UserError(
            "are files and folders mixed. Name one kind.", Origin(listing(request.paths, 4))
        )
    path = next(
        (each for each in request.paths if each.is_file() and each.stat().st_size), request.paths[0]
    )
    found = given or _recognise(path, request.fields)
    for name in found.lacks(request.fields):
        held = " or ".join(TARGETS[each].meaning for each in found.holds)
        need, remedy = f"the task learns {request.fields[name].meaning}", "Change dataset.task.type"
        if name not in TARGETS:
            need, remedy = f"the model needs the numbers {name!r} for each example", "Do without"
        able = (key for key, cls in FORMATS.items() if not cls.lacks(request.fields))
        raise UserError(
            f"holds {held}, and {need}. {remedy}, or give data in one of the formats "
            f"{listing(able) or 'that plug-ins add'}.",
            Origin(str(path)),
        )
    return found


def _recognise(path: Path, fields: Kinds) -> Format:
    """Asks each format whether `path` is its own, starting with those that have the `fields`."""
    head = b""
    if not path.is_dir():
        with opened(path) as file:
            head = file.read(1 << 16)
    newest_first = list(FORMATS.values())[::-1]
    for cls in sorted(
        newest_first, key=lambda cls: (bool(cls.lacks(fields)), not cls.is_asked_first)
    ):
        needs_settings = any(each.default is ... for each in cls.declared().values())
        if not needs_settings and cls().recognises(path, head):
            return cls()
    if head.startswith((b"\xff\xd8", b"\x89PNG")):
        raise UserError("is one image. Name the folder that holds the data.", Origin(str(path)))
    cause = "is empty" if not head and path.is_file() else "is in no format that runner reads"
    raise UserError(f"{cause}. The formats are {listing(sorted(FORMATS), 20)}.", Origin(str(path)))
