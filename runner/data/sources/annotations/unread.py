"""Ways of labelling images that runner recognises and does not read.

Knowing them keeps their folders from being taken for classes, and lets an error say what was seen.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from runner.data.sources.walking import files_below

TABLE_SUFFIXES = (".jsonl", ".xlsx", ".xls", ".ods")
TABLE_REMEDY = "Save it as CSV, with a column of files and one of labels."
_BOXES_REMEDY = (
    "runner does not read those. Export the boxes as Pascal VOC XML or COCO JSON, and use "
    "boxes.yaml."
)
_MAX_TABLE_BYTES = 1 << 25
_MOST_FILES = 20
"""How many files of one kind are looked into."""

_PER_IMAGE = {
    ".txt": (
        "YOLO's text files",
        re.compile(rb"^\W*\d+([ \t]+-?\d*\.?\d+(e-?\d+)?){4,}\s*$", re.M),
    ),
    ".json": ("labelme's JSON files", re.compile(rb'"shapes"\s*:\s*\[')),
}
"""By suffix, the files that hold one image's boxes: what they are called, and what tells them."""


class Sighting(NamedTuple):
    """Labels that were seen in a folder.

    Attributes:
        images: How many of the folder's images they explain.
        what: What they are, to follow "holds" in a message.
        remedy: What the user can do.
    """

    images: int
    what: str
    remedy: str


def sightings(folder: Path, images: Sequence[Path]) -> Iterator[Sighting]:
    """Yields each kind of labels below `folder` that explains some of its `images`."""
    files = list(files_below(str(folder)))
    found = tuple(_per_image(folder, files, images))
    found += tuple(_json_lines(folder, files, images))
    return (each for each in found if each.images)


def contradicts_folder(image: Path, name: str) -> Path | None:
    """Returns the file of boxes beside `image`, if there is one and it has no class `name`."""
    kinds = {suffix: sign for suffix, (_, sign) in _PER_IMAGE.items()}
    label = re.compile(rb'(<name>|"label"\s*:\s*")\s*' + re.escape(os.fsencode(name)), re.I)
    for suffix, sign in (kinds | {".xml": re.compile(rb"<bndbox>")}).items():
        if sign.search(head := _head(file := image.with_suffix(suffix))):
            return None if label.search(head) else file
    return None


def _per_image(folder: Path, files: Sequence[str], images: Sequence[Path]) -> Iterator[Sighting]:
    """Yields the kinds of file that are named after the image whose boxes they hold."""
    stems = {image.stem for image in images}
    for suffix, (kind, sign) in _PER_IMAGE.items():
        candidates = (Path(file) for file in files if file.lower().endswith(suffix))
        own = {file.stem: file for file in candidates if file.stem in stems}
        looked_at = list(own.values())[:: len(own) // _MOST_FILES + 1]
        if example := next((file for file in looked_at if sign.search(_head(file))), None):
            what = f"boxes or outlines in {kind}, such as {example.relative_to(folder)}"
            yield Sighting(sum(image.stem in own for image in images), what, _BOXES_REMEDY)


def _json_lines(folder: Path, files: Sequence[str], images: Sequence[Path]) -> Iterator[Sighting]:
    """Yields the files of JSON Lines that label most of the images, as Hugging Face's do."""
    for file in [Path(each) for each in files if each.lower().endswith(".jsonl")][:_MOST_FILES]:
        text = _head(file, _MAX_TABLE_BYTES)
        words = set(re.split(rb'["/\\]', text))
        count = sum(os.fsencode(image.name) in words for image in images)
        if 2 * count > len(images) and not words.isdisjoint((b"label", b"labels", b"class")):
            what = f"images that are labelled in {file.relative_to(folder)}"
            yield Sighting(count, what, TABLE_REMEDY)


def _head(file: Path, size: int = 1 << 16) -> bytes:
    """Returns the start of a file, if it can be read, without the zeros that UTF-16 adds."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(size).replace(b"\0", b"")
    return b""
