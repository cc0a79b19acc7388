"""The one place that decides which format some data is in.

A plug-in's claim wins. Otherwise every format that gives what the task learns is asked, and of
those that recognise the data, the one that explains most of the folder's images wins.

Class folders have no signature, so they must also explain as many images as any other labels that
are there: boxes, masks or a table, whether or not the task can use those. A folder's table is
read only in that case of doubt, since datasets of every format come with tables.
"""

from __future__ import annotations

import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.data.fields import BOXES, MASK, TARGETS, Kinds
from runner.data.sources.base import FORMATS, Format, Request, Source, head_of
from runner.data.sources.folders import Folders, parts_in
from runner.data.sources.images import is_image
from runner.data.sources.tables import unread
from runner.data.sources.tables.folder import count_labelled
from runner.data.sources.tables.table import Table
from runner.data.sources.walking import entries, files_below
from runner.errors import Origin, UserError, listing

log = logging.getLogger(__name__)

_SAMPLE = 2000
"""The most images of a folder that formats are asked to explain."""
_FILES_FOR = {BOXES: "detector.yaml boxes.yaml", MASK: "segmenter.yaml masks.yaml"}
"""The files with which to learn each kind of labels that may lie in folders beside the images."""
_IF_CLASSES = "If its folders are the classes after all, set dataset.format=folders."


class Evidence(NamedTuple):
    """What speaks for a format that recognises some data. Of two, the greater wins.

    Attributes:
        images: How many of the folder's images it would make examples of.
        is_sure: Whether it saw more than a file of the right size.
    """

    images: int
    is_sure: bool


class _Rival(NamedTuple):
    """Labels in a folder that the task cannot use.

    Attributes:
        images: How many of the folder's images they explain.
        what: What they are, to follow "holds" in a message.
    """

    images: int
    what: str
    remedy: str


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
    path = next(filter(_has_content, request.paths), request.paths[0])
    found = given or _recognise(path, request)
    for name in _lacking(found, path, request.fields):
        holds = found.holds_in(path)
        held = " or ".join(TARGETS[each].meaning for each in holds)
        need, remedy = f"the task learns {request.fields[name].meaning}", "Change dataset.task.type"
        if name not in TARGETS:
            need, remedy = f"the model needs the numbers {name!r} for each example", "Do without"
        elif files := _files_for(holds):
            remedy = f"Use {files}, change dataset.task.type"
        could_be_classes = not given and path.is_dir() and not Folders.lacks(request.fields)
        able = (key for key, cls in FORMATS.items() if not cls.lacks(request.fields))
        raise UserError(
            f"holds {held}, and {need}. {remedy}, or give data in one of the formats "
            f"{listing(able) or 'that plug-ins add'}." + f" {_IF_CLASSES}" * could_be_classes,
            Origin(str(path)),
        )
    return found


def is_for_plugin(path: Path, given: Format | None) -> bool:
    """Tells whether a plug-in's format is to read `path`, which it must then get as it is.

    Any plug-in's format may read what is not there to be looked at.
    """
    if given:
        return given.is_asked_first
    plugins = (each for _, each in _formats() if each.is_asked_first)
    return any(not path.exists() or each.recognises(path, head_of(path)) for each in plugins)


def is_recognised(folder: Path, fields: Kinds) -> bool:
    """Tells whether a format that gives the `fields` recognises `folder`."""
    able = (each for _, each in _formats() if not _lacking(each, folder, fields))
    return any(each.recognises(folder, b"") for each in able)


def _lacking(format: Format, path: Path, fields: Kinds) -> list[str]:
    """Returns the `fields` that a format never gives, or else those that `path` is without."""
    return format.lacks(fields) or [
        name for name in fields if name in format.holds and name not in format.holds_in(path)
    ]


def _recognise(path: Path, request: Request) -> Format:
    """Returns the format of `path`. One that lacks a field is returned only if no other fits."""
    head = head_of(path)
    able = {name: each for name, each in _formats() if not _lacking(each, path, request.fields)}
    for each in able.values():
        if each.is_asked_first and each.recognises(path, head):
            return each
    own = {k: each for k, each in able.items() if not each.is_asked_first}
    tables = [own.pop(k) for k in list(own) if isinstance(own[k], Table) and path.is_dir()]
    claims = {name: each for name, each in own.items() if each.recognises(path, head)}
    best = claims[_best(path, claims)] if claims else None
    # Validation data may well have only one of the classes.
    fewest = 2 if request.split == "train" else 1
    if best and (not isinstance(best, Folders) or best.is_beyond_doubt(path, fewest)):
        return best
    unable = [each for name, each in _formats() if name not in able and each.recognises(path, head)]
    if path.is_dir():
        best = _weigh_other_labels(path, best, next(iter(tables), None), unable, request.fields)
    if found := best or next(iter(unable), None):
        return found
    for other in request.paths[request.paths.index(path) + 1 :] if path.is_dir() else ():
        if _has_content(other):  # A glob may match a stray folder before the data.
            return _recognise(other, request)
    raise UserError(_what_was_seen(path, head, request.fields), Origin(str(path)))


