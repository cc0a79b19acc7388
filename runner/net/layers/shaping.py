"""Layers that rearrange their input."""

from __future__ import annotations

import math

from runner.config.settings import setting
from runner.config.types import Many
from runner.lazy import Tensor, tf
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.shapes import Shape, ShapeError, axis_of, show


class Reshaping(Layer):
    """A layer that leaves the values in their order, and only gives them its `shape`."""

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.reshape(x, [-1, *self.shape(tuple(x.shape[1:]))])


@LAYERS.register("flatten")
class Flatten(Reshaping):
    """Makes one vector of each example, with the channels running fastest."""

    def shape(self, x: Shape) -> Shape:
        return (math.prod(x),)


@LAYERS.register("squeeze")
class Squeeze(Reshaping):
    """Drops axes of size 1."""

    axis: Many[int] = setting((), "The axes, where 0 is the batch. By default, all of size 1.")

    def shape(self, x: Shape) -> Shape:
        ones = {index for index, size in enumerate(x) if size == 1}
        dropped = {axis_of(axis, x) for axis in self.axis} or ones
        if dropped - ones:
            raise ShapeError(
                f"cannot drop the axes {list(self.axis)} of {show(x)}, which are not all of "
                "size 1. Pool globally first, or flatten."
            )
        return tuple(size for index, size in enumerate(x) if index not in dropped)
