"""Pooling layers."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Before, Count
from runner.lazy import Tensor, tf
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.shapes import Pair, Shape, image, slide, twice


def _window(value: Any) -> Any:
    return twice(None if isinstance(value, str) and value.lower() == "global" else value)


class Pool(Layer):
    """The base of pooling layers: a window with a size and a stride."""

    passes_channels: ClassVar[bool] = True

    kernel_size: Annotated[tuple[Count | None, Count | None], Before(_window)] = setting(
        ..., "The window, cut down to the input's size. With global or null, it is the whole."
    )
    stride: Pair | None = setting(None, "The window's step: 2 unless the window is one pixel.")

    def window(self, x: Shape) -> tuple[Shape, Shape]:
        """Returns the kernel and the stride on an input of shape `x`."""
        pairs = zip(self.kernel_size, image(x)[:2], strict=True)
        kernel = tuple(min(extent or side, side) for extent, side in pairs)
        return kernel, self.stride or ((1, 1) if kernel == (1, 1) else (2, 2))

    def shape(self, x: Shape) -> Shape:
        return *slide(x, *self.window(x), self.border), x[2]


@LAYERS.register("max_pool")
class MaxPool(Pool):
    """The largest value in each window. Zeros from numeric padding take part."""

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.nn.max_pool2d(x, *self.window(tuple(x.shape[1:])), self.border)


@LAYERS.register("average_pool")
class AveragePool(Pool):
    """The mean of each window. Zeros from numeric padding count; the border of `same` does not."""

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.nn.avg_pool2d(x, *self.window(tuple(x.shape[1:])), self.border)
