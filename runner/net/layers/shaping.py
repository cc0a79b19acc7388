"""Layers that rearrange, trim or reduce their input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from runner.config.audit import Extras
from runner.config.settings import setting
from runner.config.types import Before, Count, Limits, Many
from runner.lazy import Tensor, np, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.shapes import (
    Margins,
    Shape,
    ShapeError,
    axis_of,
    image,
    is_last_axis,
    margins,
    show,
)


class Reshaping(Layer):
    """A layer that leaves the values in their order, and only gives them its `shape`."""

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.reshape(x, [-1, *self.shape(tuple(x.shape[1:]))])


@LAYERS.register("flatten")
class Flatten(Reshaping):
    """Makes one vector of each example, with the channels running fastest."""

    def shape(self, x: Shape) -> Shape:
        return (math.prod(x),)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return np.tile(inputs[0], math.prod(x[:-1]))


@LAYERS.register("flatten_pixels")
class FlattenPixels(Reshaping):
    """Lists the pixels of a map row by row, as N x pixels x channels."""

    def shape(self, x: Shape) -> Shape:
        height, width, channels = image(x)
        return height * width, channels

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return inputs[0]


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

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return inputs[0] if x[-1] > 1 else None


@LAYERS.register("reduce_mean")
class ReduceMean(Layer):
    """The mean along some axes."""

    axis: Annotated[Many[int], Limits(min_length=1)] = setting(
        ..., "The axes, where 0 is the batch. Those of an image's pixels are [1, 2]."
    )
    keepdims: bool = setting(False, "Keep those axes, with size 1.")

    def shape(self, x: Shape) -> Shape:
        reduced = {axis_of(axis, x) for axis in self.axis}
        if len(reduced) < len(self.axis):
            raise ShapeError(f"names an axis of {show(x)} twice in {list(self.axis)}. Drop one.")
        if self.keepdims:
            return tuple(1 if index in reduced else size for index, size in enumerate(x))
        return tuple(size for index, size in enumerate(x) if index not in reduced)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.reduce_mean(x, self.axis, self.keepdims)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return None if any(is_last_axis(axis, x) for axis in self.axis) else inputs[0]


@LAYERS.register("slice")
class Slice(Layer):
    """A stretch of one axis, such as a transformer's class token. It counts as Python does."""

    axis: int = setting(..., "The axis, where 0 is the batch. That of tokens is 1.")
    start: int = setting(0, "The first index to keep.")
    stop: int | None = setting(None, "The first index to leave out. By default, the axis's end.")

    def shape(self, x: Shape) -> Shape:
        axis = axis_of(self.axis, x)
        if not (size := len(range(x[axis])[self.start : self.stop])):
            raise ShapeError(
                f"keeps nothing of axis {self.axis} of {show(x)}. Correct 'start' and 'stop'."
            )
        return *x[:axis], size, *x[axis + 1 :]

    def apply(self, context: Context, x: Tensor) -> Tensor:
        before = [slice(None)] * (1 + axis_of(self.axis, tuple(x.shape[1:])))
        return x[(*before, slice(self.start, self.stop))]

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return None if is_last_axis(self.axis, x) else inputs[0]


@LAYERS.register("pad")
class Pad(Layer):
    """Surrounds images with zeros, as numeric padding does before any layer."""

    extras: ClassVar[Extras] = "ignore"

    padding: Annotated[Margins, Before(margins)] = setting(
        ..., "The pixels to add: p, [h, w] or [[top, bottom], [left, right]]."
    )

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return x

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return inputs[0]


@LAYERS.register("crop")
class Crop(Layer):
    """Cuts the edges off images."""

    extras: ClassVar[Extras] = "ignore"

    cropping: Annotated[Margins, Before(margins)] = setting(
        ..., "The pixels to cut: p, [h, w] or [[top, bottom], [left, right]]."
    )

    def shape(self, x: Shape) -> Shape:
        height, width, channels = image(x)
        rows, columns = map(sum, self.cropping)
        if rows >= height or columns >= width:
            raise ShapeError(
                f"cuts {rows} rows and {columns} columns off {show(x)}, which leaves nothing. "
                "Use a smaller 'cropping', or larger images."
            )
        return height - rows, width - columns, channels

    def apply(self, context: Context, x: Tensor) -> Tensor:
        (top, bottom), (left, right) = self.cropping
        return x[:, top : x.shape[1] - bottom, left : x.shape[2] - right]

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return inputs[0]


@LAYERS.register("space_to_depth")
class SpaceToDepth(Layer):
    """Moves each square of pixels into the channels of one pixel."""

    block_size: Count = setting(..., "The side of a square.")

    def shape(self, x: Shape) -> Shape:
        (height, width, channels), side = image(x), self.block_size
        if height % side or width % side:
            raise ShapeError(
                f"cannot cut {show(x)} into squares of {side} x {side}. Pad it, or choose a "
                "'block_size' that divides both sides."
            )
        return height // side, width // side, channels * side**2

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.nn.space_to_depth(x, self.block_size) if self.block_size > 1 else x

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return np.tile(inputs[0], self.block_size**2)
