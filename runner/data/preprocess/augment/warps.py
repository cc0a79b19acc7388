"""Affine changes of images, such as rotation, which keep their size."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Before, Limits, Many, NonNegative
from runner.data.preprocess.base import STEPS, Stage, Step, height_and_width
from runner.data.preprocess.colour import one_for_each_channel
from runner.lazy import Tensor, tf


def _in_eight_bits(value: object) -> object:
    if isinstance(value, float) and not value.is_integer():
        raise ValueError("it should be a whole number on the scale 0..255")
    return value


Level = Annotated[int, Limits(ge=0, le=255), Before(_in_eight_bits)]


class Warping(Step):
    """A step that may rotate, shear or shift images."""

    warps: ClassVar[bool] = True

    interpolation: Annotated[Literal["nearest", "bilinear"], AnyCase] = setting(
        "nearest", "How pixels are sampled."
    )
    fill: Many[Level] = setting(0, "What fills the gaps, in 0..255: one value, or each channel's.")

    @property
    def needs_unit_range(self) -> bool:
        return any(self.fill)

    def warped(self, images: Tensor, matrices: Tensor) -> Tensor:
        """Returns `images` under `matrices`, which are as `Stage.warp` takes them."""
        sample = nearest if self.interpolation == "nearest" else _bilinear
        if not any(self.fill):
            return tf.ensure_shape(sample(images, matrices), images.shape)
        fill = one_for_each_channel(self.fill, images, self.origin("fill")) / 255
        return tf.ensure_shape(sample(images - fill, matrices) + fill, images.shape)


@STEPS.register("random_rotation")
class RandomRotation(Warping):
    """Turns each image anticlockwise by a random angle. Its corners are cut off."""

    degrees: NonNegative | tuple[float, float] = setting(
        ..., "The greatest angle either way, or the least and the greatest."
    )
    center: tuple[float, float] | None = setting(None, "The pivot's x and y, if not the middle.")

    def check_together(self) -> None:
        self.check_ranges("degrees")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        span = self.degrees if isinstance(self.degrees, tuple) else (-self.degrees, self.degrees)
        matrices = rotations(stage.draws.uniform(*span), self.center or middle(images))
        stage.warp(images, matrices)
        return self.warped(images, matrices)


def nearest(images: Tensor, matrices: Tensor) -> Tensor:
    """Warps `images` of any dtype by copying pixels. What comes from outside is 0."""
    height, width = height_and_width(images)
    xs, ys = (tf.cast(tf.range(side), tf.float32) + 0.5 for side in (width, height))

    def source(row: Tensor, side: Tensor) -> Tensor:
        """Returns int32 [N, height, width]: a coordinate in the images with a border of zeros."""
        by_x, by_y, shift = tf.split(row, 3, axis=1)
        exact = (by_x * xs)[:, None] + (by_y * ys + shift + 1)[:, :, None]
        return tf.cast(tf.clip_by_value(exact, 0, tf.cast(side + 1, tf.float32)), tf.int32)

    # One gather of whole pixels takes half as long as TensorFlow's projective transform.
    x, y = map(source, tf.unstack(matrices, 2, axis=1), (width, height))
    padded = tf.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)])
    pixels = tf.reshape(padded, [tf.shape(images)[0], -1, images.shape[3]])
    return tf.gather(pixels, y * (width + 2) + x, batch_dims=1)


def _bilinear(images: Tensor, matrices: Tensor) -> Tensor:
    # TensorFlow counts from the centre of the first pixel, and not from its corner.
    linear, shift = tf.split(matrices, [2, 1], axis=2)
    shift += (tf.reduce_sum(linear, axis=2, keepdims=True) - 1) / 2
    rows = tf.reshape(tf.concat([linear, shift], axis=2), [-1, 6])
    return tf.raw_ops.ImageProjectiveTransformV3(
        images=images,
        transforms=tf.pad(rows, [(0, 0), (0, 2)]),
        output_shape=tf.shape(images)[1:3],
        fill_value=0.0,
        interpolation="BILINEAR",
    )


def middle(images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the x and y of the middle of `images`, in pixels."""
    height, width = (tf.cast(side, tf.float32) for side in height_and_width(images))
    return width / 2, height / 2


def rotations(degrees: Tensor, pivot: tuple[Tensor, Tensor]) -> Tensor:
    """Returns the matrices that turn images anticlockwise about a `pivot`'s x and y."""
    radians, (x, y) = degrees * (math.pi / 180), pivot
    cos, sin = tf.cos(radians), tf.sin(radians)
    return affine(cos, -sin, x - cos * x + sin * y, sin, cos, y - sin * x - cos * y)


def affine(*entries: Tensor) -> Tensor:
    """Stacks six tensors of one shape, row by row, into matrices of [..., 2, 3]."""
    return tf.stack([tf.stack(entries[:3], axis=-1), tf.stack(entries[3:], axis=-1)], axis=-2)
