"""Fields: the named parts of an example, such as its image, its label or its boxes.

Each kind of field is one class, which knows how its values are batched, moved with the image,
mixed, relabelled and drawn. Other code calls those methods, and never asks which kind it has.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from runner.data import boxes, masks
from runner.lazy import Array, Tensor, np, tf
from runner.net.modules import INPUT
from runner.report.marks import Mark, Overlay

if TYPE_CHECKING:
    from runner.data.preprocess.framing import Framing

log = logging.getLogger(__name__)

IMAGE = INPUT
LABELS, BOXES, VALUES = "labels", "boxes", "values"
# With their spaces, no input or array of a user's has one of these names.
LABEL_SET, MASK = "label set", "pixel labels"
"""The names of the fields that tasks learn. Any other field holds `Values`."""

WINDOW = f"{IMAGE}/window"
"""A field that any batch can have: the part of each original image that is left, as [N, 4]."""

NO_CLASS, DROPPED = -1, -2
"""The label of an example that has none, and of a class that `dataset.select` leaves out."""

NamedArrays = dict[str, Array]
"""Some examples: for the name of each field, its values stacked along a new first axis."""

Relabel = Callable[[Array], Array]
"""Maps labels as the files number them to labels as the run numbers them."""


@dataclass(frozen=True)
class Field:
    """One part of every example of a source. `shape` and `dtype` are those of one example's."""

    meaning: ClassVar[str]
    """What messages call it."""
    has_classes: ClassVar[bool] = False
    is_class_of_example: ClassVar[bool] = False
    """Whether leaving a class out means leaving out the examples that have it."""
    survives_cropping: ClassVar[bool] = True
    """Whether it stays as true when the image's edges are cut off."""
    is_resampled: ClassVar[bool] = False
    """Whether `follow` loses some of its detail, so that scoring needs it as it is stored."""

    shape: tuple[Any, ...] = ()
    dtype: str = "float32"

    def batch(self, values: Array) -> Array:
        """Returns some examples' `values` as [N, *shape], padded if need be."""
        return values

    def blank(self, count: int) -> Array:
        """Returns what `batch` would for so many examples that are skipped."""
        return np.zeros((count, *self.shape), self.dtype)

    def follow(self, values: Tensor, framing: Framing, size: tuple[int, int]) -> Tensor:
        """Returns a batch's `values` once its images have been cropped, mirrored or warped.

        `size` is the height and width of the network's input.
        """
        return values

    def followed(self, size: tuple[int, int]) -> Field:
        """Returns a field with the shape and dtype of what `follow` gives."""
        return self

    def mix(self, own: Tensor, other: Tensor, share: Tensor) -> Tensor:
        """Blends two batches of a network's input, taking a `share` [N] from the `other`."""
        return own + tf.reshape(share, [-1, *[1] * (own.shape.rank - 1)]) * (other - own)

    def relabel(self, values: Array, relabel: Relabel, name_of: Callable[[int], str]) -> Array:
        """Returns `values` under the run's labels. `name_of` says where a row was read from."""
        return values

    def labels_in(self, value: Array) -> list[int]:
        """Returns the label of each object that one example's `value` shows."""
        return []

    def draw(self, value: Array, names: Mapping[int, str]) -> Overlay:
        """Shows one example's `value`, given the `names` of the labels."""
        return Overlay()


@dataclass(frozen=True)
class Image(Field):
    """Pixels of [height, width, channels], as uint8 or as float32 on the scale 0..1.

    Where the height and width are None, the images differ in size. They are then files, which
    are mostly uint8, but one of greater depth is read as float32.
    """

    meaning: ClassVar[str] = "an image"

    dtype: str = "uint8"

    @property
    def varies_in_size(self) -> bool:
        """Whether the images must be read one at a time."""
        return None in self.shape


@dataclass(frozen=True)
class Label(Field):
    """The class of the whole image, or NO_CLASS."""

    meaning: ClassVar[str] = "a class for each image"
    has_classes: ClassVar[bool] = True
    is_class_of_example: ClassVar[bool] = True

    dtype: str = "int64"

    def relabel(self, values: Array, relabel: Relabel, name_of: Callable[[int], str]) -> Array:
        return relabel(values)

    def labels_in(self, value: Array) -> list[int]:
        return [int(value)]

    def draw(self, value: Array, names: Mapping[int, str]) -> Overlay:
        return Overlay(f"{value}: {names.get(int(value), '(no class)')}")


@dataclass(frozen=True)
class LabelSet(Field):
    """Any number of classes of the whole image, padded with NO_CLASS to the most that one has."""

    meaning: ClassVar[str] = "several labels for each image"
    has_classes: ClassVar[bool] = True

    dtype: str = "int64"

    def relabel(self, values: Array, relabel: Relabel, name_of: Callable[[int], str]) -> Array:
        """Labels of a dropped class become padding."""
        return np.maximum(relabel(values), NO_CLASS)

    def labels_in(self, value: Array) -> list[int]:
        return value[value >= 0].tolist()

    def draw(self, value: Array, names: Mapping[int, str]) -> Overlay:
        shown = (names.get(label, str(label)) for label in self.labels_in(value))
        return Overlay(", ".join(shown) or "(no label)")


