"""labelme: a JSON file of shapes for each image."""

from __future__ import annotations

import itertools
import logging
import math
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from runner.data import boxes
from runner.data.fields import MASK
from runner.data.sources.annotations import finder
from runner.data.sources.annotations.annotated import (
    AnnotatedObject,
    Annotation,
    BoxFormat,
    points_in,
    read_json,
    stated_size,
)
from runner.data.sources.annotations.outlined import open_annotated
from runner.data.sources.annotations.outlines import Polygons
from runner.data.sources.base import FORMATS, BadExample, Request, Source
from runner.data.sources.walking import files_below, start_of
from runner.errors import Origin, UserError, brief, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

SIGN = re.compile(rb'"shapes"\s*:\s*\[|"imageData"\s*:')
_MAX_BYTES = 1 << 28
_LOOKED_AT = 50
_NO_AREA = ("point", "points", "line", "linestrip")
_SIDES_OF_CIRCLE = 64


@FORMATS.register("labelme")
class Labelme(BoxFormat):
    """labelme's JSON files, one for each image: a folder of them, or a glob."""

    only_guesses: ClassVar[bool] = True  # So a copy that was exported as VOC or COCO wins a tie.

    def recognises(self, path: Path, head: bytes) -> bool:
        return any(map(_has_shapes, itertools.islice(_json_files(path), _LOOKED_AT)))

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        stems = {file.stem.casefold() for file in _json_files(folder)}
        return sum(image.stem.casefold() in stems for image in images)

    def open(self, request: Request) -> Source:
        reader = _Reader(for_mask=MASK in request.fields)
        files = (file for path in request.paths for file in _json_files(path))
        source = open_annotated(filter(None, map(reader.read, files)), request, self.exif)
        finder.tell_of_unused(request, source)
        if reader.without_area:
            log.warning(
                "points and lines have no area, and are left out: %s. Draw rectangles, polygons "
                "or circles.",
                listing(reader.without_area, 3),
            )
        return source


class _Reader:
    """Reads one file after another.

    Attributes:
        without_area: The places of the points and lines so far.
    """

    def __init__(self, *, for_mask: bool) -> None:
        self._images, self._for_mask = finder.ImageFinder(), for_mask
        self.without_area: list[Origin] = []

    def read(self, file: Path) -> Annotation | BadExample | None:
        """Returns a file's annotation or what is wrong with it, or None if it is another JSON."""
        origin = Origin(str(file))
        if not (_has_shapes(file) or self._images.find(file, "")):
            return None
        try:
            data = read_json(file, _MAX_BYTES)
            if not (isinstance(data, dict) and isinstance(data.get("shapes"), list)):
                return BadExample("has no list 'shapes', as labelme's files do.", origin)
            stated = str(data.get("imagePath") or "")
            image = self._images.find(file, stated) or file.parent / stated.replace("\\", "/")
            if not os.path.isfile(image):
                return BadExample(finder.NO_IMAGE, origin)
            shapes = enumerate(data["shapes"])
            found = [self._object(each, Origin(f"{file}, shapes[{at}]")) for at, each in shapes]
        except BadExample as error:
            return error
        except UserError as error:
            return BadExample(error.message, error.origin or origin)
        size = stated_size(data.get("imageHeight"), data.get("imageWidth"))
        objects = list(filter(None, found))
        return Annotation(str(image), size, objects, origin, finder.is_guess(file, image))

    def _object(self, shape: Any, origin: Origin) -> AnnotatedObject | None:
        label = shape.get("label") if isinstance(shape, dict) else None
        if label is None or not (name := str(label).strip()):
            raise BadExample("has no label.", origin)
        kind, given = shape.get("shape_type") or "polygon", shape.get("points")
        if kind in _NO_AREA:
            self.without_area.append(origin)
            return None
        are_pairs = isinstance(given, list) and all(
            isinstance(each, list) and len(each) == 2 for each in given
        )
        if (points := points_in(list(itertools.chain(*given)) if are_pairs else None)) is None:
            raise BadExample(f"has the points {brief(given)}, and not pairs of numbers.", origin)
        if kind == "mask" and not self._for_mask:  # Its points are the corners of its bitmap.
            kind = "rectangle"
        outline = Polygons([_polygon(kind, points, origin)])
        return AnnotatedObject(name, outline.corners, boxes.PLAIN, origin, outline=outline)


def _polygon(kind: Any, points: Array, origin: Origin) -> Array:
    """Returns the corners [N, 2] of a shape, given the `points` that labelme stores for it."""
    if kind == "rectangle" and len(points) in (2, 4):
        (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    if kind == "circle" and len(points) == 2:  # Its centre, and a point on it.
        angles = np.linspace(0, 2 * math.pi, _SIDES_OF_CIRCLE, endpoint=False)
        return points[0] + math.dist(*points) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    if kind == "polygon" and len(points) > 2:
        return points
    raise BadExample(
        f"is a {brief(kind)} of {len(points)} points. runner reads a rectangle or a circle of 2, "
        "and a polygon of 3 or more.",
        origin,
    )


def _json_files(path: Path) -> Iterator[Path]:
    files = files_below(str(path)) if path.is_dir() else [str(path)]
    return (Path(file) for file in files if file.lower().endswith(".json"))


def _has_shapes(file: Path) -> bool:
    return bool(SIGN.search(start_of(file)))
