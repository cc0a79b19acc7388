"""YOLO and Darknet: a text file for each image, with a line for each object.

A line is `class cx cy w h`, in shares of the sides. A longer one is a polygon, or a pose if
`data.yaml` has `kpt_shape`. Without a file of names, the classes go by their numbers.
"""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from runner.config.text import read_text
from runner.data import boxes
from runner.data.classes import plain, read_names
from runner.data.sources.annotations.annotated import (
    AnnotatedObject,
    Annotation,
    BoxFormat,
    points_in,
)
from runner.data.sources.annotations.data_yaml import DataYaml, is_data_yaml, locate
from runner.data.sources.annotations.finder import child, tell_of_unused
from runner.data.sources.annotations.outlined import open_annotated
from runner.data.sources.annotations.outlines import Polygons
from runner.data.sources.base import FORMATS, BadExample, Request, Source
from runner.data.sources.images import SUFFIXES
from runner.data.sources.segmentation.pairs import pictures_below
from runner.data.sources.walking import beside_data, entries, files_below, start_of
from runner.errors import Origin, UserError, brief, listing

log = logging.getLogger(__name__)

SIGN = re.compile(rb"^\W*\d+(\.0*)?([ \t]+-?\d*\.?\d+(e-?\d+)?){4,}\s*$", re.MULTILINE)
_IMAGES, _LABELS = ("images", "jpegimages"), ("labels",)
_NAMES = ("data.yaml", "dataset.yaml", "*.yaml", "*.yml", "classes.txt", "obj.names", "*.names")
_CLASS = re.compile(r"([0-9]{1,5})(\.0*)?")
_MAX_BYTES = 1 << 28
_LOOKED_AT = 200
_OVERHANG = 0.5
"""The share of a side by which a number may lie outside 0..1. Past it, numbers must be pixels."""


@FORMATS.register("yolo")
class Yolo(BoxFormat):
    """YOLO's text files: a folder of images and labels, its data.yaml, or a list of images."""

    counts_from_zero: ClassVar[bool] = True
    only_guesses: ClassVar[bool] = True

    def recognises(self, path: Path, head: bytes) -> bool:
        if path.is_dir():
            return any(map(_is_label_file, itertools.islice(_text_files(path), _LOOKED_AT)))
        if not _is_list(path):
            return is_data_yaml(path)
        listed, labels = itertools.islice(_listed(path), _LOOKED_AT), _LabelFinder()
        return any(isinstance(each, str) and labels.find(each) for each in listed)

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        labels = _LabelFinder()
        return sum(labels.find(str(image)) is not None for image in images)

    def open(self, request: Request) -> Source:
        described = [DataYaml(path) if is_data_yaml(path) else None for path in request.paths]
        parts: list[tuple[Path, _Parser]] = []
        for path, file in zip(request.paths, described, strict=True):
            places = file.places(request.split) if file else [path]
            parts += ((place, _Parser.for_data_in(place, file)) for place in places)
        annotations = [each for place, parser in parts for each in _annotations(place, parser)]
        names = [name for _, parser in parts for name in parser.names.values()]
        if not (is_named := bool(names)):
            objects = (
                k for each in annotations if isinstance(each, Annotation) for k in each.objects
            )
            names = list(map(str, range(max((int(k.name) for k in objects), default=0) + 1)))
        source = open_annotated(annotations, request, self.exif, names)
        if not is_named:
            source.class_names = ()
        tell_of_unused(request, source)
        return source


class _Parser:
    """Reads label files.

    Args:
        names: The name of each class by its number. Without any, classes go by their numbers.
        owner: The file that gives the `names`.
        has_keypoints: Whether the numbers after a box are to be passed over.
    """

    def __init__(self, names: Mapping[int, str], owner: object, has_keypoints: bool) -> None:
        self.names, self._owner, self._has_keypoints = names, owner, has_keypoints

    @classmethod
    def for_data_in(cls, place: Path, given: DataYaml | None) -> _Parser:
        """Takes the names that are `given`, or else those of the nearest file that has any."""
        if given and (names := given.names()):
            return cls(names, given.path, given.has_keypoints)
        folder = place if place.is_dir() else place.parent
        labels = _twin(folder, _IMAGES, _LABELS) or child(folder, "labels") or folder
        for file in itertools.chain(beside_data(labels, _NAMES), beside_data(folder, _NAMES)):
            if file.suffix.lower() in (".txt", ".names"):
                return cls(dict(enumerate(read_names(file))), file, False)
            if is_data_yaml(file) and (names := (found := DataYaml(file)).names()):
                return cls(names, file, found.has_keypoints)
        return cls({}, None, bool(given and given.has_keypoints))

    def read(self, image: str, file: str | None) -> Annotation | BadExample:
        """Returns the annotation of an `image`, which has no objects if it has no `file`."""
        try:
            lines = read_text(Path(file), max_bytes=_MAX_BYTES).split("\n") if file else []
            pairs = ((line, Origin(str(file), at)) for at, line in enumerate(lines, 1))
            objects = [self._object(line, origin) for line, origin in pairs if line.strip()]
        except BadExample as error:
            return error
        except UserError as error:
            return BadExample(error.message, error.origin or image)
        return Annotation(image, (0, 0), objects, Origin(file or image), False, in_shares=True)

    def _object(self, line: str, origin: Origin) -> AnnotatedObject:
        first, *words = line.split()
        points = points_in(words[:4] if self._has_keypoints else words)
        if points is None or len(points) < 2 or not (number := _CLASS.fullmatch(first)):
            raise BadExample(
                f"has the line {brief(line.strip())}, and not a class from 0 with a centre, width "
                "and height, as in 0 0.5 0.5 0.2 0.1, or with a polygon's x and y.",
                origin,
            )
        if (abs(points - 0.5) > 0.5 + _OVERHANG).any():
            raise BadExample(
                f"has the number {points.flat[abs(points - 0.5).argmax()]:g}, and YOLO's are "
                "shares of the image's sides, from 0 to 1.",
                origin,
            )
        label = int(number[1])
        if self.names and label not in self.names:
            known = f"{min(self.names)} to {max(self.names)}"
            raise BadExample(f"has the class {label}, and {self._owner} names {known}.", origin)
        name = self.names.get(label, str(label))
        if len(points) > 2:
            outline = Polygons([points])
            return AnnotatedObject(name, outline.corners, boxes.PLAIN, origin, outline=outline)
        (x, y), (width, height) = points.tolist()
        corners = y - height / 2, x - width / 2, y + height / 2, x + width / 2
        return AnnotatedObject(name, corners, boxes.PLAIN, origin)


