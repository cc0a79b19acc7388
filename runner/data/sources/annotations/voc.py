"""Pascal VOC: an XML file of objects for each image."""

from __future__ import annotations

import logging
import math
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path, PureWindowsPath

from runner.config.text import read_text
from runner.data import boxes
from runner.data.sources.annotations import markup
from runner.data.sources.annotations.annotated import (
    AnnotatedImages,
    AnnotatedObject,
    Annotation,
    BoxFormat,
    number_in,
)
from runner.data.sources.annotations.markup import Element
from runner.data.sources.base import FORMATS, BadExample, Request, Source
from runner.data.sources.images import SUFFIXES
from runner.data.sources.walking import files_below, warn_of_dead_link
from runner.errors import brief, listing

log = logging.getLogger(__name__)

_SETS, _ANNOTATIONS, _PHOTOS = "imagesets", "annotations", "jpegimages"
_MAX_LIST_BYTES = 1 << 28
_FLAG = re.compile(r"\s+(-1|0|1)$")


@FORMATS.register("voc")
class Voc(BoxFormat):
    """Pascal VOC's XML files: a folder of them, a glob, or a list in ImageSets/."""

    def recognises(self, path: Path, head: bytes) -> bool:
        if path.is_dir():
            return any(map(_is_xml, files_below(str(path))))
        return _is_xml(str(path)) or _root_of_list(path) is not None

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        stems = {xml_file.stem.casefold() for xml_file in _xml_files(folder)}
        return sum(bool(stems & {each.stem.casefold(), each.name.casefold()}) for each in images)

    def open(self, request: Request) -> Source:
        images = _Images()
        xml_files = (xml_file for path in request.paths for xml_file in _xml_files(path))
        source = AnnotatedImages(
            (_annotation(xml_file, images) for xml_file in xml_files), request, self.exif
        )
        if all(path.is_dir() for path in request.paths):
            _tell_of_unused(request, source)
        return source


class _Images:
    """Finds the image of an annotation. Each folder is listed once."""

    def __init__(self) -> None:
        self._listed: dict[Path, dict[str, list[Path]]] = {}
        self._places: dict[Path, list[Path]] = {}

    def find(self, xml_file: Path, stated: str) -> Path | None:
        """Returns the image named like `xml_file`, or else like `stated`, its <filename>.

        The XML file's name is tried first, since <filename> goes stale when files are renamed.
        """
        name = PureWindowsPath(stated)  # That reads both kinds of slash.
        inner = Path(xml_file.stem)  # Some tools write a.jpg.xml.
        for stem in (inner.stem if inner.suffix.lower() in SUFFIXES else xml_file.stem, name.stem):
            for folder in self._places_for(xml_file.parent):
                if found := self._in(folder).get(stem.casefold()):
                    return max(found, key=lambda each: (each.name == name.name, each.stem == stem))
        return None

    def _places_for(self, folder: Path) -> list[Path]:
        """Returns where to look: `folder`, its counterparts in image folders, and its parent."""
        if folder not in self._places:
            full = Path(os.path.abspath(folder))
            twins = [
                beside / full.relative_to(top)
                for top in (full, full.parent)
                for name in (_PHOTOS, "images", "imgs", "img")
                if (beside := _child(top.parent, name))
            ]
            self._places[folder] = [folder, *twins, full.parent]
        return self._places[folder]

    def _in(self, folder: Path) -> dict[str, list[Path]]:
        """Returns the images in `folder`, by their case-folded stems."""
        if folder not in self._listed:
            self._listed[folder] = defaultdict(list)
            for path in sorted(folder.glob("*")):
                if path.suffix.lower() in SUFFIXES:
                    self._listed[folder][path.stem.casefold()].append(path)
        return self._listed[folder]


def _xml_files(path: Path) -> Iterator[Path]:
    """Yields the XML files that `path` stands for."""
    if path.is_dir():
        yield from map(Path, filter(_is_xml, files_below(str(path))))
    elif root := _root_of_list(path):
        folder = _child(root, _ANNOTATIONS) or root / "Annotations"
        lines = (line.strip() for line in read_text(path, max_bytes=_MAX_LIST_BYTES).split("\n"))
        yield from (_listed_file(folder, line) for line in lines if line)
    elif _is_xml(str(path)):
        yield path


