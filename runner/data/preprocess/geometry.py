"""Preprocessing steps that resize or flip images, which are [N, height, width, channels]."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Count, Fraction
from runner.data.jpeg import MAX_PIXELS
from runner.data.preprocess.base import STEPS, ImageShape, Stage, Step, as_floats, height_and_width
from runner.data.preprocess.resampling import resampled_portably
from runner.lazy import Array, Tensor, np, tf, v1

Filter = Annotated[Literal["bilinear", "bicubic"], AnyCase]
Sides = Count | tuple[Count, Count]


class Sized(Step):
    """A step with a height and width, which default to those of the network's input."""

    takes_uint8: ClassVar[bool] = True

    height: Count | None = setting(None, "In pixels.")
    width: Count | None = setting(None, "In pixels.")

    def size(self, stage: Stage) -> tuple[int, int]:
        """Returns the height and width."""
        return self.height or stage.target.height, self.width or stage.target.width


class TakesSize(Sized):
    """A step whose height and width may also be given as in PyTorch."""

    sides: Sides | None = setting(None, "The height and width, or one number for both.", key="size")

    def check_together(self) -> None:
        if self.sides and (self.height or self.width):
            raise ValueError("give either 'size', or 'height' and 'width'.")

    def for_input(self, target: ImageShape) -> Step:
        if self.sides is None:
            return self
        height, width = self.sides if isinstance(self.sides, tuple) else (self.sides, self.sides)
        return self.changed(height=height, width=width, sides=None)