class _LabelFinder:
    """Finds the label file of an image. Each folder is listed once."""

    def __init__(self) -> None:
        self._files: dict[str, dict[str, str]] = {}

    def find(self, image: str) -> str | None:
        """Looks in the `labels/` that mirrors the image's folder, and then beside the image."""
        folder, name = os.path.split(image)
        if folder not in self._files:
            places = (Path(folder), _twin(Path(folder), _IMAGES, _LABELS))
            found = (each for place in places if place for each in entries(str(place)))
            exact = {_stem(k.name): k.path for k in found if _is_text(k.name)}
            self._files[folder] = {k.casefold(): path for k, path in exact.items()} | exact
        files, stem = self._files[folder], _stem(name)
        return files.get(stem) or files.get(stem.casefold())


def _annotations(place: Path, parser: _Parser) -> Iterator[Annotation | BadExample]:
    """Yields those of a list of images, or of the images in a folder, or beside its labels."""
    labels = _LabelFinder()
    if not place.is_dir():
        listed = _listed(place)
        yield from (parser.read(k, labels.find(k)) if isinstance(k, str) else k for k in listed)
        return
    images = _twin(place, _LABELS, _IMAGES) or place
    files = {image: labels.find(image) for image in pictures_below(images)}
    used = {os.path.abspath(file) for file in files.values() if file}
    for file in _text_files(place):
        if os.path.abspath(file) not in used and SIGN.search(start_of(file)):
            yield BadExample("has no image of its name beside it, or in images/.", str(file))
    if not used:
        message = "has no image with a label file, such as images/1.jpg with labels/1.txt."
        raise UserError(message, Origin(str(place)))
    # Other folders, such as one of plots, hold no backgrounds.
    labelled = {os.path.dirname(image) for image, file in files.items() if file}
    folders = set(map(os.path.dirname, files)) - labelled
    labelled |= {each for each in folders if _twin(Path(each), _IMAGES, _LABELS, at_top=True)}
    files = {image: file for image, file in files.items() if os.path.dirname(image) in labelled}
    if bare := [image for image, file in files.items() if not file]:
        log.info("Backgrounds, with no label file: %s.", listing(bare, 3), extra={"once": True})
    yield from itertools.starmap(parser.read, files.items())


def _listed(file: Path) -> Iterator[str | BadExample]:
    """Yields the image on each line of a list, such as Darknet's `train.txt`."""
    for at, line in enumerate(read_text(file, max_bytes=_MAX_BYTES).split("\n"), 1):
        if name := line.strip():
            cause, origin = f"names {brief(name)}, which is not there.", Origin(str(file), at)
            found = locate(name, [file.parent])
            yield str(found) if found else BadExample(cause, origin)


def _twin(
    folder: Path, own: Sequence[str], others: Sequence[str], *, at_top: bool = False
) -> Path | None:
    """Returns `folder` with the last of its parts that is one of `own` replaced by one of `others`.

    Links are not resolved, since `images` often leads elsewhere. `at_top` drops the later parts.
    """
    has_part = any(part.lower() in own for part in folder.parts)
    whole = folder if has_part else Path(os.path.abspath(folder))
    if top := next((each for each in (whole, *whole.parents) if each.name.lower() in own), None):
        for beside in filter(None, (child(top.parent, name) for name in others)):
            if (twin := beside if at_top else beside / whole.relative_to(top)).is_dir():
                return twin
    return None


def _text_files(folder: Path) -> Iterator[Path]:
    """Yields the files that may hold labels for the images in `folder`."""
    folders = filter(None, (_twin(folder, _IMAGES, _LABELS), folder))
    files = (file for each in folders for file in files_below(str(each)))
    return (Path(file) for file in files if _is_text(file))


def _is_label_file(file: Path) -> bool:
    """In `labels/`, an empty or a damaged file counts too."""
    is_in_place = "labels" in (part.lower() for part in file.parts[-3:-1])
    return (is_in_place and file.name.lower() != "classes.txt") or bool(SIGN.search(start_of(file)))


def _is_list(path: Path) -> bool:
    first = start_of(path).strip().splitlines()[:1] if _is_text(path.name) else []
    return any(os.path.splitext(os.fsdecode(k.strip()))[1].lower() in SUFFIXES for k in first)


def _is_text(name: str) -> bool:
    return name.lower().endswith(".txt")


def _stem(name: str) -> str:
    return plain(os.path.splitext(name)[0])
