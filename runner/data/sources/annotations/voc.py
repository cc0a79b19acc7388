"""Pascal VOC: an XML file of objects for each image, and perhaps a mask.

An image is named as its XML file, or else by `<filename>`. It lies beside that file, one folder up,
or in a `JPEGImages/` or `images/` that mirrors its folder.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from runner.config.settings import setting
from runner.config.text import read_text
from runner.data import boxes
from runner.data.fields import BOXES, MASK
from runner.data.sources.annotations import finder, markup, voc_masks
from runner.data.sources.annotations.annotated import (
    AnnotatedImages,
    AnnotatedObject,
    Annotation,
    BoxFormat,
    number_in,
)
from runner.data.sources.annotations.finder import ImageFinder, child
from runner.data.sources.annotations.markup import Element
from runner.data.sources.base import FORMATS, BadExample, Request, Source
from runner.data.sources.images import SUFFIXES
from runner.data.sources.segmentation.legend import COLOURS_DOC, Colours
from runner.data.sources.segmentation.masked import MaskedImages
from runner.data.sources.segmentation.meaning import MaskSet
from runner.data.sources.segmentation.pairs import Pair, pictures_below
from runner.data.sources.walking import files_below
from runner.errors import Origin, brief

_SETS, _ANNOTATIONS = "imagesets", "annotations"
_MAX_LIST_BYTES = 1 << 28
_FLAG = re.compile(r"\s+(-1|0|1)$")


@FORMATS.register("voc")
class Voc(BoxFormat):
    """Pascal VOC's XML files or masks: a folder of them, a glob, or a list in ImageSets/."""

    colours: Colours = setting(None, COLOURS_DOC)

    def holds_in(self, path: Path) -> tuple[str, ...]:
        if not _masks_of(path):
            return (BOXES,)
        return (BOXES, MASK) if any(_xml_files(_root_of_list(path) or path)) else (MASK,)

    def recognises(self, path: Path, head: bytes) -> bool:
        if path.is_dir():
            return any(_xml_files(path)) or _masks_of(path) is not None
        return _is_xml(str(path)) or _root_of_list(path) is not None

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        files, masks = list(_xml_files(folder)), _masks_of(folder)
        if masks and not files:
            files = list(map(Path, pictures_below(masks)))
        stems = {file.stem.casefold() for file in files}
        return sum(bool(stems & {each.stem.casefold(), each.name.casefold()}) for each in images)

    def open(self, request: Request) -> Source:
        if MASK in request.fields:
            return self._open_masks(request)
        images = ImageFinder()
        xml_files = (xml_file for path in request.paths for xml_file in _xml_files(path))
        source = AnnotatedImages(
            (_annotation(xml_file, images) for xml_file in xml_files), request, self.exif
        )
        finder.tell_of_unused(request, source)
        return source

    def _open_masks(self, request: Request) -> Source:
        def pairs(paths: Sequence[Path]) -> Iterator[Pair | BadExample]:
            for path in paths:
                if folder := _masks_of(path):
                    yield from voc_masks.pairs(folder, None if path.is_dir() else _lines(path))
                else:
                    yield BadExample("has no masks in a SegmentationClass/.", str(path))

        folder = _masks_of(request.paths[0]) or request.paths[0]
        names, own = voc_masks.published_names(folder.parent), list(pairs(request.paths))
        found = MaskSet("voc", own, folder, lambda: pairs(request.training), names)
        source = MaskedImages(found, request, self.colours, self.exif)
        if request.paths[0].is_dir() and (photos := child(folder.parent, finder.PHOTOS)):
            finder.tell_of_unused(replace(request, paths=(photos,)), source)
        return source


def _masks_of(path: Path) -> Path | None:
    """Returns the folder of masks for a dataset's root, or for a list in its ImageSets/."""
    root = path if path.is_dir() else _root_of_list(path)
    return voc_masks.masks_folder(root) if root else None


def _lines(file: Path) -> Iterator[tuple[str, Origin]]:
    """Yields the lines of a list that are not empty, with their places."""
    lines = enumerate(read_text(file, max_bytes=_MAX_LIST_BYTES).split("\n"), 1)
    return ((line.strip(), Origin(str(file), at)) for at, line in lines if line.strip())


def _xml_files(path: Path) -> Iterator[Path]:
    """Yields the XML files that `path` stands for."""
    if path.is_dir():
        yield from map(Path, filter(_is_xml, files_below(str(path))))
    elif root := _root_of_list(path):
        folder = child(root, _ANNOTATIONS) or root / "Annotations"
        yield from (_listed_file(folder, line) for line, _ in _lines(path))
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


def _annotation(xml_file: Path, images: ImageFinder) -> Annotation | BadExample:
    try:
        root = markup.read(xml_file)
        if root.tag != "annotation":
            raise BadExample(f"starts with <{root.tag}>, and not <annotation>.", root.origin)
        if (image := images.find(xml_file, root.text_of("filename"))) is None:
            raise BadExample(finder.NO_IMAGE, root.origin)
        size = root.child("size")
        height, width = (
            _number(size, side) if size and size.text_of(side) else 0
            for side in ("height", "width")
        )
        objects = list(map(_object, root.children("object")))
        is_guess = finder.is_guess(xml_file, image)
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


def _root_of_list(path: Path) -> Path | None:
    """Returns the dataset's root if `path` lies in its ImageSets/ folder, and otherwise None."""
    folders = Path(os.path.abspath(path)).parents
    return next((each.parent for each in folders[:2] if each.name.lower() == _SETS), None)


def _is_xml(path: str) -> bool:
    return path.lower().endswith(".xml")
