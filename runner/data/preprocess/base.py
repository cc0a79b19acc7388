"""The base class of preprocessing steps, and `Stage`, the context that they are given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import ClassVar

from runner.config.audit import Extras
from runner.config.registry import Registry
from runner.config.settings import Component, Settings, setting
from runner.config.types import Count, Many, Positive
from runner.data.fields import (
    Field,
)
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.framing import Framing
from runner.data.preprocess.stored import StoredImages
from runner.errors import Origin, UserError
from runner.lazy import Array, Tensor, tf

REFUSAL = "example refused"
"""Starts the text of a failed `Stage.require`, so that the example can be named afterwards."""


class ImageShape(Settings):
    """The shape of the network's input."""

    height: Count = setting(..., "In pixels.")
    width: Count = setting(..., "In pixels.")
    channels: Count = setting(..., "1 for grey, 3 for RGB.")


class Moment(Settings):
    """`dataset.task.moment`: the data's statistics, on the scale 0..1."""

    mean: Many[float] = setting((), "The mean of each channel.")
    std: Many[Positive] = setting((), "The standard deviation of each channel.")
    fixed: bool = setting(False, "The weights need these, so a shipped dataset's give way to them.")

    @property
    def values(self) -> dict[str, tuple[float, ...]]:
        """The `mean` and the `std`, by those names."""
        return {"mean": self.mean, "std": self.std}


class Stage:
    """The context that the preprocessing steps of one batch share.

    It tracks how the images have been cropped, padded, mirrored or warped, so that other fields,
    such as boxes, can be moved to match.

    Args:
        target: The shape that the images must end in.
        indices: Each example's index in its source.
        fields: The examples' other fields by name, each with its values as they were read.
        is_exported: Whether the ops go into a file for another runtime.
    """

    def __init__(
        self,
        target: ImageShape,
        moment: Moment,
        draws: Draws,
        indices: Tensor,
        fields: Mapping[str, tuple[Field, Tensor]] | None = None,
        *,
        is_exported: bool = False,
    ) -> None:
        self._is_exported = is_exported
        self.target, self.moment, self.draws = target, moment, draws
        self._indices, self._fields = indices, fields or {}
        self._framing = Framing.whole(self.count)

    @property
    def count(self) -> Tensor:
        """The number of images."""
        return tf.size(self._indices)

    def field(self, name: str) -> Tensor | None:
        """Returns a field's values, moved to match the current images, or None if it is absent."""
        if name not in self._fields:
            return None
        field, values = self._fields[name]
        return field.follow(values, self._framing, (self.target.height, self.target.width))

    @property
    def window(self) -> Tensor:
        """The part of each original image that the current one spans, as `Framing` gives it."""
        return self._framing.window

    def move(
        self, images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor
    ) -> None:
        """Records that a step keeps this window of `images`, so that other fields follow it.

        Each number is in pixels, for all images or for each. The window may overhang, and a
        negative height or width mirrors it.
        """
        sides = height_and_width(images)
        corners = zip((top, left, top + height, left + width), sides * 2, strict=True)
        shares = (
            tf.cast(pixels, tf.float32) / tf.cast(side, tf.float32) for pixels, side in corners
        )
        count = tf.shape(self._indices)
        part = tf.stack([tf.broadcast_to(each, count) for each in shares], axis=1)
        self._framing = self._framing.narrowed(part)

    def crop(
        self, images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor
    ) -> Tensor:
        """Returns one window, which lies within all the `images`, and records that `move`."""
        self.move(images, top, left, height, width)
        if not self._is_exported:
            return images[:, top : top + height, left : left + width]
        # TFLite copies a strided slice value by value, and a slice of a matrix row by row.
        channels, rows = images.shape[3], tf.reshape(images, [tf.shape(images)[1], -1])
        kept = tf.slice(rows, [top, left * channels], [height, width * channels])
        return tf.reshape(kept, [1, height, width, channels])

    def warp(self, images: Tensor, matrices: Tensor) -> None:
        """Records that a step rotates, shears or shifts `images`, so that other fields follow it.

        `matrices` are [N, 2, 3]. Each maps (x, y, 1) in the new image to the (x, y) that it shows
        of the old one, in pixels from the top left corner. The size stays.
        """
        height, width = (tf.cast(side, tf.float32) for side in height_and_width(images))
        in_shares = matrices * [width, height, 1] / [[width], [height]]
        self._framing = self._framing.warped(in_shares)

    def shaped(self, images: Tensor, shape: Sequence[int | None]) -> Tensor:
        """Is `tf.ensure_shape`, but adds no op to an export, since TFLite has none for it."""
        if not self._is_exported:
            return tf.ensure_shape(images, shape)
        images.set_shape(shape)
        return images

    def require(self, condition: Tensor, images: Tensor, problem: str, origin: Origin) -> Tensor:
        """Returns `images`, with a check of `condition`: now if it is static, else at run time."""
        known = tf.get_static_value(condition)
        if known is None and self._is_exported:
            # Converters drop assertions. Every runtime refuses to reshape to another size.
            shape = tf.shape(images) + (1 - tf.cast(condition, tf.int32))
            return self.shaped(tf.reshape(images, shape), images.shape)
        if known is None:
            data = [f"{REFUSAL}: {origin}: {problem}", self._indices[0]]
            with tf.control_dependencies([tf.debugging.Assert(condition, data)]):
                return tf.identity(images)
        if not known:
            raise UserError(problem, origin)
        return images


