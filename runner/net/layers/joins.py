"""Layers that join several inputs."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import ClassVar

from runner.config.audit import Extras
from runner.config.settings import setting
from runner.lazy import Array, Tensor, np, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.shapes import Shape, ShapeError, axis_of, is_last_axis, show


def _misfit(verb: str, inputs: Sequence[Shape], rule: str) -> ShapeError:
    return ShapeError(f"cannot {verb} {' and '.join(map(show, inputs))}: {rule}.")


@LAYERS.register("concat")
class Concat(Layer):
    """Stacks its inputs along one axis, in mayo's order, which may not be the written one."""

    axis: int = setting(..., "The axis, where 0 is the batch. Channels are 3, or -1.")

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        axis = axis_of(self.axis, inputs[0])
        if len({(len(x), x[:axis], x[axis + 1 :]) for x in inputs}) > 1:
            raise _misfit("stack", inputs, f"they may differ in axis {self.axis} only")
        return *inputs[0][:axis], sum(x[axis] for x in inputs), *inputs[0][axis + 1 :]

    def apply_all(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        return tf.concat(inputs, self.axis)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return np.concatenate(inputs) if is_last_axis(self.axis, x) else flow.tie(*inputs)


@LAYERS.register("add")
class Add(Layer):
    """The sum of any number of inputs of one shape."""

    extras: ClassVar[Extras] = "ignore"

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        if len(set(inputs)) > 1:
            raise _misfit("add", inputs, "make their strides and channels agree")
        return inputs[0]

    def apply_all(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        return functools.reduce(tf.add, inputs)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return flow.tie(*inputs)

    def channels_on(self, inputs: Sequence[Array | None]) -> Array | None:
        gated = [each for each in inputs if each is not None]
        return functools.reduce(np.maximum, gated) if len(gated) == len(inputs) else None


@LAYERS.register("mul")
class Mul(Layer):
    """The product of two inputs. An axis of size 1 is repeated to fit the other."""

    extras: ClassVar[Extras] = "ignore"

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        if len(inputs) != 2 or len(inputs[0]) != len(inputs[1]):
            raise _misfit("multiply", inputs, "it takes two inputs with the same number of axes")
        if any(a != b and 1 not in (a, b) for a, b in zip(*inputs, strict=True)):
            raise _misfit("multiply", inputs, "each axis must agree, or be 1 in one of them")
        return tuple(map(max, *inputs))

    def apply_all(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        return inputs[0] * inputs[1]

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        narrow, wide = sorted(inputs, key=len)
        return flow.tie(narrow, wide) if len(narrow) == len(wide) else wide

    def channels_on(self, inputs: Sequence[Array | None]) -> Array | None:
        gated = [each for each in inputs if each is not None]
        return functools.reduce(np.minimum, gated) if gated else None