@dataclass(frozen=True)
class Boxes(Field):
    """Rows as `runner.data.boxes` lays them out. `shape` starts with the most that an image has.

    Attributes:
        only_guide_crops: Whether they are not learnt, so that a bad one deserves no warning.
    """

    meaning: ClassVar[str] = "boxes around objects"
    has_classes: ClassVar[bool] = True
    survives_cropping: ClassVar[bool] = False

    only_guide_crops: bool = False

    @classmethod
    def up_to(cls, count: int, *, only_guide_crops: bool = False) -> Boxes:
        """Returns the field of a source whose images have at most `count` boxes."""
        return cls((count, boxes.COLUMNS), only_guide_crops=only_guide_crops)

    def batch(self, values: Array) -> Array:
        return boxes.padded(values, self.shape[0])

    def follow(self, values: Tensor, framing: Framing, size: tuple[int, int]) -> Tensor:
        return framing.place(values)

    def relabel(self, values: Array, relabel: Relabel, name_of: Callable[[int], str]) -> Array:
        """Also clips the boxes to the image. Those of a dropped class become padding."""
        if not values.size:
            return values
        rows = boxes.clipped(values)
        is_real = boxes.is_real(rows)
        if not self.only_guide_crops:
            has_class = values[..., boxes.LABEL] != NO_CLASS  # Padding, too, may have the class -1.
            for row in np.flatnonzero((values.any(axis=2) & has_class & ~is_real).any(axis=1)):
                log.warning(
                    "%s: a box has no area inside the image, and is left out. Corners are shares "
                    "of the sides, from 0 to 1.",
                    name_of(int(row)),
                )
            for row in np.flatnonzero((boxes.is_real(values) & ~has_class).any(axis=1)):
                log.warning(
                    "%s: a box has the class -1, and is left out. Labels count from 0.",
                    name_of(int(row)),
                )
        labels = relabel(np.where(is_real, rows[..., boxes.LABEL], NO_CLASS))
        rows[..., boxes.LABEL] = labels
        return np.where((is_real & (labels != DROPPED))[..., None], rows, 0)

    def labels_in(self, value: Array) -> list[int]:
        return self._objects(value)[:, boxes.LABEL].astype(int).tolist()

    def draw(self, value: Array, names: Mapping[int, str]) -> Overlay:
        pairs = zip(self._objects(value)[:, :4], self.labels_in(value), strict=True)
        marks = (Mark(corners, label, names.get(label, str(label))) for corners, label in pairs)
        return Overlay(marks=tuple(marks))

    def _objects(self, rows: Array) -> Array:
        return rows[boxes.is_real(rows) & (rows[:, boxes.LABEL] >= 0)]


@dataclass(frozen=True)
class Mask(Field):
    """A label for each pixel of the image, or `masks.IGNORED`.

    A source gives the bytes that `masks.encode` makes, in an array of objects. A batch has int64
    [N, height, width], at the size of the network's input.
    """

    meaning: ClassVar[str] = "a class for each pixel"
    has_classes: ClassVar[bool] = True
    survives_cropping: ClassVar[bool] = False
    is_resampled: ClassVar[bool] = True

    dtype: str = "object"

    def blank(self, count: int) -> Array:
        return np.array([masks.encode(np.full((1, 1), masks.IGNORED))] * count, object)

    def follow(self, values: Tensor, framing: Framing, size: tuple[int, int]) -> Tensor:
        """Gives each pixel the label that its centre shows. Padding is ignored."""
        ys, xs, is_seen = framing.sources(size)
        look_up = tf.autograph.experimental.do_not_convert(lambda each: masks.labels_at(*each))
        labels = tf.map_fn(look_up, (values, ys, xs), fn_output_signature=tf.int32)
        labels = tf.ensure_shape(tf.where(is_seen, labels, masks.IGNORED), [None, *size])
        return tf.cast(labels, tf.int64)  # A GPU leaves int32 to the host.

    def followed(self, size: tuple[int, int]) -> Field:
        return Values(size, "int64")

    def relabel(self, values: Array, relabel: Relabel, name_of: Callable[[int], str]) -> Array:
        """Pixels of a dropped class are ignored."""
        return masks.relabelled(values, lambda labels: np.maximum(relabel(labels), masks.IGNORED))

    def labels_in(self, value: bytes | Array) -> list[int]:
        """Returns each label that some pixel has, once."""
        labels = masks.areas(value) if isinstance(value, bytes) else np.unique(value).tolist()
        return [label for label in labels if label != masks.IGNORED]

    def draw(self, value: bytes | Array, names: Mapping[int, str]) -> Overlay:
        return Overlay.of_regions(masks.decode(value) if isinstance(value, bytes) else value, names)


@dataclass(frozen=True)
class Values(Field):
    """Numbers of any shape with at least one axis: a measurement to learn, or a further input."""

    meaning: ClassVar[str] = "numbers for each example"


Kinds = Mapping[str, type[Field]]
"""Fields that are asked for, before a source has given them a shape: the class of each by name."""

TARGETS: Kinds = {LABELS: Label, LABEL_SET: LabelSet, BOXES: Boxes, MASK: Mask, VALUES: Values}


def as_stored(name: str) -> str:
    """Returns the name under which a task's `judge` finds a resampled field as it is stored."""
    return f"{name}/stored"


def kinds_of(*names: str) -> dict[str, type[Field]]:
    """Returns the kind of field that goes with each of the `names`."""
    return {name: TARGETS.get(name, Values) for name in names}
