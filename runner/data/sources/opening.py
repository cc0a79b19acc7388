"""Opening files in the format that their content shows."""

from __future__ import annotations

from pathlib import Path

from runner.data.sources.base import FORMATS, Format, Request, Source, Target, opened
from runner.errors import Origin, UserError, listing

_TARGETS = {
    "labels": "a class for each image",
    "boxes": "boxes around objects",
    "values": "numbers for each example",
}


def open_source(request: Request, given: Format | None = None) -> Source:
    """Opens the requested files in the format that is `given`, or else that their content shows."""
    source = format_of(request, given).open(request)
    origin = Origin(listing(request.paths, 3))
    if not isinstance(source, Source) or len(getattr(source, "image_shape", ())) != 3:
        raise UserError(
            "its format must return a Source whose image_shape is height, width and channels.",
            origin,
        )
    if not len(source):
        raise UserError("holds no examples.", origin)
    if request.target == "boxes" and not source.most_boxes:
        raise UserError(f"holds no boxes, and the task learns {_TARGETS['boxes']}.", origin)
    return source


def format_of(request: Request, given: Format | None = None) -> Format:
    """Returns the format to open `request` with. It must have the target that is asked for."""
    if len({each.is_dir() for each in request.paths}) > 1:
        raise UserError(
            "are files and folders mixed. Name one kind.", Origin(listing(request.paths, 4))
        )
    path = next(
        (each for each in request.paths if each.is_file() and each.stat().st_size), request.paths[0]
    )
    found = given or _recognise(path, request.target)
    if request.target not in found.targets:
        raise UserError(
            f"holds {' or '.join(map(_TARGETS.__getitem__, found.targets))}, and the task learns "
            f"{_TARGETS[request.target]}. Change dataset.task.type, or give data in one of the "
            f"formats {listing(k for k, v in FORMATS.items() if request.target in v.targets)}.",
            Origin(str(path)),
        )
    return found


def _recognise(path: Path, target: Target) -> Format:
    head = b""
    if not path.is_dir():
        with opened(path) as file:
            head = file.read(1 << 16)
    # The last to be registered is the first to be asked, so a plug-in can claim any file.
    newest_first = list(FORMATS.values())[::-1]
    for cls in sorted(newest_first, key=lambda cls: target not in cls.targets):
        needs_settings = any(field.default is ... for field in cls.declared().values())
        if not needs_settings and cls().recognises(path, head):
            return cls()
    if head.startswith((b"\xff\xd8", b"\x89PNG")):
        raise UserError("is one image. Name the folder that holds the data.", Origin(str(path)))
    cause = "is empty" if not head and path.is_file() else "is in no format that runner reads"
    raise UserError(f"{cause}. The formats are {listing(sorted(FORMATS), 20)}.", Origin(str(path)))
