"""Image files whose masks are painted from the outlines of their annotated objects.

A pixel belongs to a polygon if its centre lies inside. A crowd has its class, and labelme's
`__ignore__` is ignored. An object with only a box in COCO's or YOLO's files is refused.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from runner.data import masks
from runner.data.classes import plain
from runner.data.fields import MASK, Field, Mask, NamedArrays
from runner.data.sources.annotations.annotated import AnnotatedImages, Annotation
from runner.data.sources.annotations.outlines import Polygons, Runs
from runner.data.sources.base import BadExample, Request, padded_sets
from runner.data.sources.images import header_of
from runner.data.sources.segmentation.legend import BACKGROUND
from runner.errors import UserError
from runner.lazy import Array, np

_BACKGROUNDS, _IGNORE = (BACKGROUND, "_background_", "__background__"), "__ignore__"


def open_annotated(
    annotations: Iterable[Annotation | BadExample],
    request: Request,
    exif: bool | None,
    names: Iterable[str] = (),
) -> AnnotatedImages:
    """Returns the images with their boxes, or with masks if the `request` is for those."""
    if MASK not in request.fields:
        return AnnotatedImages(annotations, request, exif, names)
    annotations = list(annotations)
    objects = [k for each in annotations if isinstance(each, Annotation) for k in each.objects]
    if objects and all(each.outline is None for each in objects):
        raise UserError(
            "this and all other objects are boxes, and a mask needs outlines. To learn the boxes, "
            "use detector.yaml and boxes.yaml.",
            objects[0].origin,
        )
    return OutlinedImages(annotations, request, exif, names)


class OutlinedImages(AnnotatedImages):
    """Its class 0 is the background. Where objects overlap, the later one shows."""

    _shapes = "outlines"

    def _classes(self, names: Iterable[str]) -> tuple[str, ...]:
        others = (k for k in dict.fromkeys(names) if k.lower() not in (*_BACKGROUNDS, _IGNORE))
        return BACKGROUND, *others

    def _check(self, annotation: Annotation) -> None:
        for each in annotation.objects:
            if each.outline is None:
                raise BadExample("has no outline, which a mask needs.", each.origin)
        _check_runs(annotation, annotation.size)

    def _keep(self, valid: Sequence[Annotation], labels: Mapping[str, int]) -> dict[str, Field]:
        self._annotations = valid
        known = {**labels, _IGNORE: masks.IGNORED}
        self._labels = [[known.get(plain(k.name), 0) for k in each.objects] for each in valid]
        self.label_sets = padded_sets([{0, *each} - {masks.IGNORED} for each in self._labels])
        return {MASK: Mask()}

    def _targets(self, index: int) -> NamedArrays:
        return {MASK: np.array([masks.encode(self._painted(index))], object)}

    def count_labels(self) -> int:
        return int(self.label_sets.max()) + 1

    def first_with(self, label: int) -> int | None:
        return next(map(int, np.flatnonzero((self.label_sets == label).any(axis=1))), None)

    def _painted(self, index: int) -> Array:
        annotation, header = self._annotations[index], header_of(self.name_of(index))
        size = header._replace(orientation=self.orientation_of(index, header)).upright_size
        _check_runs(annotation, size)
        labels, factors = np.zeros(size, np.int32), np.divide(size, annotation.size)
        for each, label in zip(annotation.objects, self._labels[index], strict=True):
            if isinstance(each.outline, Polygons):
                each.outline.scaled(*factors).paint(labels, label)
            elif each.outline:
                each.outline.paint(labels, label)
        return labels


def _check_runs(annotation: Annotation, size: tuple[float, float]) -> None:
    """Refuses run lengths that are of another `size` than their image, as they cannot be scaled."""
    for each in annotation.objects:
        if isinstance(each.outline, Runs) and each.outline.size != size:
            own, image = (f"{width:g} x {height:g}" for height, width in (each.outline.size, size))
            raise BadExample(
                f"is a mask of {own} pixels, and its image {annotation.image} is {image}.",
                each.origin,
            )
