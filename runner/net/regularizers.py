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


@REGULARIZERS.adapter
class _Imported(Imported, Regularizer):
    def penalty(self, weights: Tensor) -> Tensor:
        return self.function(**self.keywords)(weights)
