"""Preprocessing steps that resize or flip images, which are [N, height, width, channels]."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Count
from runner.data.jpeg import MAX_PIXELS
from runner.data.preprocess.base import STEPS, Stage, Step, height_and_width
from runner.lazy import Array, Tensor, np, tf, v1


class Sized(Step):
    """A step with a height and width, which default to those of the network's input."""

    takes_uint8: ClassVar[bool] = True

    height: Count | None = setting(None, "In pixels.")
    width: Count | None = setting(None, "In pixels.")

    def size(self, stage: Stage) -> tuple[int, int]:
        """Returns the height and width."""
        return self.height or stage.target.height, self.width or stage.target.width


@STEPS.register("resize")
class Resize(Sized):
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
        return resized(images, size)


@STEPS.register("resize_short")
class ResizeShort(Step):
    """Scales the short side to `size` and keeps the proportions, antialiased as Pillow does it."""

    anticipates: ClassVar[bool] = True
    resizes: ClassVar[bool] = True

    size: Count = setting(..., "The short side, in pixels.")
    method: Annotated[Literal["bilinear", "bicubic"], AnyCase] = setting("bilinear", "The filter.")

    def anticipate(self, pixels: Array) -> Array:
        """Resizes one decoded image with Pillow, which is quicker than doing so in `apply`."""
        from PIL import Image

        height, width, channels = pixels.shape
        if channels not in (1, 3) or not self._is_within_limit(height, width):
            return pixels
        size = [side * self.size // min(height, width) for side in (width, height)]
        image = Image.fromarray(pixels if channels == 3 else pixels[..., 0])
        image = image.resize((size[0], size[1]), Image.Resampling[self.method.upper()])
        return np.atleast_3d(np.asarray(image))

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        height, width = height_and_width(images)
        images = stage.require(
            self._is_within_limit(height, width),
            images,
            f"with a short side of {self.size}, an image would pass the limit of {MAX_PIXELS:,} "
            "pixels. Lower 'size', or crop or remove the image.",
            self.origin(),
        )
        if images.shape[1:].is_fully_defined():
            return self._scale(images)
        is_done = tf.equal(tf.minimum(height, width), self.size)
        return tf.cond(is_done, lambda: images, lambda: self._scale(images))

    def _is_within_limit(self, height: Tensor, width: Tensor) -> Tensor:
        """Tells whether the resized image would stay under `MAX_PIXELS`."""
        longest = MAX_PIXELS // self.size**2
        return (height // width < longest) & (width // height < longest)

    def _scale(self, images: Tensor) -> Tensor:
        height, width = height_and_width(images)
        old = tf.cast([height, width], tf.int64)
        new = tf.cast(old * self.size // tf.reduce_min(old), tf.int32)  # Down, as in torchvision.
        if self.method == "bicubic":  # It overshoots, and Pillow clips between its two passes.
            images = self._resample(images, tf.stack([height, new[1]]))
        return self._resample(images, new)

    def _resample(self, images: Tensor, size: Tensor) -> Tensor:
        return tf.clip_by_value(tf.image.resize(images, size, self.method, antialias=True), 0, 1)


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


def rounded(x: Tensor) -> Tensor:
    """Returns the nearest int32, with halves going to the even one."""
    return tf.cast(tf.round(x), tf.int32)
