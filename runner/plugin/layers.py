"""The layer that plug-ins subclass."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import ClassVar

from runner.lazy import Tensor
from runner.net import layers
from runner.net.context import Context
from runner.net.shapes import Shape, ShapeError


class Layer(layers.Layer):
    """Subclasses write `apply`, and `shape` if they change it, with an argument for each input.

    Overriders attach to its variables by their names, and to its output as `activation`.
    """

    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    def apply_all(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        return context.response(self.apply(context, *inputs))

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        try:
            inspect.signature(self.apply).bind(None, *inputs)
        except TypeError:
            raise ShapeError(f"cannot take {len(inputs)} input{'s' * (len(inputs) > 1)}.") from None
        return tuple(self.shape(*inputs))

    def shape(self, x: Shape, *others: Shape) -> Shape:
        return x
