"""Layers that enlarge feature maps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Count
from runner.lazy import Tensor, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.layers.weighted import Weighted
from runner.net.shapes import Padding, Pair, Shape, ShapeError, image


@LAYERS.register("upsample")
class Upsample(Layer):
    """Resizes a map by `scale`, or to the height and width of a second input.

    Pixels are placed as by PyTorch's `interpolate`, without `align_corners`.
    """

    passes_channels: ClassVar[bool] = True

    scale: Pair | None = setting(None, "The factor on the sides: 2 without a second input.")
    method: Annotated[Literal["bilinear", "nearest"], AnyCase] = setting(
        "bilinear", "Nearest is PyTorch's nearest-exact."
    )

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        (height, width, channels), *others = map(image, inputs)
        if len(others) > (self.scale is None):
            raise ShapeError(
                f"is given {len(inputs)} inputs. Give it one and a 'scale', or two and no 'scale'."
            )
        down, across = self.scale or (2, 2)
        return *(others[0][:2] if others else (height * down, width * across)), channels

    def apply_all(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        size = self.shape_all([tuple(x.shape[1:]) for x in inputs])[:2]
        return tf.cast(tf.image.resize(inputs[0], size, self.method), inputs[0].dtype)


@LAYERS.register("transposed_convolution")
class TransposedConvolution(Weighted):
    """Spreads each pixel over a window of a larger map, as the gradient of a convolution does."""

    num_outputs: Count = setting(..., "The output channels.")
    kernel_size: Pair = setting(..., "The window: n, or [height, width].")
    stride: Pair = setting((2, 2), "The step between the windows of neighbouring pixels.")
    padding: Padding = setting("same", "With same, the sides grow by `stride`. Or else valid.")

    def check_together(self) -> None:
        if not isinstance(self.padding, str):
            raise ValueError(
                "'padding' should be same or valid. For PyTorch's padding of some pixels, use "
                "valid and then a crop layer."
            )

    def shape(self, x: Shape) -> Shape:
        axes = zip(image(x)[:2], self.kernel_size, self.stride, strict=True)
        is_valid = self.padding == "valid"
        sides = (side * step + is_valid * max(window - step, 0) for side, window, step in axes)
        return *sides, self.num_outputs

    def linear(self, context: Context, x: Tensor) -> Tensor:
        # They are stored as a convolution's are, with the output channels last.
        filters = self.weights(
            context, "weights", [*self.kernel_size, x.shape[3], self.num_outputs]
        )
        shape = [x.shape[0] or tf.shape(x)[0], *self.shape(tuple(x.shape[1:]))]
        swapped = tf.transpose(filters, [0, 1, 3, 2])
        return tf.nn.conv2d_transpose(x, swapped, shape, self.stride, self.border)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        flow.reads("weights", inputs[0])
        channels = flow.make(self.num_outputs)
        flow.resize(lambda count: {"num_outputs": count(channels)})
        return self.route_output(flow, channels)

    def cost(self, x: Shape, y: Shape) -> Cost:
        weights = math.prod(self.kernel_size) * x[2] * y[2]
        return Cost(weights * x[0] * x[1], weights + y[2], math.prod(x) + math.prod(y))
