"""Layers that mix channels with a fixed Hadamard matrix in place of learnt weights."""

from __future__ import annotations

import functools
from typing import ClassVar

from runner.config.audit import Extras
from runner.config.settings import setting
from runner.config.types import Count, Index
from runner.lazy import Tensor, np, tf
from runner.net.components.initializers import TruncatedNormal
from runner.net.context import Context
from runner.net.layers.base import LAYERS
from runner.net.layers.convolutions import Channelwise
from runner.net.layers.weighted import Activated, OptionalNormalizer, project
from runner.net.shapes import Shape, ShapeError, channels_of, image
from runner.roles import Role

_MOST_BITS = 8  # So no matrix is larger than 256 x 256.


def _transform(x: Tensor) -> Tensor:
    """Multiplies the channels by Sylvester's matrix, as a Kronecker product of smaller ones."""
    channels, y = x.shape[-1], x
    for left in range(channels.bit_length() - 1, 0, -_MOST_BITS):
        matrix = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * min(left, _MOST_BITS))
        blocks = tf.reshape(y, [-1, channels // len(matrix), len(matrix)])
        # Each transpose brings the next factor's axis to the end, and the last restores the order.
        y = tf.transpose(project(blocks, tf.constant(matrix, x.dtype)), [0, 2, 1])
    return tf.reshape(y, [-1, *x.shape[1:]])


class Mixing(Activated):
    """The base of both Hadamard layers. The number of channels must be a power of two."""

    block: Index | None = setting(None, "Accepted for mayo's sake; it has no effect.")

    def shape(self, x: Shape) -> Shape:
        if channels_of(x).bit_count() != 1:
            raise ShapeError(f"cannot mix {x[-1]} channels. Make their number a power of two.")
        return x


@LAYERS.register("hadamard")
class Hadamard(Mixing):
    """Multiplies the channels by the unnormalised Hadamard matrix of 1 and -1."""

    extras: ClassVar[Extras] = "ignore"

    variable_scales: bool = setting(False, "First multiply each channel by a learnt scale.")

    def before_bias(self, context: Context, x: Tensor) -> tuple[Tensor, None]:
        if self.variable_scales:
            channels = x.shape[-1]
            first = TruncatedNormal(mean=channels**-0.5, stddev=0.001)
            # mayo's checkpoints have it under the module, which therefore has room for only one.
            scales = context.parent().variable(
                "channel_scale", [1, 1, 1, channels], first, Role.GAIN
            )
            x *= tf.reshape(scales, [channels])
        return self.normalized(context, _transform(x)), None


@LAYERS.register("hadamard_convolution")
class HadamardConvolution(Channelwise, Mixing):
    """A linear convolution of each channel on its own, then `hadamard`."""

    num_outputs: Count | None = setting(
        None, "The output channels: a power of two. By default, and at least, the input's."
    )
    normalizer_fn: OptionalNormalizer = setting(..., "Follows the mixing. Null for none.")

    def shape(self, x: Shape) -> Shape:
        channels = image(x)[2]
        outputs = self.num_outputs or channels
        if outputs % channels:
            raise ShapeError(
                f"cannot make {outputs} channels of {channels}. Set 'num_outputs' to a multiple "
                "of the input's channels."
            )
        if outputs > channels and max(self.rate) > 1:
            raise ShapeError("cannot both widen and dilate. Drop 'rate' or 'num_outputs'.")
        return super().shape((*self.places(x), outputs))

    def before_bias(self, context: Context, x: Tensor) -> tuple[Tensor, None]:
        channels = x.shape[3]
        outputs = self.num_outputs or channels
        shape = [*self.kernel_size, channels, outputs // channels]
        if outputs == channels:
            filters = self.weights(context, "depthwise_weights", shape, channel_axes=2)
        else:  # Stored as a group for each channel, which holds the same numbers in the same order.
            stored = self.weights(context, "groupwise_weights", [*self.kernel_size, 1, outputs])
            filters = tf.reshape(stored, shape)
        x = self.convolve(x, filters)
        if outputs > channels or self.has_bias:
            x = self.biased(context, x)
        return self.normalized(context, _transform(x)), None
