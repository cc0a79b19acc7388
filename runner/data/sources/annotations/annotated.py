"""Image files whose boxes come from annotations, whatever the format of those."""

from __future__ import annotations

import json
import logging
import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from runner.config.settings import setting
from runner.config.text import read_text
from runner.data import boxes
from runner.data.classes import plain
from runner.data.fields import (
    BOXES,
    IMAGE,
    MASK,
    NO_CLASS,
    Boxes,
    Field,
    NamedArrays,
)
from runner.data.jpeg import ORIENTATION, UPRIGHT, Header
from runner.data.sources.annotations.outlines import Outline, Polygons
from runner.data.sources.base import BadExample, Format, Request, check_box_count
from runner.data.sources.images import ImageFiles, decode, header_of, read_file
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_SLACK = 2
"""The pixels by which tools' rounding may take a box past the edge."""
_FARTHEST = 1e9


class AnnotatedObject(NamedTuple):
    """An object in an image.

    Attributes:
        corners: Top, left, bottom and right, in pixels from the image's top left corner.
        rotation: The degrees by which CVAT turns the box about its centre.
        outline: Its shape, in the same units, if that is known.
    """

    name: str
    corners: tuple[float, float, float, float]
    kind: int
    origin: Origin
    rotation: float = 0
    outline: Outline | None = None

    def scaled(self, down: float, across: float) -> AnnotatedObject:
        """Returns it stretched by those factors."""
        (top, left, bottom, right), outline = self.corners, self.outline
        return self._replace(
            corners=(top * down, left * across, bottom * down, right * across),
            outline=outline.scaled(down, across) if isinstance(outline, Polygons) else outline,
        )


class Annotation(NamedTuple):
    """An image with its objects.

    Attributes:
        size: The height and width that the corners refer to, or zeros if that is not stated.
        is_guess: Whether the image was found only under a fallback name. If so, an annotation
            that names the same image exactly takes precedence.
        in_shares: Whether the objects are in shares of the image's sides, and not in pixels.
    """

    image: str
    size: tuple[float, float]
    objects: Sequence[AnnotatedObject]
    origin: Origin
    is_guess: bool
    in_shares: bool = False


class BoxFormat(Format):
    """A format that stores objects apart from their images. They make boxes, or a mask."""

    holds: ClassVar[tuple[str, ...]] = (BOXES, MASK)

    exif: bool | None = setting(
        None, "Whether objects follow an image's EXIF rotation. By default, the stated size tells."
    )