def _weigh_other_labels(
    folder: Path,
    claim: Format | None,
    table: Format | None,
    unable: Sequence[Format],
    fields: Kinds,
) -> Format | None:
    """Returns the `claim`, or the format `table` if the folder's tables explain more images.

    Raises a UserError if labels that the task cannot use explain more than either.

    Args:
        claim: Class folders, or None if no format that gives the `fields` recognises `folder`.
        table: None if tables cannot give the `fields`.
        unable: The other formats that recognise it.
    """
    images, seen = _some_images(folder), []
    wanted = " and ".join(kind.meaning for kind in fields.values())
    for each in (each for each in unable if _files_for(each.holds)):
        with suppress(UserError):  # A file that it cannot read explains nothing.
            holds = each.holds_in(folder)
            what = f"{TARGETS[holds[0]].meaning}, and the task learns {wanted}"
            remedy = f"To learn those labels, use {_files_for(holds)}."
            seen.append(_Rival(each.explains(folder, images), what, remedy))
    for file, count in unread.json_lines(folder, images):
        what = f"images that are labelled in {file.relative_to(folder)}"
        seen.append(_Rival(count, what, unread.TABLE_REMEDY))
    rival = max(seen, key=lambda each: each.images, default=None)
    explained = claim.explains(folder, images) if claim else 0
    try:
        listed = count_labelled(folder, images, may_be_classes=claim is not None) if table else 0
    except UserError:  # A table that cannot be read matters only if there is nothing else.
        if not (claim or rival or unable):
            raise
        listed = 0
    if listed > max(explained, rival.images if rival else 0):
        return table
    if rival and rival.images > explained:
        remedy = f"{rival.remedy} {_IF_CLASSES}" if claim else rival.remedy
        raise UserError(f"holds {rival.what}. {remedy}", Origin(str(folder)))
    return claim


def _files_for(held: Sequence[str]) -> str:
    """Returns the YAML files that learn the fields which some data has `held`, if there are any."""
    return " or ".join(files for name, files in _FILES_FOR.items() if name in held)


def _formats() -> Iterator[tuple[str, Format]]:
    """Yields each format that needs no settings with its name, the last to be registered first."""
    for name, cls in reversed(list(FORMATS.items())):
        if all(each.default is not ... for each in cls.declared().values()):
            yield name, cls()


def _best(path: Path, claims: dict[str, Format]) -> str:
    """Returns the name of the claim with the best evidence. A tie is an error."""
    if len(claims) == 1:
        return next(iter(claims))
    images = _some_images(path) if path.is_dir() else []
    evidence = {
        name: Evidence(each.explains(path, images) if images else 0, not each.only_guesses)
        for name, each in claims.items()
    }
    best, *others = sorted(evidence, key=evidence.__getitem__, reverse=True)

    def described(names: Sequence[str]) -> str:
        seen = " (which explains {} of the {} images looked at)" if images else ""
        return " and ".join(k + seen.format(evidence[k].images, len(images)) for k in names)

    if tied := [name for name in others if evidence[name] == evidence[best]]:
        raise UserError(
            f"fits the formats {described([best, *tied])} equally well. Name one, as in "
            f"dataset.format={best}.",
            Origin(str(path)),
        )
    if rivals := [name for name in others if evidence[name].is_sure]:
        log.info(
            "%s is read as %s, and not as %s. dataset.format chooses another.",
            *(path, described([best]), described(rivals)),
            extra={"once": True},
        )
    return best


def _some_images(folder: Path) -> list[Path]:
    """Returns up to _SAMPLE of the images below `folder`, from all that lies directly in it."""
    inside = entries(str(folder))
    inside = inside[:: len(inside) // _SAMPLE + 1]
    parts = (files_below(each.path) if each.is_dir() else [each.path] for each in inside)
    share = _SAMPLE // max(sum(each.is_dir() for each in inside), 1)
    found = (image for part in parts for image in itertools.islice(filter(is_image, part), share))
    return list(map(Path, found))


def _has_content(path: Path) -> bool:
    return bool(entries(str(path))) if path.is_dir() else path.is_file() and path.stat().st_size > 0


def _what_was_seen(path: Path, head: bytes, fields: Kinds) -> str:
    """Returns the message for data that no format recognises."""
    if head.startswith((b"\xff\xd8", b"\x89PNG")):
        return "is one image. Name the folder that holds the data."
    formats = f"The formats are {listing(sorted(FORMATS), 20)}."
    if not path.is_dir():
        if path.suffix.lower() in unread.TABLE_SUFFIXES:
            return f"is a kind of table that runner does not read. {unread.TABLE_REMEDY}"
        cause = "is empty" if not head and path.is_file() else "is in no format that runner reads"
        return f"{cause}. {formats}"
    names = [each.name + os.sep * each.is_dir() for each in entries(str(path))]
    advice = ""
    if not FORMATS["folders"].lacks(fields):
        advice = "Give each class a folder of images, as in cat/1.jpg, or add a table. "
        if parts := parts_in(path):
            return (
                f"has its images in {listing(name + os.sep for name in parts)}, which is how a "
                f"dataset's parts are named, and not classes. {advice}For boxes or masks, use "
                f"{_files_for((BOXES, MASK))}. {_IF_CLASSES}"
            )
    elif MASK in fields:
        advice = "Give each image a mask of its name, as in images/1.jpg and masks/1.png. "
    seen = listing(names, 5) or "nothing"
    return f"holds {seen}, which is in no format that runner reads. {advice}{formats}"
