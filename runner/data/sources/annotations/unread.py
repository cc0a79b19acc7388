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

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
TABLE_REMEDY = "runner reads no such table. Give each class a folder of images, as in cat/1.jpg."
_BOXES_REMEDY = (
    "runner does not read those. Export the boxes as Pascal VOC XML or COCO JSON, and use "
    "boxes.yaml."
)
_MAX_TABLE_BYTES = 1 << 25
_MOST_FILES = 20
"""How many files of one kind are looked into."""

_CELL = re.compile(rb"[^,;|\t\"\r\n/\\]+")
"""A table's cell, or one part of a path in it."""
_LABEL_COLUMN = re.compile(rb"label|class|categor|target|species|breed|diagnos|tag|grade", re.I)
_PER_IMAGE = {
    ".txt": (
        "YOLO's text files",
        re.compile(rb"^\W*\d+([ \t]+-?\d*\.?\d+(e-?\d+)?){4,}\s*$", re.M),
    ),
    ".json": ("labelme's JSON files", re.compile(rb'"shapes"\s*:\s*\[')),
}
"""By suffix, the files that hold one image's boxes: what they are called, and what tells them."""
_MASK_FOLDER = re.compile(r"masks?|labels?|.*annot.*|segmentation.*|gt.*|trimaps", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_](mask|gt|seg\w*|label\w*|l)$")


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


def sightings(folder: Path, images: Sequence[Path], *, may_be_classes: bool) -> Iterator[Sighting]:
    """Yields each kind of labels below `folder` that explains some of its `images`.

    Args:
        may_be_classes: Whether its folders could be classes. A table must then show other labels.
    """
    files = list(files_below(str(folder)))
    found = (*_per_image(folder, files, images), *_masks(folder, images))
    found += tuple(_tables(folder, files, images, may_be_classes))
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


def _masks(folder: Path, images: Sequence[Path]) -> Iterator[Sighting]:
    """Yields the masks, which lie in a folder of their own and are named after their images."""
    masks, stems = [], set()
    for image in images:
        in_place = any(map(_MASK_FOLDER.fullmatch, image.relative_to(folder).parts[:-1]))
        if in_place and image.suffix.lower() not in (".jpg", ".jpeg"):
            masks.append(image)
        else:
            stems.add(image.stem.lower())
    if paired := [mask for mask in masks if _MASK_ENDING.sub("", mask.stem.lower()) in stems]:
        yield Sighting(
            2 * len(paired),
            f"images and their masks, such as {paired[0].relative_to(folder)}",
            "runner reads no masks. To classify, give each class a folder, as in cat/1.jpg.",
        )


def _tables(
    folder: Path, files: Sequence[str], images: Sequence[Path], may_be_classes: bool
) -> Iterator[Sighting]:
    """Yields the tables whose cells name the images, with or without their suffixes."""
    names = [{os.fsencode(image.name), os.fsencode(image.stem)} for image in images]
    wanted, tables, named = set[bytes]().union(*names), [], set[bytes]()
    tops = {os.fsencode(image.relative_to(folder).parts[0]) for image in images}
    for file in [Path(f) for f in files if f.lower().endswith(TABLE_SUFFIXES)][:_MOST_FILES]:
        text = _head(file, _MAX_TABLE_BYTES)
        if may_be_classes and not _has_other_labels(text, wanted, tops):
            continue
        if found := wanted.intersection(_cells(text)):
            tables.append(str(file.relative_to(folder)))
            named |= found
    count = sum(not named.isdisjoint(each) for each in names)
    if 2 * count > len(images) or not may_be_classes:
        what = f"images that are labelled in {' and '.join(tables[:3])}"
        yield Sighting(count, what, TABLE_REMEDY)


def _has_other_labels(table: bytes, images: set[bytes], folders: set[bytes]) -> bool:
    """Tells whether a table has labels for the `images` that are not the names of the `folders`."""
    first = table.partition(b"\n")[0]
    has_labels = _LABEL_COLUMN.search(first) or images.intersection(_cells(first))  # No header.
    values = {each.strip() for each in re.split(rb'[,;|\t"\n]', table)}
    return bool(has_labels) and not folders <= values


def _cells(text: bytes) -> Iterator[bytes]:
    return (cell[0].strip() for cell in _CELL.finditer(text))


def _head(file: Path, size: int = 1 << 16) -> bytes:
    """Returns the start of a file, if it can be read, without the zeros that UTF-16 adds."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(size).replace(b"\0", b"")
    return b""