class AnnotatedImages(ImageFiles):
    """The images and boxes of the valid `annotations`.

    Its classes are `names`, followed by any others that the objects use. `exif` is as in
    `BoxFormat`.
    """

    _shapes = "boxes"

    def __init__(
        self,
        annotations: Iterable[Annotation | BadExample],
        request: Request,
        exif: bool | None,
        names: Iterable[str] = (),
    ) -> None:
        self._exif, self._warned = exif, set[str]()
        valid = list(self._usable(annotations, request.skip_bad))
        objects = [each for annotation in valid for each in annotation.objects]
        used = sorted({plain(each.name) for each in objects})
        self.class_names = self._classes([*map(plain, names), *used])
        _check_units([k for each in valid if not each.in_shares for k in each.objects])
        _warn_of_case_clashes(self.class_names, request)
        self._sizes = [annotation.size for annotation in valid]
        super().__init__([each.image for each in valid], [NO_CLASS] * len(valid), request.channels)
        labels = {name: label for label, name in enumerate(self.class_names)}
        self.fields = {IMAGE: self.image, **self._keep(valid, labels)}

    def read(self, indices: Array) -> NamedArrays:
        (index,) = indices
        image = self._decode(self.name_of(index), self.image.shape[2], self._sizes[index])
        self._check_size(index, image.shape[:2])
        return {IMAGE: image[None], **self._targets(index)}

    def read_encoded(self, indices: Array) -> NamedArrays:
        each = list(map(self._targets, indices))
        targets = {k: np.concatenate([self.fields[k].batch(x[k]) for x in each]) for k in each[0]}
        return {IMAGE: super().read_encoded(indices)[IMAGE], **targets}

    def orientation_of(self, index: int, header: Header) -> int:
        turns = self._turns(self.name_of(index), header, self._sizes[index])
        orientation, size = header.orientation if turns else UPRIGHT, header[:2]
        self._check_size(index, size[::-1] if orientation >= 5 else size)
        return orientation

    def count_labels(self) -> int:
        return max((int(k) for rows in self._boxes for k in rows[:, boxes.LABEL]), default=-1) + 1

    def first_with(self, label: int) -> int | None:
        return next(
            (i for i, rows in enumerate(self._boxes) if label in rows[:, boxes.LABEL]), None
        )

    def key_of(self, index: int) -> str:
        return plain(os.path.basename(self.name_of(index)))

    def _classes(self, names: Iterable[str]) -> tuple[str, ...]:
        """Returns the classes, given the `names` that are listed or used."""
        return tuple(dict.fromkeys(names))

    def _check(self, annotation: Annotation) -> None:
        """Raises BadExample if an annotation cannot give what is learnt."""
        check_box_count(len(annotation.objects), annotation.image)

    def _keep(self, valid: Sequence[Annotation], labels: Mapping[str, int]) -> dict[str, Field]:
        """Stores what `_targets` needs, and returns its fields. `labels` are those of the names."""
        self.mended = _warn_of_strays(valid)
        _warn_of_rotations([each for annotation in valid for each in annotation.objects])
        self._boxes = [_rows(annotation, labels) for annotation in valid]
        return {BOXES: Boxes.up_to(max(map(len, self._boxes), default=0))}

    def _targets(self, index: int) -> NamedArrays:
        """Returns all fields but the image, for one example."""
        return {BOXES: self._boxes[index][None]}

    def _usable(
        self, annotations: Iterable[Annotation | BadExample], skip_bad: bool
    ) -> Iterator[Annotation]:
        """Yields one sized annotation per image. Bad ones raise, or are skipped if `skip_bad`."""
        annotations, owners = list(annotations), dict[str, Origin]()
        for claim in sorted(
            (s for s in annotations if isinstance(s, Annotation)), key=lambda s: s.is_guess
        ):
            owners.setdefault(os.path.normpath(claim.image), claim.origin)
        for annotation in annotations:
            try:
                if isinstance(annotation, BadExample):
                    raise annotation
                if (owner := owners[os.path.normpath(annotation.image)]) != annotation.origin:
                    raise BadExample(
                        f"leads to {annotation.image}, the image of {owner}.", annotation.origin
                    )
                sized = annotation if min(annotation.size) > 0 else self._sized(annotation)
                self._check(sized)
                yield sized
            except BadExample as error:
                if not skip_bad:
                    raise
                log.warning("skipped %s", error.summary)

    def _sized(self, annotation: Annotation) -> Annotation:
        """Gives an annotation that states no size that of its image, and its objects in pixels."""
        header = header_of(annotation.image)
        turns = self._turns(annotation.image, header, (0, 0))
        size, objects = header.upright_size if turns else header[:2], annotation.objects
        if annotation.in_shares:
            objects = [each.scaled(*size) for each in objects]
        return annotation._replace(size=size, objects=objects)

    def _decode(self, path: str, channels: int, stated: tuple[float, float]) -> Array:
        """Decodes an image, rotated as its boxes assume. `stated` is the annotation's size."""

        def turns(image: Any) -> bool:
            tag = image.getexif().get(ORIENTATION, UPRIGHT)
            tag = tag if tag in range(1, 9) else UPRIGHT  # Some cameras write 0.
            return self._turns(path, Header(image.height, image.width, tag), stated)

        return decode(read_file(path), channels, path, turns=turns)

    def _turns(self, path: str, header: Header, stated: tuple[float, float]) -> bool:
        """Tells whether an image's boxes follow its EXIF orientation.

        Some tools heed that tag, and others draw on the pixels as they are stored.
        """
        if self._exif is not None or header.orientation == UPRIGHT:
            return bool(self._exif)
        agreement = (stated[0] - stated[1]) * (header.height - header.width)
        if header.orientation >= 5 and agreement:
            return agreement < 0
        self._warn_once(
            "exif",
            f"{path}: has an EXIF rotation. Unless dataset.format sets exif to false, its "
            f"{self._shapes} are taken to follow that",
        )
        return True

    def _check_size(self, index: int, own: tuple[int, ...]) -> None:
        """Compares an image's `own` height and width, once it is upright, with its annotation's."""
        path, stated = self.name_of(index), self._sizes[index]
        if own != stated:
            found, said = (f"{width:g} x {height:g}" for height, width in (own, stated))
            cause = f"is {found} pixels, and its annotation says {said}"
            if own == stated[::-1]:
                raise BadExample(f"{cause}, with width and height swapped.", path)
            self._warn_once(
                "size", f"{path}: {cause}. {self._shapes.capitalize()} are scaled to fit"
            )

    def _warn_once(self, kind: str, text: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            log.warning("%s, here and in any like it.", text)


def number_in(value: Any) -> float:
    """Returns a number that an annotation gives, perhaps as text, or else NaN."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def stated_size(height: Any, width: Any) -> tuple[float, float]:
    """Returns the size that an annotation gives its image, or zeros if it gives none."""
    size = number_in(height), number_in(width)
    return size if math.isfinite(sum(size)) else (0, 0)


def points_in(numbers: Any) -> Array | None:
    """Returns a list of x, y, x, y and so on as [N, 2], or None if it is anything else."""
    if not isinstance(numbers, list) or not numbers or len(numbers) % 2:
        return None
    points = np.array(list(map(number_in, numbers))).reshape(-1, 2)
    return points if (abs(points) < _FARTHEST).all() else None


def read_json(path: Path, max_bytes: int, hook: Callable[[Any], Any] | None = None) -> Any:
    """Returns the content of a JSON file. `hook` is given each of its objects, to replace it."""
    try:
        return json.loads(read_text(path, max_bytes=max_bytes), object_hook=hook)
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"is no JSON ({getattr(error, 'msg', error)}). Export it again.",
            Origin(str(path), getattr(error, "lineno", None)),
        ) from None


def _rows(annotation: Annotation, labels: Mapping[str, int]) -> Array:
    """Returns an image's boxes as the rows of `runner.data.boxes`, clipped to the image."""
    found = [(*each.corners, labels[plain(each.name)], each.kind) for each in annotation.objects]
    rows = boxes.clipped(np.reshape(found, (-1, boxes.COLUMNS)) / (*annotation.size * 2, 1, 1))
    return rows[boxes.is_real(rows)]


def _warn_of_strays(annotations: Sequence[Annotation]) -> dict[str, list[Origin]]:
    """Warns of boxes that lie partly or wholly outside their image, and returns them by fate."""
    lost, cut = [], []
    for _, (height, width), objects, *_ in annotations:
        for _, (top, left, bottom, right), _, origin, *_ in objects:
            if min(bottom, height) <= max(top, 0) or min(right, width) <= max(left, 0):
                lost.append(origin)
            elif max(-top, -left, bottom - height, right - width) > _SLACK:
                cut.append(origin)
    fates = "have no area inside their image are left out", "overhang their image are clipped"
    for places, fate in zip((lost, cut), fates, strict=True):
        if places:
            log.warning("boxes that %s: %s.", fate, listing(places, 3))
    return {boxes.NO_AREA: lost, boxes.OVERHANGING: cut}


def _warn_of_rotations(objects: Sequence[AnnotatedObject]) -> None:
    """Warns of boxes that are turned. Half a turn changes nothing, and NaN is no rotation."""
    if turned := [each.origin for each in objects if each.rotation % 180 > 0]:
        log.warning(
            "the rotation of %s boxes is dropped, so they may not fit their objects: %s. Draw "
            "them upright.",
            *(f"{len(turned):,}", listing(turned, 3)),
        )


def _check_units(objects: Sequence[AnnotatedObject]) -> None:
    if objects and all(max(each.corners) <= 2 for each in objects):
        raise UserError(
            "no box reaches past the second pixel, so these seem to be shares of the image. "
            "Give them in pixels.",
            objects[0].origin,
        )


def _warn_of_case_clashes(names: Sequence[str], request: Request) -> None:
    counts = Counter(name.casefold() for name in names)
    if twins := sorted((name for name in names if counts[name.casefold()] > 1), key=str.casefold):
        log.warning(
            "%s: these classes differ only in letter case: %s.",
            *(listing(request.paths, 3), listing(twins)),
        )
