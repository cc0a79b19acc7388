"""COCO: one JSON file with the images, the categories and the objects of a split.

The images lie beside it or one folder up: directly, in `images/`, or in the folder that ends its
name, as `val2017/` does `instances_val2017.json`. A category that has no box and is the
`supercategory` of others, as in Roboflow's exports, is no class, unless `task.num_classes` or a
checkpoint counts it.
"""

from __future__ import annotations

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from runner.data import boxes
from runner.data.classes import plain
from runner.data.fields import MASK
from runner.data.sources.annotations.annotated import (
    AnnotatedObject,
    Annotation,
    BoxFormat,
    number_in,
    points_in,
    read_json,
    stated_size,
)
from runner.data.sources.annotations.outlined import open_annotated
from runner.data.sources.annotations.outlines import Outline, Polygons, Runs, unpacked
from runner.data.sources.base import FORMATS, BadExample, Request, Source, opened
from runner.data.sources.images import is_hidden
from runner.data.sources.walking import start_of
from runner.errors import Origin, UserError, brief, listing
from runner.lazy import np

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
        if path.is_dir():
            return bool(_files_in(path))
        # Any other JSON file is claimed, so that its error says what COCO's would have.
        return _is_json(path) and (_looks_like_coco(path) or b'"shapes"' not in start_of(path))

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        stated = (each["file_name"] for file in _files_in(folder) for each in _read(file)["images"])
        names = {PureWindowsPath(str(name)).name.casefold() for name in stated}
        return sum(image.name.casefold() in names for image in images)

    def open(self, request: Request) -> Source:
        files = [_File(_the_file(path, request), MASK in request.fields) for path in request.paths]
        names = (name for file in files for name in file.categories.values())
        annotations = (annotation for file in files for annotation in file.annotations())
        source = open_annotated(annotations, request, self.exif, names)
        parents = set[str]().union(*(file.parents for file in files))
        source.parent_classes = frozenset(
            name
            for label, name in enumerate(source.class_names)
            if name in parents and source.first_with(label) is None
        )
        return source


class _File:
    """The content of one file. Ids are compared as text, since some tools quote them."""

    def __init__(self, path: Path, for_mask: bool) -> None:
        self._path, self._for_mask, self._lists = path, for_mask, _read(path, outlines=for_mask)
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
                # The file has no order of depth, and a small object must not be painted over.
                objects.sort(key=lambda each: -each.outline.area if each.outline else 0)
                path, is_guess = self._find(image, here)
                size = stated_size(image.get("height"), image.get("width"))
                yield Annotation(path, size, objects, here, is_guess)
            except BadExample as error:
                yield error
        for key, ((origin, _), *_) in by_image.items():
            yield BadExample(f"is of the image {key}, which 'images' does not list.", origin)

    def _object(self, origin: Origin, annotation: Mapping[str, Any]) -> AnnotatedObject:
        if (name := self.categories.get(key := str(annotation["category_id"]))) is None:
            raise BadExample(f"is of the category {key}, which 'categories' does not list.", origin)
        if self._for_mask:
            outline = _outline(annotation.get("segmentation"), origin)
            return AnnotatedObject(name, outline.corners, boxes.PLAIN, origin, outline=outline)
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


def _outline(given: Any, origin: Origin) -> Outline:
    """Reads a `segmentation`: lists of x and y, or run lengths, which may be compressed."""
    if not given:
        raise BadExample(
            "has no segmentation, which a mask needs. Boxes are for detector.yaml boxes.yaml.",
            origin,
        )
    if isinstance(given, list):
        parts = [points_in(each) for each in (given if isinstance(given[0], list) else [given])]
        if len(valid := [k.astype(np.float32) for k in parts if k is not None]) == len(parts):
            return Polygons(valid)
    with suppress(KeyError, TypeError, ValueError, OverflowError):
        counts, (height, width) = given["counts"], map(int, given["size"])
        lengths = np.array(unpacked(counts) if isinstance(counts, str) else counts, np.int32)
        if lengths.ndim == 1 and lengths.min() >= 0 and lengths.sum() == height * width:
            return Runs((height, width), lengths)
    raise BadExample(
        f"has the segmentation {brief(given)}, which is neither polygons, nor counts that add up "
        "to a size.",
        origin,
    )


def _read(path: Path, *, outlines: bool = False) -> dict[str, list[Any]]:
    def without_outline(entry: dict[str, Any]) -> dict[str, Any]:
        entry.pop("segmentation", None)  # Those take most of the memory.
        return entry

    data = read_json(path, MAX_BYTES, None if outlines else without_outline)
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


def _in_order(key: Any) -> tuple[int, str]:
    """Returns a sort key that puts numeric ids in order, whether or not they are quoted."""
    return len(str(key)), str(key)
