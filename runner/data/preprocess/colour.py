"""Preprocessing steps that change the values of pixels. Images are [N, height, width, channels]."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import ClassVar

from runner.config.settings import setting
from runner.config.types import Index, Many, Positive
from runner.data.preprocess.base import STEPS, Moment, Stage, Step, height_and_width
from runner.errors import Origin, UserError
from runner.lazy import Tensor, tf

log = logging.getLogger(__name__)


class Normalising(Step):
    """A step that centres values on 0."""

    @property
    def normalises(self) -> bool:
        return True


@STEPS.register("to_tensor")
class ToTensor(Step):
    """Does nothing, since images are on the scale 0..1 from the start. PyTorch's lists have it."""

    takes_uint8: ClassVar[bool] = True

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        return images


@STEPS.register("linear_map")
class LinearMap(Step):
    """x * scale + shift."""

    scale: float = setting(1, "The factor.")
    shift: float = setting(0, "Added afterwards.")

    @property
    def normalises(self) -> bool:
        """A smaller factor, without a shift below 0, may be what brings the data to 0..1."""
        return self.shift < 0 or self.scale >= 255

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        return images * float(self.scale) + float(self.shift)


@STEPS.register("subtract_channel_means")
class SubtractChannelMeans(Normalising):
    """Subtracts a value from each channel."""

    means: Many[float] = setting((), "One for each channel. By default, dataset.task.moment.mean.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if self.means:
            return images - _per_channel(self.means, images, stage, self.origin("means"))
        return images - _moment(stage, "mean", 0.5, images, self.origin())


@STEPS.register("normalize_channels")
class NormalizeChannels(Normalising):
    """Subtracts a mean and divides by a deviation: its own, or those of `dataset.task.moment`."""

    mean: Many[float] = setting((), "One for each channel, on the scale 0..1.")
    std: Many[Positive] = setting((), "Likewise. It goes with `mean`.")

    def check_together(self) -> None:
        if bool(self.mean) != bool(self.std):
            raise ValueError("give both 'mean' and 'std', or neither for dataset.task.moment's.")

    @property
    def is_pytorchs(self) -> bool:
        """Whether it is written as in PyTorch, where no final step follows a list."""
        return bool(self.mean) or str(self.type).lower() == "normalize"

    def agrees_with(self, other: NormalizeChannels, moment: Moment) -> bool:
        """Tells whether both use the same values, where `moment` is `dataset.task.moment`."""
        own, others = ((each if each.mean else moment) for each in (self, other))
        return all(
            _shortest(getattr(own, key)) == _shortest(getattr(others, key))
            for key in ("mean", "std")
        )

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if self.mean:
            mean = _per_channel(self.mean, images, stage, self.origin("mean"))
            return (images - mean) / _per_channel(self.std, images, stage, self.origin("std"))
        mean = _moment(stage, "mean", 0.5, images, self.origin())
        return (images - mean) / _moment(stage, "std", 1.0, images, self.origin())


@STEPS.register("subtract_image_mean")
class SubtractImageMean(Normalising):
    """Subtracts each image's own mean, over all its pixels and channels."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        return images - tf.reduce_mean(images, [1, 2, 3], keepdims=True)


@STEPS.register("standardize_image")
class StandardizeImage(Normalising):
    """Gives each image a mean of 0 and, unless it is nearly flat, a deviation of 1."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        return tf.image.per_image_standardization(images)


@STEPS.register("permute_channels")
class PermuteChannels(Step):
    """Reorders the channels."""

    order: Many[Index] = setting(
        ..., "Output channel i is input channel order[i]: [2, 1, 0] turns RGB to BGR.", min_length=1
    )

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if max(self.order) >= _channels(images, stage):
            raise UserError(
                f"'order' names channel {max(self.order)}, and the images have {images.shape[3]}. "
                "Count them from 0.",
                self.origin("order"),
            )
        order = self.order if images.shape[3] > 1 else [0] * len(self.order)
        return tf.gather(images, order, axis=3)


@STEPS.register("distort_color")
class DistortColor(Step):
    """Changes brightness, for RGB saturation and hue, and contrast at random. Clips to 0..1."""

    @property
    def needs_unit_range(self) -> bool:
        return True

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        def draw(low: float, high: float) -> Tensor:
            return stage.draws.uniform(low, high)[:, None, None, None]

        images += draw(-32 / 255, 32 / 255)
        if images.shape[3] == 3:
            hue, saturation, value = tf.split(tf.image.rgb_to_hsv(images), 3, axis=3)
            saturation = tf.clip_by_value(saturation * draw(0.5, 1.5), 0, 1)
            hue = (hue + draw(-0.2, 0.2)) % 1
            images = tf.image.hsv_to_rgb(tf.concat([hue, saturation, value], axis=3))
        means = tf.reduce_mean(images, [1, 2], keepdims=True)
        return tf.clip_by_value(means + (images - means) * draw(0.5, 1.5), 0, 1)


def _shortest(values: tuple[float, ...]) -> tuple[float, ...]:
    """Returns one value in place of several equal ones."""
    return values[:1] if len(set(values)) == 1 else values


def _channels(images: Tensor, stage: Stage) -> int:
    """Returns how many channels a per-channel setting must cover."""
    # A grey image counts as having the network's channels: per-channel values broadcast it to RGB.
    return images.shape[3] if images.shape[3] > 1 else stage.target.channels


def _moment(stage: Stage, key: str, fallback: float, images: Tensor, step: Origin) -> Tensor:
    """Returns `dataset.task.moment.<key>` for each channel, or warns and uses `fallback`.

    A network for grey images takes the mean of the values for RGB, as pretrained ones come with.
    """
    if values := getattr(stage.moment, key):
        if len(values) == 3 and _channels(images, stage) == 1:
            values = [sum(values) / 3]
        return _per_channel(values, images, stage, stage.moment.origin(key))
    log.warning("%s: dataset.task.moment.%s is not set, so %g is used.", step, key, fallback)
    return tf.constant(fallback)


def _per_channel(values: Sequence[float], images: Tensor, stage: Stage, origin: Origin) -> Tensor:
    """Returns `values` for one row of `images`, given a single one or one for each channel."""
    return one_for_each_channel(values, images, origin, _channels(images, stage))


def one_for_each_channel(
    values: Sequence[float], images: Tensor, origin: Origin, channels: int | None = None
) -> Tensor:
    """Returns `values` for one row of `images`, which by default keep their own `channels`."""
    if len(values) not in (1, channels or images.shape[3]):
        raise UserError(
            f"{len(values)} values are given for images of {images.shape[3]} channels. "
            "Give one for each.",
            origin,
        )
    # TensorFlow broadcasts a whole row ten times as fast as the three values of one pixel.
    row = tf.constant([values], tf.float32)
    return tf.tile(row, [height_and_width(images)[1], 1]) if len(values) > 1 else row
