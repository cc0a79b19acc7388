"""Normalizers, which stand between a layer's linear map and its activation."""

from __future__ import annotations

from typing import ClassVar

from runner.config.audit import Extras
from runner.config.registry import Registry
from runner.config.settings import Component, setting
from runner.config.types import Fraction, NonNegative
from runner.lazy import Tensor, tf, v1
from runner.net.context import Context
from runner.net.initializers import Ones, Zeros

_LEAST_EPSILON = 1.001e-5  # cuDNN's bound, which TensorFlow applies on every device.


class Normalizer(Component):
    """Normalises a tensor whose last axis is the channels."""

    extras: ClassVar[Extras] = "refuse"
    scope: ClassVar[str]
    """Where its variables are, below a layer that names it as `normalizer_fn`."""

    def normalize(self, context: Context, x: Tensor) -> Tensor:
        """Returns a tensor of the shape of `x`."""
        raise NotImplementedError


NORMALIZERS = Registry("normalizer", Normalizer)


@NORMALIZERS.register("batch_norm")
class BatchNorm(Normalizer):
    """Batch normalisation, with the defaults of TF-Slim. Ioffe and Szegedy 2015."""

    scope: ClassVar[str] = "BatchNorm"

    decay: Fraction = setting(0.999, "The share of the moving statistics that a step keeps.")
    epsilon: NonNegative = setting(0.001, "Added to the variance; at least 1.001e-5 is used.")
    center: bool = setting(True, "Add a learnt `beta`.")
    scale: bool = setting(False, "Multiply by a learnt `gamma`.")
    trainable: bool = setting(True, "Whether `beta` and `gamma` learn.")
    fused: bool | None = setting(None, "Accepted for mayo's sake; it has no effect.")

    def normalize(self, context: Context, x: Tensor) -> Tensor:
        shape = [x.shape[-1]]
        gamma, beta = tf.ones(shape), tf.zeros(shape)
        if self.scale:
            gamma = context.variable("gamma", shape, Ones(), trainable=self.trainable)
        if self.center:
            beta = context.variable("beta", shape, Zeros(), trainable=self.trainable)
        moving = {
            "moving_mean": context.variable("moving_mean", shape, Zeros(), trainable=False),
            "moving_variance": context.variable("moving_variance", shape, Ones(), trainable=False),
        }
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