class Stretch(Sized):
    """TensorFlow 1's bilinear resize, which has no half-pixel centres and no antialiasing."""

    resizes: ClassVar[bool] = True

    fill: bool = setting(False, "First crop centrally to the new proportions; else stretch.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size = self.size(stage)
        if tuple(images.shape[1:3]) == size:
            return images
        return self._scale(self._cropped(images, stage) if self.fill else images, size)

    def _cropped(self, images: Tensor, stage: Stage) -> Tensor:
        """Returns the largest middle part that has the new proportions."""
        (height, width), size = height_and_width(images), self.size(stage)
        ratio = size[1] / size[0]
        new_width = tf.clip_by_value(rounded(tf.cast(height, tf.float32) * ratio), 1, width)
        new_height = tf.clip_by_value(rounded(tf.cast(new_width, tf.float32) / ratio), 1, height)
        top, left = (height - new_height) // 2, (width - new_width) // 2
        return stage.crop(images, top, left, new_height, new_width)

    def _scale(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        return resized(images, size)


@STEPS.register("resize")
class Resize(Stretch, TakesSize):
    """Resizes as TensorFlow 1 does, or with `antialias` or PyTorch's `size` as Pillow does."""

    sides: Sides | None = setting(None, "The short side, or the height and width.", key="size")
    antialias: bool | None = setting(None, "Whether to filter as Pillow does. It clips to 0..1.")
    method: Filter | None = setting(None, "Pillow's filter, by default bilinear.")
    interpolation: Filter | None = setting(None, "PyTorch's name for `method`.")

    def check_together(self) -> None:
        super().check_together()
        if self.method and self.interpolation:
            raise ValueError("'method' and 'interpolation' are one setting. Give one of them.")
        if self.sides and self.antialias is False:
            raise ValueError("'size' always antialiases. Give 'height' and 'width' in its place.")
        if self.fill and isinstance(self.sides, int):
            raise ValueError("a 'size' of one number keeps the proportions, so remove 'fill'.")
        if self._filter != "bilinear" and not self._is_pillows:
            raise ValueError(f"the method {self._filter!r} needs 'antialias: true'.")

    @property
    def _filter(self) -> str:
        return self.method or self.interpolation or "bilinear"

    @property
    def _is_pillows(self) -> bool:
        return bool(self.antialias or self.sides)

    @property
    def needs_unit_range(self) -> bool:
        return self._is_pillows

    @property
    def anticipates(self) -> bool:
        return self._is_pillows and not self.fill

    def for_input(self, target: ImageShape) -> Step:
        if isinstance(self.sides, int):
            return self.recast(ResizeShort).changed(size=self.sides, method=self._filter)
        if not self._is_pillows:
            return self
        height, width = self.sides or (self.height or target.height, self.width or target.width)
        plainly = {"sides": None, "antialias": True, "method": self._filter, "interpolation": None}
        return self.changed(height=height, width=width, **plainly)

    def anticipate(self, pixels: Array) -> Array:
        assert self.height and self.width, "`for_input` sets them."
        return resampled_by_pillow(pixels, (self.height, self.width), self._filter)

    def exported(self, images: Tensor, stage: Stage) -> Tensor:
        if not self._is_pillows:
            return super().exported(images, stage)
        images = as_floats(self._cropped(images, stage)) if self.fill else images
        return resampled_portably(images, self.size(stage), self._filter)

    def _scale(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        if not self._is_pillows:
            return resized(images, size)
        images = resampled(as_floats(images), size, self._filter)
        return tf.ensure_shape(images, [None, *size, images.shape[3]])


@STEPS.register("resize_short")
class ResizeShort(Step):
    """Scales the short side to `size` and keeps the proportions, antialiased as Pillow does it."""

    resizes: ClassVar[bool] = True

    size: Count = setting(..., "The short side, in pixels.")
    method: Filter = setting("bilinear", "The filter.")

    @property
    def needs_unit_range(self) -> bool:
        return True

    @property
    def anticipates(self) -> bool:
        return True

    def anticipate(self, pixels: Array) -> Array:
        sides = pixels.shape[:2]
        if not self._is_within_limit(*sides):
            return pixels
        return resampled_by_pillow(pixels, self._new_size(*sides), self.method)

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        height, width = height_and_width(images)
        images = stage.require(
            self._is_within_limit(height, width),
            images,
            f"with a short side of {self.size}, an image would pass the limit of {MAX_PIXELS:,} "
            "pixels. Lower 'size', or crop or remove the image.",
            self.origin(),
        )
        return resampled(images, self._new_size(height, width), self.method)

    def exported(self, images: Tensor, stage: Stage) -> Tensor:
        sides = tf.stack(height_and_width(images))  # TFLite cannot divide in int64.
        size = sides * self.size // tf.minimum(sides[0], sides[1])
        return resampled_portably(images, (size[0], size[1]), self.method)

    def _new_size(self, height: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the resized height and width, rounded down as in torchvision."""
        if isinstance(height, int) and isinstance(width, int):
            return height * self.size // min(height, width), width * self.size // min(height, width)
        old = tf.cast([height, width], tf.int64)
        new = tf.cast(old * self.size // tf.reduce_min(old), tf.int32)
        return new[0], new[1]

    def _is_within_limit(self, height: Tensor, width: Tensor) -> Tensor:
        """Tells whether the resized image would stay under `MAX_PIXELS`."""
        longest = MAX_PIXELS // self.size**2
        return (height // width < longest) & (width // height < longest)


class Flip(Step):
    """Mirrors some of the images along one axis."""

    takes_uint8: ClassVar[bool] = True
    axis: ClassVar[int]
    """Of [N, height, width, channels]."""

    p: Fraction = setting(0.5, "The share of the images.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        flips, sides = stage.draws.uniform() < self.p, height_and_width(images)
        starts, extents, side = [0, 0], list(sides), sides[self.axis - 1]
        starts[self.axis - 1] = tf.where(flips, side, 0)
        extents[self.axis - 1] = tf.where(flips, -side, side)
        stage.move(images, *starts, *extents)

        def flipped() -> Tensor:
            # TensorFlow's quick kernels reverse the middle of three axes, and pick whole images.
            inner = images.shape[3] * (sides[1] if self.axis == 1 else 1)
            lines = tf.reshape(images, [-1, side, inner])
            mirrored = tf.reshape(tf.reverse(lines, [1]), tf.shape(images))
            mirrored.set_shape(images.shape)
            return mirrored if images.shape[0] == 1 else v1.where(flips, mirrored, images)

        return tf.cond(tf.reduce_any(flips), flipped, lambda: images)


@STEPS.register("random_flip")
class RandomFlip(Flip):
    """Mirrors some of the images left to right."""

    axis: ClassVar[int] = 2


@STEPS.register("random_vertical_flip")
class RandomVerticalFlip(Flip):
    """Mirrors some of the images top to bottom."""

    axis: ClassVar[int] = 1


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resizes as TensorFlow 1 does. Returns float32 on the scale 0..1, also for uint8 `images`."""
    scaled = v1.image.resize_bilinear(images, size)
    return scaled * (1 / 255) if images.dtype == tf.uint8 else scaled


def resampled(images: Tensor, size: tuple[Tensor, Tensor], method: str) -> Tensor:
    """Resizes float32 images as Pillow does, but for its rounding to 8 bits."""
    height, width = height_and_width(images)

    def resample() -> Tensor:
        # The bicubic filter overshoots, and Pillow clips between its two passes.
        passes = [(height, size[1]), size] if method == "bicubic" else [size]
        result = images
        for sides in passes:
            result = tf.clip_by_value(tf.image.resize(result, sides, method, antialias=True), 0, 1)
        return result

    if images.shape[1:].is_fully_defined():
        return resample()
    is_done = tf.equal(height, size[0]) & tf.equal(width, size[1])  # By `Step.anticipate`.
    return tf.cond(is_done, lambda: images, resample)


def resampled_by_pillow(pixels: Array, size: tuple[int, int], method: str) -> Array:
    """Resizes one uint8 image of 1 or 3 channels, quicker than `resampled`. Leaves any other."""
    from PIL import Image

    if pixels.shape[2] not in (1, 3):
        return pixels
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling[method.upper()])))


def rounded(x: Tensor) -> Tensor:
    """Returns the nearest int32, with halves going to the even one."""
    return tf.cast(tf.round(x), tf.int32)
