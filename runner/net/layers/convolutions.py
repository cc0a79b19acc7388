"""Convolutions."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence

from runner.config.audit import Extras
from runner.config.language.reader import Section
from runner.config.settings import setting
from runner.config.types import Count
from runner.lazy import Tensor, np, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost
from runner.net.layers.weighted import Weighted
from runner.net.shapes import Padding, Pair, Shape, ShapeError, image, slide

log = logging.getLogger(__name__)


class Sliding(Weighted):
    """The base of convolutions: a window with a size, a stride and a dilation."""

    kernel_size: Pair = setting(..., "The window: n, or [height, width].")
    stride: Pair = setting((1, 1), "The window's step.")
    rate: Pair = setting((1, 1), "The dilation: the step between the pixels of the window.")
    padding: Padding = setting("same", "As on any layer, but same by default.")

    @property
    def dilation(self) -> tuple[int, int]:
        """The `rate` that is used."""
        return self.rate

    def check_together(self) -> None:
        if max(self.stride) > 1 and max(self.dilation) > 1:
            raise ValueError("'stride' and 'rate' cannot both be above 1.")

    @property
    def margins(self) -> Padding:
        # Prefer SAME where it is equivalent, since the op then pads without making a copy.
        like_same = tuple(((side - 1) // 2, side // 2) for side in self._extent)
        return "same" if self.stride == (1, 1) and self.padding == like_same else self.padding

    def places(self, x: Shape) -> tuple[int, int]:
        """Returns the height and width of the output."""
        return slide(x, self._extent, self.stride, self.border)

    @property
    def _extent(self) -> list[int]:
        """The height and width that the dilated window spans, in pixels."""
        return [(k - 1) * r + 1 for k, r in zip(self.kernel_size, self.dilation, strict=True)]


@LAYERS.register("convolution")
class Convolution(Sliding):
    """A 2-D convolution. With groups, each sees its own consecutive slice of the channels."""

    num_outputs: Count = setting(..., "The output channels of each group.")
    num_groups: Count = setting(1, "The number of groups, which must divide the input's channels.")
    force_biases: bool = setting(False, "Without groups: keep the bias before a normalizer.")
    use_bias: bool = setting(True, "With groups: add a bias, even before a normalizer.")

    @classmethod
    def treatment_of_extras(cls, section: Section) -> Extras:
        groups = section.get("num_groups")
        return "ignore" if isinstance(groups, int | float) and groups > 1 else cls.extras

    @property
    def dilation(self) -> tuple[int, int]:
        return self.rate if self.num_groups == 1 else (1, 1)

    @property
    def has_bias(self) -> bool:
        return self.use_bias if self.num_groups > 1 else self.force_biases or super().has_bias

    def check_together(self) -> None:
        super().check_together()
        if self.num_groups == 1 and self.gives("use_bias"):
            raise ValueError(
                "'use_bias' needs 'num_groups' above 1. Without groups, 'biases_initializer: null' "
                "removes the bias, and 'force_biases' keeps it."
            )
        if self.dilation != self.rate:
            log.warning(
                "%s: a grouped convolution has no 'rate'. It is ignored.", self.origin("rate")
            )

    def shape(self, x: Shape) -> Shape:
        if image(x)[2] % self.num_groups:
            raise ShapeError(
                f"cannot cut {x[2]} channels into {self.num_groups} groups. Set 'num_groups' to a "
                f"divisor of {x[2]}."
            )
        return *self.places(x), self.num_groups * self.num_outputs

    def linear(self, context: Context, x: Tensor) -> Tensor:
        groups, shape = self.num_groups, self.filter_shape(x)
        if groups == 1:
            return self.convolve(x, self.weights(context, "weights", shape))
        # TensorFlow's own grouped op has no gradient on a CPU without oneDNN.
        filters = tf.split(self.weights(context, "groupwise_weights", shape), groups, 3)
        return tf.concat(list(map(self.convolve, tf.split(x, groups, 3), filters)), 3)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        groups, channels = self.num_groups, flow.make(self.num_groups * self.num_outputs)
        if groups == 1:
            flow.reads("weights", inputs[0])
            flow.resize(lambda count: {"num_outputs": count(channels)})
        elif groups > x[2] // groups:  # Of many small groups, whole ones go.
            flow.bundle(inputs[0], x[2] // groups)
            flow.bundle(channels, self.num_outputs)
            flow.tie(inputs[0][:: x[2] // groups], channels[:: self.num_outputs])
            flow.resize(lambda count: {"num_groups": count(channels) // self.num_outputs})
        else:  # Groups must stay of one size, so each loses the same places.
            flow.reads("groupwise_weights", flow.tie(*np.split(inputs[0], groups)))
            flow.tie(*np.split(channels, groups))
            flow.resize(lambda count: {"num_outputs": count(channels) // groups})
        return self.route_output(flow, channels)

    def cost(self, x: Shape, y: Shape) -> Cost:
        window = math.prod(self.kernel_size) * x[2] // self.num_groups
        return Cost(window * math.prod(y), (window + 1) * y[2], math.prod(x) + math.prod(y))

    def filter_shape(self, x: Tensor) -> list[int]:
        """Returns [height, width, inputs of a group, all outputs] for the input `x`."""
        groups = self.num_groups
        return [*self.kernel_size, x.shape[3] // groups, groups * self.num_outputs]

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        """Applies the `filters` of one group."""
        border, sides = self.border, x.shape[1:3]
        if border == "SAME" and any(n < k for n, k in zip(sides, self._extent, strict=True)):
            # If oneDNN pads a map that is smaller than the window, the filters' gradient takes
            # some 50 times as long.
            axes = zip(sides, self._extent, self.stride, strict=True)
            totals = (max(0, k - 1 - (n - 1) % stride) for n, k, stride in axes)
            x = tf.pad(x, [(0, 0), *((n // 2, n - n // 2) for n in totals), (0, 0)])
            border = "VALID"
        return tf.nn.convolution(x, filters, self.stride, border, dilations=self.dilation)


class Channelwise(Sliding):
    """The base of depthwise convolutions, which filter each channel on its own."""

    def places(self, x: Shape) -> tuple[int, int]:
        if self.stride[0] != self.stride[1]:
            raise ShapeError("needs the same stride down and across, as TensorFlow's op does.")
        return super().places(x)

    def convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        """Applies `filters` of shape [height, width, channels, outputs for each channel]."""
        strides = [1, *self.stride, 1]
        return tf.nn.depthwise_conv2d(x, filters, strides, self.border, dilations=self.dilation)


@LAYERS.register("depthwise_convolution")
class DepthwiseConvolution(Channelwise):
    """A convolution of each channel on its own."""

    depth_multiplier: Count = setting(1, "The output channels for each input channel.")

    def shape(self, x: Shape) -> Shape:
        return *self.places(x), image(x)[2] * self.depth_multiplier

    def linear(self, context: Context, x: Tensor) -> Tensor:
        shape = [*self.kernel_size, x.shape[3], self.depth_multiplier]
        return self.convolve(x, self.weights(context, "depthwise_weights", shape, channel_axes=2))

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return self.route_output(flow, np.repeat(inputs[0], self.depth_multiplier))

    def cost(self, x: Shape, y: Shape) -> Cost:
        window = math.prod(self.kernel_size)
        return Cost(window * math.prod(y), window * y[2], max(math.prod(x), math.prod(y)))