class Step(Component):
    """One change to a batch of images."""

    extras: ClassVar[Extras] = "refuse"
    takes_uint8: ClassVar[bool] = False
    """Whether `apply` also takes uint8 images, which need a quarter of the memory."""
    resizes: ClassVar[bool] = False
    """Whether it brings images to a size that does not depend on how large they were."""
    decodes_part: ClassVar[bool] = False
    """Whether its `start` decodes only what it keeps of a JPEG file."""
    warps: ClassVar[bool] = False
    """Whether it calls `Stage.warp`."""

    @property
    def normalises(self) -> bool:
        """Whether it takes values from 0..1 to a scale of the network's."""
        return False

    @property
    def needs_unit_range(self) -> bool:
        """Whether it is only right for values in 0..1, as when it clips to them."""
        return False

    @property
    def anticipates(self) -> bool:
        """Whether it has an `anticipate`."""
        return False

    def check_ranges(self, *keys: str) -> None:
        """Raises ValueError if one of these settings is a pair that starts with the greater."""
        for key in keys:
            if isinstance(pair := getattr(self, key), tuple) and pair[0] > pair[1]:
                raise ValueError(f"{key!r} starts with its least value: [{pair[1]}, {pair[0]}].")

    def for_input(self, target: ImageShape) -> Step:
        """Returns the step that does this one's work for a network whose input is `target`."""
        return self

    def for_cropped_input(self, target: ImageShape) -> Step:
        """Returns the step as it should be where evaluation crops images to `target`'s shape."""
        return self

    def start(self, stored: StoredImages, stage: Stage) -> Tensor:
        """Does the work of `apply` as the first step, which also decodes the images."""
        return self.follow(stored.pixels(), stage)

    def follow(self, images: Tensor, stage: Stage) -> Tensor:
        """Calls `apply` on what the step before gave, which may still be uint8."""
        return self.apply(images if self.takes_uint8 else as_floats(images), stage)

    def exported(self, images: Tensor, stage: Stage) -> Tensor:
        """Does the work of `apply` on one image of any size, in ops that TFLite and ONNX have.

        It returns float32. So only the first step gets uint8, and may round as `anticipate` does.
        """
        return self.apply(as_floats(images), stage)

    def anticipate(self, pixels: Array) -> Array:
        """Does this step's work early, on one decoded uint8 image in NumPy.

        It is called only on the first step. `apply` still follows, and must find nothing left to
        do.
        """
        return pixels

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        """Transforms a batch of float32 images, [N, height, width, channels].

        The channels are static. Where the source's images differ in size, the sides are dynamic.
        Randomness must come from `stage.draws`, so that it follows from each example's position.
        A step that crops, pads or mirrors must tell `stage.move`, and one that warps `stage.warp`.
        """
        raise NotImplementedError


STEPS = Registry("preprocessing step", Step)
STEPS.synonyms |= {
    "normalize": "normalize_channels",
    "random_horizontal_flip": "random_flip",
    "trivial_augment_wide": "trivial_augment",
}
STEPS.counterparts |= {"auto_augment": "rand_augment", "aug_mix": "rand_augment"}


def as_floats(images: Tensor) -> Tensor:
    """Returns float32 images on the scale 0..1, given those or uint8."""
    return tf.image.convert_image_dtype(images, tf.float32)


def height_and_width(images: Tensor | StoredImages) -> tuple[Tensor, Tensor]:
    """Returns the height and width of `images`, as Python integers where they are static."""
    if isinstance(images, StoredImages):
        return images.shown_size[0], images.shown_size[1]
    height, width = (images.shape[axis] or tf.shape(images)[axis] for axis in (1, 2))
    return height, width
