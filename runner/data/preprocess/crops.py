"""Steps that keep a part of each image, or hide one."""

from __future__ import annotations

import fractions
from collections.abc import Callable
from typing import ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import Count, Fraction, Index, Many, Positive
from runner.data.preprocess.base import STEPS, Stage, Step, as_floats, height_and_width
from runner.data.preprocess.colour import one_for_each_channel
from runner.data.preprocess.geometry import Sized, TakesSize, rounded
from runner.data.preprocess.resized_crops import Share, random_extents, random_starts
from runner.lazy import Tensor, np, tf, v1

_LONGEST_SIDE = 65_535
"""That of a JPEG file, in pixels."""


@STEPS.register("central_crop")
class CentralCrop(Step):
    """Keeps a share of each side, cutting the same number of pixels from both ends."""

    takes_uint8: ClassVar[bool] = True

    fraction: Share = setting(0.875, "The share to keep.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        return self._cut(images, stage, self._margin)

    def exported(self, images: Tensor, stage: Stage) -> Tensor:
        return as_floats(self._cut(images, stage, self._margin_in_integers))

    def _cut(self, images: Tensor, stage: Stage, margin: Callable[[Tensor], Tensor]) -> Tensor:
        height, width = height_and_width(images)
        top, left = margin(height), margin(width)
        return stage.crop(images, top, left, height - 2 * top, width - 2 * left)

    def _margin(self, side: Tensor) -> Tensor:
        length = tf.cast(side, tf.float64)  # In single precision, some sides come out a pixel off.
        return tf.cast((length - length * self.fraction) / 2, tf.int32)

    def _margin_in_integers(self, side: Tensor) -> Tensor:
        """TFLite has no double precision, so this lists the sides at which that rounds apart."""
        share = fractions.Fraction((1 - self.fraction) / 2).limit_denominator(_LONGEST_SIDE // 2)
        sides = np.arange(_LONGEST_SIDE + 1)
        errors = ((sides - sides * self.fraction) / 2).astype(int)
        errors -= sides * share.numerator // share.denominator
        listed = np.r_[0, np.flatnonzero(errors)].astype(np.int32)
        error = tf.reduce_sum(tf.cast(tf.equal(listed, side), tf.int32) * errors[listed])
        return side * share.numerator // share.denominator + error


@STEPS.register("crop_or_pad")
class CropOrPad(Sized):
    """Crops each side centrally, or pads it with zeros. An odd pixel is at the bottom or right."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size = self.size(stage)
        top, left = (
            tf.maximum(old - new, 0) // 2 - tf.maximum(new - old, 0) // 2
            for old, new in zip(height_and_width(images), size, strict=True)
        )
        stage.move(images, top, left, *size)
        return tf.image.resize_with_crop_or_pad(images, *size)


class Crop(TakesSize):
    """Keeps a window of one size. Subclasses write `cut`."""

    def cut(self, images: Tensor, stage: Stage, spare: tuple[Tensor, Tensor]) -> Tensor:
        """Returns the crops. `spare` is the images' height and width less those of the crop."""
        raise NotImplementedError

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        (height, width), size = height_and_width(images), self.size(stage)
        images = stage.require(
            (height >= size[0]) & (width >= size[1]),
            images,
            f"an image is too small for a crop of {size[0]} x {size[1]} pixels. "
            "Crop less, or put resize_short or crop_or_pad first.",
            self.origin(),
        )
        windows = self.cut(images, stage, (height - size[0], width - size[1]))
        return stage.shaped(windows, [None, *size, images.shape[3]])


@STEPS.register("center_crop")
class CenterCrop(Crop):
    """Keeps the middle. As in torchvision, an offset that ends in a half is rounded to even."""

    def cut(self, images: Tensor, stage: Stage, spare: tuple[Tensor, Tensor]) -> Tensor:
        top, left = (rounded(tf.cast(pixels, tf.float32) / 2) for pixels in spare)
        stage.move(images, top, left, *self.size(stage))
        return tf.slice(images, [0, top, left, 0], [-1, *self.size(stage), -1])


@STEPS.register("random_crop")
class RandomCrop(Crop):
    """Keeps a window, with every place equally likely."""

    padding: Index = setting(0, "Pixels to add on every side first.")
    padding_mode: Literal["constant", "reflect", "symmetric"] = setting(
        "constant", "Zeros, or a mirror image without or with the outermost pixel."
    )

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if self.padding:
            border, grown = (
                (self.padding,) * 2,
                (side + 2 * self.padding for side in height_and_width(images)),
            )
            stage.move(images, -self.padding, -self.padding, *grown)
            if self.padding_mode != "constant":
                images = stage.require(
                    tf.minimum(*height_and_width(images)) > self.padding,
                    images,
                    f"an image is too small to mirror {self.padding} pixels of it. Pad less.",
                    self.origin("padding"),
                )
            images = tf.pad(images, [(0, 0), border, border, (0, 0)], self.padding_mode)
        return super().apply(images, stage)

    def cut(self, images: Tensor, stage: Stage, spare: tuple[Tensor, Tensor]) -> Tensor:
        # A small image must fail in `require`, and not by a division by zero beside it.
        top, left = (stage.draws.below(tf.maximum(pixels, 0) + 1) for pixels in spare)
        size = self.size(stage)
        stage.move(images, top, left, *size)
        for axis, starts, length in zip((1, 2), (top, left), size, strict=True):
            images = tf.gather(images, starts[:, None] + tf.range(length), axis=axis, batch_dims=1)
        return images


@STEPS.register("cutout")
class Cutout(Step):
    """Hides a square around a random pixel. It may overhang the edge. DeVries and Taylor 2017."""

    size: Count = setting(16, "The square's side, in pixels.")
    value: float = setting(0, "What fills it. After normalize_channels, 0 is the mean colour.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        rows, columns = (self._span(side, stage) for side in height_and_width(images))
        is_hidden = rows[:, :, None, None] & columns[:, None, :, None]
        return tf.ensure_shape(tf.where(is_hidden, float(self.value), images), images.shape)

    def _span(self, side: Tensor, stage: Stage) -> Tensor:
        """Returns bool [N, side]: the square's extent along one side."""
        offsets = tf.range(side) - stage.draws.below(side)[:, None] + self.size // 2
        return (offsets >= 0) & (offsets < self.size)


@STEPS.register("random_erasing")
class RandomErasing(Step):
    """Overwrites a random rectangle in some of the images. Zhong et al. 2020."""

    p: Fraction = setting(0.5, "The share of the images.")
    scale: tuple[Fraction, Fraction] = setting(
        (0.02, 0.33), "The least and greatest share of the image."
    )
    ratio: tuple[Positive, Positive] = setting(
        (0.3, 3.3), "The least and greatest height over width."
    )
    value: Literal["random"] | Many[float] = setting(
        0,
        "One value, each channel's, or `random` for standard normal noise. 0 is black before "
        "normalising, and the mean colour after it.",
    )

    def check_together(self) -> None:
        self.check_ranges("scale", "ratio")
        if not self.value:
            raise ValueError("'value' needs a number, one for each channel, or 'random'.")

    @property
    def fills_with_a_colour(self) -> bool:
        """Whether all that it writes is in 0..1."""
        return isinstance(self.value, tuple) and all(0 <= each <= 1 for each in self.value)

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size, draws = tf.stack(height_and_width(images)), stage.draws
        ratio = 1 / self.ratio[1], 1 / self.ratio[0]
        extents, is_found = random_extents(size, size - 1, self.scale, ratio, draws)
        extents = tf.where((is_found & (draws.uniform() < self.p))[:, None], extents, 0)
        starts = random_starts(size - extents, draws)
        seeds = draws.seeds()

        def erased() -> Tensor:
            is_inside = _windows_as_mask(images, starts, extents)
            if self.value == "random":
                return v1.where(is_inside, _noise(images, starts, extents, seeds), images)
            row = one_for_each_channel(self.value, images, self.origin("value"))
            return v1.where(is_inside, tf.broadcast_to(row, tf.shape(images)), images)

        result = tf.cond(tf.reduce_any(extents > 0), erased, lambda: images)
        return tf.ensure_shape(result, images.shape)


def _windows_as_mask(images: Tensor, starts: Tensor, extents: Tensor) -> Tensor:
    """Returns bool in the shape of `images`, true in a window of each. The rest are [N, 2]."""
    height, width = height_and_width(images)
    (top, left), (bottom, right) = (tf.split(x, 2, axis=1) for x in (starts, starts + extents))
    # TensorFlow broadcasts a whole row much faster than the channels of one pixel.
    ys, xs = tf.range(height), tf.range(width * images.shape[3]) // images.shape[3]
    rows, columns = (ys >= top) & (ys < bottom), (xs >= left) & (xs < right)
    return tf.reshape(rows[:, :, None] & columns[:, None], tf.shape(images))


def _noise(images: Tensor, starts: Tensor, extents: Tensor, seeds: Tensor) -> Tensor:
    """Returns zeros in the shape of `images`, with standard normal noise in a window of each."""
    shape = tf.shape(images)[1:]

    @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
    def patch(example: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        start, extent, seed = example
        start, extent = tf.pad(start, [(0, 1)]), tf.concat([extent, shape[2:]], axis=0)
        noise = tf.random.stateless_normal(extent, seed, alg="philox")
        return tf.pad(noise, tf.stack([start, shape - start - extent], axis=1))

    return tf.map_fn(patch, (starts, extents, seeds), fn_output_signature=tf.float32)
