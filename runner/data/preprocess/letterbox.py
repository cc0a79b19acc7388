"""Steps that scale whole images onto a grey canvas of the input's size."""

from __future__ import annotations

import math
from typing import ClassVar

from runner.config.settings import setting
from runner.config.types import Positive
from runner.data.preprocess.base import STEPS, ImageShape, Stage, Step, height_and_width
from runner.data.preprocess.geometry import Sized, resampled, resampled_by_pillow
from runner.data.preprocess.resampling import resampled_portably
from runner.lazy import Array, Tensor, np, tf

_GREY = 114 / 255
"""The canvas, which is about as bright as the mean photograph."""


class OnCanvas(Sized):
    """A step whose result shows the image, or a part of it, with grey around that."""

    takes_uint8: ClassVar[bool] = False
    resizes: ClassVar[bool] = True

    @property
    def needs_unit_range(self) -> bool:
        return True

    @property
    def anticipates(self) -> bool:
        return True

    def for_input(self, target: ImageShape) -> Step:
        return self.changed(height=self.height or target.height, width=self.width or target.width)

    @property
    def _canvas(self) -> tuple[int, int]:
        assert self.height and self.width, "`for_input` sets them."
        return self.height, self.width


@STEPS.register("letterbox")
class Letterbox(OnCanvas):
    """Scales each image to fit the size, in its own proportions, and pads it with grey.

    It is resized as Pillow's bilinear filter does it, and lies in the middle.
    """

    def anticipate(self, pixels: Array) -> Array:
        return resampled_by_pillow(pixels, _fitted(pixels.shape[:2], self._canvas), "bilinear")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size = _fitted(height_and_width(images), self._canvas)
        return self._padded(resampled(images, size, "bilinear"), size, stage)

    def exported(self, images: Tensor, stage: Stage) -> Tensor:
        size = _fitted(height_and_width(images), self._canvas)
        return self._padded(resampled_portably(images, size, "bilinear"), size, stage)

    def _padded(self, images: Tensor, size: tuple[Tensor, Tensor], stage: Stage) -> Tensor:
        down, across = (whole - side for whole, side in zip(self._canvas, size, strict=True))
        top, left = down // 2, across // 2
        stage.move(images, -top, -left, *self._canvas)
        margins = [(0, 0), (top, down - top), (left, across - left), (0, 0)]
        padded = tf.pad(images, margins, constant_values=_GREY)
        return stage.shaped(padded, [None, *self._canvas, images.shape[3]])


@STEPS.register("random_zoom")
class RandomZoom(OnCanvas):
    """Is `letterbox` at a random scale and place. What overhangs is cut off. Ghiasi et al. 2021."""

    scale: tuple[Positive, Positive] = setting(
        (0.67, 1.5), "The least and greatest factor on the size at which the image just fits."
    )
    ratio: tuple[Positive, Positive] = setting(
        (1, 1), "The least and greatest factor on its width over height."
    )
    stretch: bool = setting(False, "Fit both sides, as `resize` does, and not the proportions.")

    def check_together(self) -> None:
        self.check_ranges("scale", "ratio")

    def anticipate(self, pixels: Array) -> Array:
        """Shrinks a large image to the most that a zoom can show of it."""
        height, width = (math.ceil(side * self.scale[1]) for side in self._canvas)
        size = (height, width) if self.stretch else _fitted(pixels.shape[:2], (height, width))
        is_large = math.prod(size) < math.prod(pixels.shape[:2])
        return resampled_by_pillow(pixels, size, "bilinear") if is_large else pixels

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        sides, canvas = tf.cast(height_and_width(images), tf.float32), np.array(self._canvas, "f4")
        zoom, ratio = (
            tf.exp(stage.draws.uniform(*map(math.log, each))) for each in (self.scale, self.ratio)
        )
        factors = tf.stack([zoom * ratio**-0.5, zoom * ratio**0.5], axis=1)
        factors *= canvas / sides if self.stretch else tf.reduce_min(canvas / sides)
        shifts = (canvas - sides * factors) * stage.draws.several(2)
        stage.move(images, *tf.unstack(tf.concat([-shifts / factors, canvas / factors], 1), axis=1))

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def place(example: tuple[Tensor, Tensor, Tensor]) -> Tensor:
            image, factor, shift = example
            return tf.raw_ops.ScaleAndTranslate(
                images=image[None],
                size=self._canvas,
                scale=factor,
                translation=shift,
                kernel_type="triangle",
            )[0]

        # The op fills with zeros, and takes one scale for a whole batch.
        each = tf.TensorSpec([*self._canvas, images.shape[3]])
        placed = tf.map_fn(place, (images - _GREY, factors, shifts), fn_output_signature=each)
        return tf.clip_by_value(placed + _GREY, 0, 1)


def _fitted(sides: tuple[Tensor, ...], canvas: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Returns the greatest height and width in the proportions of `sides` that fit the `canvas`.

    They are Python's integers if the `sides` are.
    """
    height, width = sides
    least, most = (min, max) if type(height) is type(width) is int else (tf.minimum, tf.maximum)
    down = (canvas[1] * height + width // 2) // width
    across = (canvas[0] * width + height // 2) // height
    return most(least(down, canvas[0]), 1), most(least(across, canvas[1]), 1)