def _listed_file(folder: Path, line: str) -> Path:
    """Returns the XML file in `folder` that a line of a list names.

    The image's name may have its suffix, and in the list of one class a flag follows it. A line
    that names a file as it stands, such as `photo 1`, has neither.
    """
    name = _FLAG.sub("", line)
    stem, suffix = os.path.splitext(name)
    names = dict.fromkeys([line, name, stem if suffix.lower() in SUFFIXES else name])
    *others, last = (folder / f"{each}.xml" for each in names)
    return next(filter(os.path.isfile, others), last)


def _annotation(xml_file: Path, images: _Images) -> Annotation | BadExample:
    try:
        root = markup.read(xml_file)
        if root.tag != "annotation":
            raise BadExample(f"starts with <{root.tag}>, and not <annotation>.", root.origin)
        if (image := images.find(xml_file, root.text_of("filename"))) is None:
            raise BadExample(
                "has no image of its name beside it, or in JPEGImages/ or images/.", root.origin
            )
        size = root.child("size")
        height, width = (
            _number(size, side) if size and size.text_of(side) else 0
            for side in ("height", "width")
        )
        objects = list(map(_object, root.children("object")))
        is_guess = xml_file.stem.casefold() not in (image.stem.casefold(), image.name.casefold())
        return Annotation(str(image), (height, width), objects, root.origin, is_guess)
    except BadExample as error:
        return error


def _object(element: Element) -> AnnotatedObject:
    name, box = element.text_of("name"), element.child("bndbox")
    if not name or box is None:
        raise BadExample("has an <object> without a <name> or a <bndbox>.", element.origin)
    top, left, bottom, right = (_number(box, key) for key in ("ymin", "xmin", "ymax", "xmax"))
    if bottom > top and right > left:  # VOC counts pixels from 1, and includes the last.
        top, left = top - 1, left - 1
    is_difficult = element.text_of("difficult").lower() in ("1", "true", "yes")
    corners, kind = (top, left, bottom, right), boxes.DIFFICULT * is_difficult
    return AnnotatedObject(name, corners, kind, box.origin, _rotation(element))


def _rotation(element: Element) -> float:
    """Returns the degrees that CVAT gives among an object's attributes, or else 0."""
    attributes = (each for group in element.children("attributes") for each in group.inside)
    values = (each.text_of("value") for each in attributes if each.text_of("name") == "rotation")
    return number_in(next(values, 0))


def _number(parent: Element, tag: str) -> float:
    if not math.isfinite(value := number_in(parent.text_of(tag))):
        cause = f"<{tag}> is {brief(parent.text_of(tag))}, and must be a number such as 12.5."
        raise BadExample(cause, (parent.child(tag) or parent).origin)
    return value


def _tell_of_unused(request: Request, source: Source) -> None:
    used = {os.path.abspath(source.name_of(index)) for index in range(len(source))}
    files = [file for path in request.paths for file in files_below(str(path))]
    for file in files:
        warn_of_dead_link(file)
    images = (file for file in files if os.path.splitext(file)[1].lower() in SUFFIXES)
    if unused := [file for file in images if os.path.abspath(file) not in used]:
        log.info("Passed over, with no annotation: %s.", listing(unused, 3), extra={"once": True})


def _root_of_list(path: Path) -> Path | None:
    """Returns the dataset's root if `path` lies in its ImageSets/ folder, and otherwise None."""
    folders = Path(os.path.abspath(path)).parents
    return next((each.parent for each in folders[:2] if each.name.lower() == _SETS), None)


def _child(folder: Path, name: str) -> Path | None:
    """Returns the entry of `folder` whose name in lower case is `name`, if there is one."""
    return next((each for each in sorted(folder.glob("*")) if each.name.lower() == name), None)


def _is_xml(path: str) -> bool:
    return path.lower().endswith(".xml")
