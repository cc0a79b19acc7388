"""Preprocessing steps that resize or flip images, which are [N, height, width, channels]."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Count
from runner.data.jpeg import MAX_PIXELS
from runner.data.preprocess.base import STEPS, ImageShape, Stage, Step, as_floats, height_and_width
from runner.lazy import Array, Tensor, np, tf, v1

Filter = Annotated[Literal["bilinear", "bicubic"], AnyCase]


class Sized(Step):
    """A step with a height and width, which default to those of the network's input."""

    takes_uint8: ClassVar[bool] = True

    height: Count | None = setting(None, "In pixels.")
    width: Count | None = setting(None, "In pixels.")

    def size(self, stage: Stage) -> tuple[int, int]:
        """Returns the height and width."""
        return self.height or stage.target.height, self.width or stage.target.width


class Stretch(Sized):
    """TensorFlow 1's bilinear resize, which has no half-pixel centres and no antialiasing."""

    resizes: ClassVar[bool] = True

    fill: bool = setting(False, "First crop centrally to the new proportions; else stretch.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size = self.size(stage)
        if tuple(images.shape[1:3]) == size:
            return images
        if self.fill:
            height, width = height_and_width(images)
            ratio = size[1] / size[0]
            new_width = tf.clip_by_value(rounded(tf.cast(height, tf.float32) * ratio), 1, width)
            new_height = tf.clip_by_value(
                rounded(tf.cast(new_width, tf.float32) / ratio), 1, height
            )
            top, left = (height - new_height) // 2, (width - new_width) // 2
            stage.move(images, top, left, new_height, new_width)
            images = images[:, top : top + new_height, left : left + new_width]
        return self._scale(images, size)

    def _scale(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        return resized(images, size)


@STEPS.register("resize")
class Resize(Stretch):
    """Resizes to a height and width, as TensorFlow 1 does or, with `antialias`, as Pillow does."""

    antialias: bool = setting(False, "Whether to filter as Pillow does. That clips to 0..1.")
    method: Filter = setting("bilinear", "The filter. Only `antialias` has a choice.")

    def check_together(self) -> None:
        if self.method != "bilinear" and not self.antialias:
            raise ValueError(f"the method {self.method!r} needs 'antialias: true'.")

    @property
    def anticipates(self) -> bool:
        return self.antialias and not self.fill

    def for_input(self, target: ImageShape) -> Step:
        if not self.anticipates:
            return self
        return self.changed(height=self.height or target.height, width=self.width or target.width)

    def anticipate(self, pixels: Array) -> Array:
        assert self.height and self.width, "`for_input` sets them."
        return _resampled_by_pillow(pixels, (self.height, self.width), self.method)

    def _scale(self, images: Tensor, size: tuple[int, int]) -> Tensor:
        if not self.antialias:
            return resized(images, size)
        images = _resampled(as_floats(images), size, self.method)
        return tf.ensure_shape(images, [None, *size, images.shape[3]])


@STEPS.register("resize_short")
class ResizeShort(Step):
    """Scales the short side to `size` and keeps the proportions, antialiased as Pillow does it."""

    resizes: ClassVar[bool] = True

    size: Count = setting(..., "The short side, in pixels.")
    method: Filter = setting("bilinear", "The filter.")

    @property
    def anticipates(self) -> bool:
        return True

    def anticipate(self, pixels: Array) -> Array:
        sides = pixels.shape[:2]
        if not self._is_within_limit(*sides):
            return pixels
        return _resampled_by_pillow(pixels, self._new_size(*sides), self.method)

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        height, width = height_and_width(images)
        images = stage.require(
            self._is_within_limit(height, width),
            images,
            f"with a short side of {self.size}, an image would pass the limit of {MAX_PIXELS:,} "
            "pixels. Lower 'size', or crop or remove the image.",
            self.origin(),
        )
        return _resampled(images, self._new_size(height, width), self.method)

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


@STEPS.register("random_flip")
class RandomFlip(Step):
    """Mirrors half of the images left to right."""

    takes_uint8: ClassVar[bool] = True

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        flips, (height, width) = stage.draws.uniform() < 0.5, height_and_width(images)
        stage.move(images, 0, tf.where(flips, width, 0), height, tf.where(flips, -width, width))

        def flipped() -> Tensor:
            # TensorFlow's quick kernels reverse the middle of three axes, and pick whole images.
            rows = tf.reshape(images, [-1, width, images.shape[3]])
            mirrored = tf.reshape(tf.reverse(rows, [1]), tf.shape(images))
            mirrored.set_shape(images.shape)
            return mirrored if images.shape[0] == 1 else v1.where(flips, mirrored, images)

        return tf.cond(tf.reduce_any(flips), flipped, lambda: images)


def resized(images: Tensor, size: tuple[int, int]) -> Tensor:
    """Resizes as TensorFlow 1 does. Returns float32 on the scale 0..1, also for uint8 `images`."""
    scaled = v1.image.resize_bilinear(images, size)
    return scaled * (1 / 255) if images.dtype == tf.uint8 else scaled


def _resampled(images: Tensor, size: tuple[Tensor, Tensor], method: str) -> Tensor:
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


def _resampled_by_pillow(pixels: Array, size: tuple[int, int], method: str) -> Array:
    """Resizes one uint8 image of 1 or 3 channels, quicker than `_resampled`. Leaves any other."""
    from PIL import Image

    if pixels.shape[2] not in (1, 3):
        return pixels
    image = Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0])
    return np.atleast_3d(np.asarray(image.resize(size[::-1], Image.Resampling[method.upper()])))


def rounded(x: Tensor) -> Tensor:
    """Returns the nearest int32, with halves going to the even one."""
    return tf.cast(tf.round(x), tf.int32)
