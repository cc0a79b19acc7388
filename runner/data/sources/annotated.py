"""Image files whose boxes come from annotations, whatever the format of those."""

from __future__ import annotations

import itertools
import logging
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.data import boxes
from runner.data.classes import plain
from runner.data.sources.base import BadExample, Examples, Request, check_box_count
from runner.data.sources.images import ImageFiles, decode
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)


class Thing(NamedTuple):
    """An object in an image.

    Attributes:
        corners: Top, left, bottom and right, in pixels from the image's top left corner.
    """

    name: str
    corners: tuple[float, float, float, float]
    kind: int
    origin: Origin


class Scene(NamedTuple):
    """An image with its objects.

    Attributes:
        size: The height and width that the corners refer to, or zeros if that is not stated.
    """

    image: str
    size: tuple[float, float]
    things: Sequence[Thing]


class Annotated(ImageFiles):
    """The `scenes` that are sound. Its classes are `names`, or else the objects' names, sorted."""

    def __init__(
        self, scenes: Iterable[Scene | BadExample], request: Request, names: Iterable[str] = ()
    ) -> None:
        sound = [each for scene in scenes if (each := _sound(scene, request))]
        used = sorted({plain(thing.name) for scene in sound for thing in scene.things})
        self.class_names = tuple(dict.fromkeys([*map(plain, names), *used]))
        labels = {name: label for label, name in enumerate(self.class_names)}
        self._sizes = [scene.size for scene in sound]
        self._has_warned = False
        self._boxes, lost = [], []
        for scene in sound:
            rows = _rows(scene, labels)
            self._boxes.append(rows[are_real := boxes.is_real(rows)])
            lost += [thing.origin for thing in itertools.compress(scene.things, ~are_real)]
        if lost:
            log.warning(
                "%d boxes have no area inside their image, and are left out: %s.",
                *(len(lost), listing(lost, 3)),
            )
        _check_units([thing for scene in sound for thing in scene.things])
        _warn_of_twins(self.class_names, request)
        self.most_boxes = max(map(len, self._boxes), default=0)
        super().__init__([scene.image for scene in sound], [-1] * len(sound), request.channels)

    def read(self, indices: Array) -> Examples:
        (index,) = indices
        path, (height, width) = self.name_of(index), self._sizes[index]
        image = decode(Path(path), self.image_shape[2], path)
        # Some tools ignore the EXIF tag that turns a photograph, and the size they state shows it.
        if (height - width) * (image.shape[0] - image.shape[1]) < 0:
            image = decode(Path(path), self.image_shape[2], path, as_shown=False)
        if image.shape[:2] != (height, width):
            self._note_other_size(path, image.shape[:2], (height, width))
        return Examples(image[None], boxes=self._boxes[index][None])

    def first_with(self, label: int) -> int | None:
        return next(
            (i for i, rows in enumerate(self._boxes) if label in rows[:, boxes.LABEL]), None
        )

    def key_of(self, index: int) -> str:
        return plain(os.path.basename(self.name_of(index)))

    def _note_other_size(self, path: str, own: Sequence[float], stated: Sequence[float]) -> None:
        cause = (
            f"is {own[1]} x {own[0]} pixels, and its annotation says {stated[1]:g} x {stated[0]:g}"
        )
        if own == stated[::-1]:
            raise BadExample(f"{cause}, with width and height swapped.", Origin(path))
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s: %s. Boxes are scaled to fit, here and in any like it.", path, cause)


def _sound(scene: Scene | BadExample, request: Request) -> Scene | None:
    """Returns the scene with its size, or None for a bad one that is to be skipped."""
    try:
        if isinstance(scene, BadExample):
            raise scene
        check_box_count(len(scene.things), scene.image)
        if min(scene.size) > 0:
            return scene
        height, width, _ = decode(Path(scene.image), 1, scene.image).shape
        return scene._replace(size=(height, width))
    except BadExample as error:
        if not request.skip_bad:
            raise
        log.warning("skipped %s", error.summary)
        return None


def _rows(scene: Scene, labels: dict[str, int]) -> Array:
    rows = [(*thing.corners, labels[plain(thing.name)], thing.kind) for thing in scene.things]
    return boxes.clipped(np.reshape(rows, (-1, boxes.COLUMNS)) / (*scene.size, *scene.size, 1, 1))


def _check_units(things: Sequence[Thing]) -> None:
    if things and all(max(thing.corners) <= 2 for thing in things):
        raise UserError(
            "no box reaches past the second pixel, so these seem to be shares of the image. "
            "Give them in pixels.",
            things[0].origin,
        )


def _warn_of_twins(names: Sequence[str], request: Request) -> None:
    counts = Counter(name.casefold() for name in names)
    if twins := sorted((name for name in names if counts[name.casefold()] > 1), key=str.casefold):
        log.warning(
            "%s: these classes differ only in letter case: %s.",
            *(listing(request.paths, 3), listing(twins)),
        )
