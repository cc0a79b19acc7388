"""Penalties on variables, which training adds to the loss."""

from __future__ import annotations

from runner.config.registry import Imported, Registry
from runner.config.settings import Component, setting
from runner.config.types import NonNegative
from runner.lazy import Tensor, tf


class Regularizer(Component):
    """A penalty on one variable."""

    def penalty(self, weights: Tensor) -> Tensor:
        """Returns the scalar to add to the loss."""
        raise NotImplementedError


REGULARIZERS = Registry("regularizer", Regularizer)


@REGULARIZERS.register("l2")
class L2(Regularizer):
    """scale * sum(w ** 2) / 2."""

    scale: NonNegative = setting(..., "The weight of the penalty.")

    def penalty(self, weights: Tensor) -> Tensor:
        return self.scale * tf.nn.l2_loss(weights) if self.scale else tf.zeros([])


@REGULARIZERS.register("l1")
class L1(Regularizer):
    """scale * sum(|w|)."""

    scale: NonNegative = setting(..., "The weight of the penalty.")

    def penalty(self, weights: Tensor) -> Tensor:
        return self.scale * tf.reduce_sum(tf.abs(weights)) if self.scale else tf.zeros([])


@REGULARIZERS.register("l1_l2")
class L1L2(Regularizer):
    """The sum of `l1` and `l2`."""

    scale_l1: NonNegative = setting(1, "The scale of `l1`.")
    scale_l2: NonNegative = setting(1, "The scale of `l2`.")

    def penalty(self, weights: Tensor) -> Tensor:
        return L1(scale=self.scale_l1).penalty(weights) + L2(scale=self.scale_l2).penalty(weights)


@REGULARIZERS.adapter
class _Imported(Imported, Regularizer):
    """A regularizer that the user names by its Python import path."""

    def penalty(self, weights: Tensor) -> Tensor:
        return self.function(**self.keywords)(weights)
