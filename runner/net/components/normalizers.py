"""Normalizers, which stand between a layer's linear map and its activation."""

from __future__ import annotations

from functools import partial
from typing import ClassVar

from runner.config.audit import Extras
from runner.config.registry import Registry
from runner.config.settings import Component, setting
from runner.config.types import Count, Fraction, NonNegative, Positive
from runner.lazy import Tensor, tf, v1
from runner.net.channels.flow import Channels, Flow, Resize
from runner.net.components.initializers import Ones, Zeros
from runner.net.context import Context
from runner.net.shapes import Shape, ShapeError, channels_of
from runner.roles import Role

_LEAST_EPSILON = 1.001e-5  # cuDNN's bound, which TensorFlow applies on every device.


class Normalizer(Component):
    """Normalises a tensor whose last axis is the channels."""

    extras: ClassVar[Extras] = "refuse"
    scope: ClassVar[str]
    """Where its variables are, below a layer that names it as `normalizer_fn`."""
    mixes_examples: ClassVar[bool] = False
    """Whether, in training, one example's output depends on the others in its batch."""

    def normalize(self, context: Context, x: Tensor) -> Tensor:
        """Returns a tensor of the shape of `x`."""
        raise NotImplementedError

    def check_input(self, x: Shape) -> None:
        """Raises ShapeError if examples of shape `x` cannot be normalised."""
        channels_of(x)

    def constrain(self, flow: Flow, channels: Channels) -> Resize:
        """Tells `flow` which `channels` share statistics. Returns its settings for fewer."""
        flow.keep(channels)
        return lambda count: {}


NORMALIZERS = Registry("normalizer", Normalizer)


class Affine(Normalizer):
    """A normalizer that ends with a learnt scale and shift of each channel."""

    center: bool = setting(True, "Add a learnt `beta`.")
    scale: bool = setting(True, "Multiply by a learnt `gamma`.")
    trainable: bool = setting(True, "Whether `beta` and `gamma` learn.")

    def gamma_and_beta(self, context: Context, shape: Shape) -> tuple[Tensor, Tensor]:
        """Returns the scale and the shift, which are constants where they are turned off."""
        gamma, beta = tf.ones(shape), tf.zeros(shape)
        variable = partial(context.variable, trainable=self.trainable, exact=True)
        if self.scale:
            gamma = variable("gamma", shape, Ones(), Role.NORM_SCALE)
        if self.center:
            beta = variable("beta", shape, Zeros(), Role.NORM_SHIFT)
        return gamma, beta


@NORMALIZERS.register("batch_norm")
class BatchNorm(Affine):
    """Batch normalisation, with the defaults of TF-Slim. Ioffe and Szegedy 2015."""

    scope: ClassVar[str] = "BatchNorm"
    mixes_examples: ClassVar[bool] = True

    decay: Fraction = setting(0.999, "The share of the moving statistics that a step keeps.")
    epsilon: NonNegative = setting(0.001, "Added to the variance; at least 1.001e-5 is used.")
    scale: bool = setting(False, "Multiply by a learnt `gamma`.")
    fused: bool | None = setting(None, "Accepted for mayo's sake; it has no effect.")

    def normalize(self, context: Context, x: Tensor) -> Tensor:
        shape = (x.shape[-1],)
        gamma, beta = self.gamma_and_beta(context, shape)
        moving = self._moving(context, shape)
        # The fused op takes rank 4 only. It returns the unbiased variance, as mayo stores it.
        y, *statistics = v1.nn.fused_batch_norm(
            x if x.shape.rank == 4 else tf.reshape(x, [-1, 1, 1, *shape]),
            gamma,
            beta,
            *(() if context.training else moving.values()),
            epsilon=max(self.epsilon, _LEAST_EPSILON),
            is_training=context.training,
        )
        if context.training:
            for (name, old), new in zip(moving.items(), statistics, strict=True):
                context.update(name, old + (1 - self.decay) * (new - old))
        return y if x.shape.rank == 4 else tf.reshape(y, [-1, *x.shape[1:]])

    def constrain(self, flow: Flow, channels: Channels) -> Resize:
        return lambda count: {}

    def as_affine(self, context: Context, channels: int) -> tuple[Tensor, Tensor]:
        """Returns the float32 scale and shift that each channel gets in evaluation."""
        gamma, beta = self.gamma_and_beta(context, (channels,))
        mean, variance = self._moving(context, (channels,)).values()
        scale = gamma * tf.math.rsqrt(variance + max(self.epsilon, _LEAST_EPSILON))
        return scale, beta - mean * scale

    def _moving(self, context: Context, shape: Shape) -> dict[str, Tensor]:
        return {
            name: context.variable(name, shape, first, Role.STATISTIC, trainable=False, exact=True)
            for name, first in (("moving_mean", Zeros()), ("moving_variance", Ones()))
        }


class PerExample(Affine):
    """A normalizer whose statistics are each example's own. Subclasses write `standardize`."""

    epsilon: Positive = setting(1e-5, "Added to the variance.")

    def standardize(self, x: Tensor) -> Tensor:
        """Returns `x` with a mean of 0 and a variance of 1."""
        raise NotImplementedError

    def normalize(self, context: Context, x: Tensor) -> Tensor:
        gamma, beta = self.gamma_and_beta(context, (x.shape[-1],))
        return tf.cast(self.standardize(tf.cast(x, tf.float32)) * gamma + beta, x.dtype)

    def _along(self, x: Tensor, axes: list[int]) -> Tensor:
        mean, variance = tf.nn.moments(x, axes, keepdims=True)
        return (x - mean) * tf.math.rsqrt(variance + self.epsilon)


@NORMALIZERS.register("layer_norm")
class LayerNorm(PerExample):
    """Normalises the channels of each pixel or token. Ba et al. 2016."""

    scope: ClassVar[str] = "LayerNorm"

    def standardize(self, x: Tensor) -> Tensor:
        return self._along(x, [-1])


@NORMALIZERS.register("group_norm")
class GroupNorm(PerExample):
    """Normalises each group of consecutive channels over all pixels. Wu and He 2018."""

    scope: ClassVar[str] = "GroupNorm"

    groups: Count = setting(32, "The number of groups, which must divide the channels.")

    def check_input(self, x: Shape) -> None:
        if channels_of(x) % self.groups:
            raise ShapeError(
                f"cannot normalise {x[-1]} channels in {self.groups} groups. Set the normalizer's "
                f"'groups' to a divisor of {x[-1]}."
            )

    def constrain(self, flow: Flow, channels: Channels) -> Resize:
        flow.bundle(channels, size := len(channels) // self.groups)
        return lambda count: {"groups": count(channels) // size}

    def standardize(self, x: Tensor) -> Tensor:
        places = x.shape[1:-1].num_elements()
        grouped = tf.reshape(x, [-1, places, self.groups, x.shape[-1] // self.groups])
        return tf.reshape(self._along(grouped, [1, 3]), [-1, *x.shape[1:]])
