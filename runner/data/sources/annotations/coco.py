"""COCO: one JSON file with the images, the categories and the boxes of a split."""

from __future__ import annotations

import json
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

from runner.config.text import read_text
from runner.data import boxes
from runner.data.classes import plain
from runner.data.sources.annotations.annotated import (
    AnnotatedImages,
    AnnotatedObject,
    Annotation,
    BoxFormat,
    number_in,
)
from runner.data.sources.base import FORMATS, BadExample, Request, Source, opened
from runner.data.sources.images import is_hidden
from runner.errors import Origin, UserError, brief, listing

MAX_BYTES = 1 << 31
_LISTS = {
    "images": ("id", "file_name"),
    "categories": ("id", "name"),
    "annotations": ("image_id", "category_id"),
}
_SIGN = re.compile(rb'"(annotations|categories|licenses|file_name|category_id)"')


@FORMATS.register("coco")
class Coco(BoxFormat):
    """COCO's JSON file of a split, or a folder that holds one."""

    def recognises(self, path: Path, head: bytes) -> bool:
        return bool(_files_in(path)) if path.is_dir() else _is_json(path)

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        stated = (each["file_name"] for file in _files_in(folder) for each in _read(file)["images"])
        names = {PureWindowsPath(str(name)).name.casefold() for name in stated}
        return sum(image.name.casefold() in names for image in images)

    def open(self, request: Request) -> Source:
        files = [_File(_the_file(path, request)) for path in request.paths]
        names = (name for file in files for name in file.categories.values())
        annotations = (annotation for file in files for annotation in file.annotations())
        source = AnnotatedImages(annotations, request, self.exif, names)
        parents = set[str]().union(*(file.parents for file in files))
        source.parent_classes = frozenset(
            name
            for label, name in enumerate(source.class_names)
            if name in parents and source.first_with(label) is None
        )
        return source


class _File:
    """The content of one file. Ids are compared as text, since some tools quote them."""

    def __init__(self, path: Path) -> None:
        self._path, self._lists = path, _read(path)
        ordered = sorted(self._lists["categories"], key=lambda each: _in_order(each["id"]))
        self.categories = {str(each["id"]): str(each["name"]).strip() for each in ordered}
        # Roboflow adds a category for the whole project, as the supercategory of all the others.
        self.parents = {
            plain(str(each["supercategory"]).strip())
            for each in ordered
            if each.get("supercategory") not in (None, each["name"])
        }
        # COCO's own annotations/instances_val2017.json describes val2017/.
        tails = dict.fromkeys([path.stem, path.stem.rpartition("_")[2]])
        inner = [*tails, *(f"images/{tail}" for tail in tails), "", "images", "data"]
        tops = (path.parent, Path(os.path.normpath(path.parent / os.pardir)))
        self._folders = [top / each for top in tops for each in inner if (top / each).is_dir()]

    def annotations(self) -> Iterator[Annotation | BadExample]:
        """Yields each image with its objects, or what is wrong with it."""
        by_image = defaultdict(list)
        for place, each in enumerate(self._lists["annotations"]):
            by_image[str(each["image_id"])].append((self._origin("annotations", place), each))
        seen: set[str] = set()
        for place, image in enumerate(self._lists["images"]):
            here = self._origin("images", place)
            if (key := str(image["id"])) in seen:
                raise UserError(f"has the id {key} of an earlier image. Give each its own.", here)
            seen.add(key)
            try:
                objects = [self._object(*pair) for pair in by_image.pop(key, ())]
                path, is_guess = self._find(image, here)
                yield Annotation(path, _size(image), objects, here, is_guess)
            except BadExample as error:
                yield error
        for key, ((origin, _), *_) in by_image.items():
            yield BadExample(f"is of the image {key}, which 'images' does not list.", origin)

    def _object(self, origin: Origin, annotation: Mapping[str, Any]) -> AnnotatedObject:
        if (name := self.categories.get(key := str(annotation["category_id"]))) is None:
            raise BadExample(f"is of the category {key}, which 'categories' does not list.", origin)
        box = annotation.get("bbox")
        numbers = list(map(number_in, box)) if isinstance(box, list) else []
        if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
            raise BadExample(f"has the bbox {brief(box)}, and not [x, y, width, height].", origin)
        left, top, width, height = numbers
        kind = boxes.CROWD if annotation.get("iscrowd") in (1, "1") else boxes.PLAIN
        attributes = annotation.get("attributes")
        rotation = number_in(attributes.get("rotation")) if isinstance(attributes, dict) else 0
        corners = top, left, top + height, left + width
        return AnnotatedObject(name, corners, kind, origin, rotation)

    def _find(self, image: Mapping[str, Any], origin: Origin) -> tuple[str, bool]:
        """Returns the image's path, and whether it was found only after dropping its folders."""
        stated = str(image["file_name"]).replace("\\", "/")
        for name in dict.fromkeys([stated, stated.rpartition("/")[2]]):
            for folder in self._folders:
                if os.path.isfile(path := os.path.join(folder, name)):
                    return path, name != stated
        raise BadExample(
            f"names the image {brief(stated)}, which is not in {listing(self._folders, 4)}.",
            origin,
        )

    def _origin(self, key: str, place: int) -> Origin:
        return Origin(f"{self._path}, {key}[{place}]")


def _read(path: Path) -> dict[str, list[Any]]:
    def without_outline(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)  # Those take most of the memory.
        return entry

    try:
        data = json.loads(read_text(path, max_bytes=MAX_BYTES), object_hook=without_outline)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"is no JSON ({getattr(error, 'msg', error)}). Export it again.",
            Origin(str(path), getattr(error, "lineno", None)),
        ) from None
    for name, keys in _LISTS.items():
        if not (isinstance(data, dict) and isinstance(data.get(name), list)):
            raise UserError(
                f"has no list {name!r}. A COCO file has {listing(_LISTS)}.", Origin(str(path))
            )
        for place, entry in enumerate(data[name]):
            if not isinstance(entry, dict) or any(entry.get(key) is None for key in keys):
                raise UserError(f"needs {' and '.join(keys)}.", Origin(f"{path}, {name}[{place}]"))
    return data


def _the_file(path: Path, request: Request) -> Path:
    found = _files_in(path) if path.is_dir() else [path]
    if len(found) != 1:
        raise UserError(
            f"holds {len(found)} COCO files: {listing(each.name for each in found) or 'none'}. "
            f"Name the one to read in dataset.path.{request.split}.",
            Origin(str(path)),
        )
    return found[0]


def _files_in(folder: Path) -> list[Path]:
    paths = [*folder.glob("*"), *folder.glob("[Aa]nnotations/*")]
    return sorted(path for path in paths if _is_json(path) and _looks_like_coco(path))


def _is_json(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not is_hidden(path.name) and path.is_file()


def _looks_like_coco(path: Path) -> bool:
    """Tells COCO from other JSON files, by looking for its keys in the first 64 KiB."""
    with opened(path) as file:
        return bool(_SIGN.search(file.read(1 << 16).replace(b"\0", b"")))


def _size(image: Mapping[str, Any]) -> tuple[float, float]:
    height, width = number_in(image.get("height")), number_in(image.get("width"))
    return (height, width) if math.isfinite(height + width) else (0, 0)


def _in_order(key: Any) -> tuple[int, str]:
    """Returns a sort key that puts numeric ids in order, whether or not they are quoted."""
    return len(str(key)), str(key)
