"""Layers with weights: a linear map, then a bias or a normalizer, then an activation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any

from runner.config.settings import setting
from runner.config.types import Count
from runner.lazy import Tensor, tf
from runner.net.activations import OptionalActivation, activate
from runner.net.context import Context
from runner.net.initializers import INITIALIZERS, Initializer
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.normalizers import NORMALIZERS, Normalizer
from runner.net.regularizers import REGULARIZERS, Regularizer
from runner.net.shapes import Padding, Pair, Shape, ShapeError, image, slide

OptionalRegularizer = Annotated[Regularizer | None, REGULARIZERS.field]


class Weighted(Layer):
    """The settings and the order of work that these layers share. Subclasses write `linear`."""

    activation_fn: OptionalActivation = setting("relu", "Null for none.")
    activation_params: Any = setting(None, "The arguments of an `activation_fn` that is given.")
    normalizer_fn: Annotated[Normalizer | None, NORMALIZERS.field] = setting(
        None, "Takes the place of the bias."
    )
    normalizer_params: Any = setting(None, "The arguments of `normalizer_fn`.")
    weights_initializer: Annotated[Initializer, INITIALIZERS.field] = setting(
        "glorot_uniform", "The weights' first values."
    )
    biases_initializer: Annotated[Initializer | None, INITIALIZERS.field] = setting(
        "zeros", "The biases' first values. Null removes the bias."
    )
    weights_regularizer: OptionalRegularizer = setting(None, "A penalty on the weights.")
    biases_regularizer: OptionalRegularizer = setting(None, "A penalty on the biases.")
    trainable: bool = setting(True, "Whether weights and biases learn. A normalizer has its own.")

    def linear(self, context: Context, x: Tensor) -> Tensor:
        """Returns the linear map of `x`."""
        raise NotImplementedError

    @property
    def has_bias(self) -> bool:
        """Whether a bias is added, provided that it has an initializer."""
        return self.normalizer_fn is None

    def apply(self, context: Context, x: Tensor) -> Tensor:
        x = self.linear(context, x)
        if self.has_bias and self.biases_initializer is not None:
            biases = context.variable(
                "biases",
                x.shape[-1:],
                self.biases_initializer,
                trainable=self.trainable,
                regularizer=self.biases_regularizer,
            )
            x = tf.nn.bias_add(x, biases)
        if self.normalizer_fn is not None:
            x = self.normalizer_fn.normalize(context.child(self.normalizer_fn.scope), x)
        return activate(self.activation_fn, x)

    def weights(self, context: Context, name: str, shape: Sequence[int]) -> Tensor:
        """Returns a variable that the `weights_*` settings govern."""
        return context.variable(
            name,
            shape,
            self.weights_initializer,
            trainable=self.trainable,
            regularizer=self.weights_regularizer,
        )


@LAYERS.register("fully_connected")
class FullyConnected(Weighted):
    """A matrix product on the last axis. It does not flatten."""

    num_outputs: Count = setting(..., "The size of the output's last axis.")

    def shape(self, x: Shape) -> Shape:
        if not x:
            raise ShapeError("needs at least one axis besides the batch.")
        return *x[:-1], self.num_outputs

    def linear(self, context: Context, x: Tensor) -> Tensor:
        weights = self.weights(context, "weights", [x.shape[-1], self.num_outputs])
        if x.shape.rank == 2:
            return x @ weights
        rows = tf.reshape(x, [-1, x.shape[-1]]) @ weights
        return tf.reshape(rows, [-1, *x.shape[1:-1], self.num_outputs])

    def cost(self, x: Shape, y: Shape) -> Cost:
        return Cost(x[-1] * math.prod(y), x[-1] * y[-1], math.prod(x) + math.prod(y))


class Sliding(Weighted):
    """The window that convolutions share."""

    kernel_size: Pair = setting(..., "The window: n, or [height, width].")
    stride: Pair = setting((1, 1), "The window's step.")
    rate: Pair = setting((1, 1), "The dilation: the step between the pixels of the window.")
    padding: Padding = setting("same", "As on any layer, but same by default.")

    def check_together(self) -> None:
        if max(self.stride) > 1 and max(self.rate) > 1:
            raise ValueError("'stride' and 'rate' cannot both be above 1.")

    def places(self, x: Shape) -> tuple[int, int]:
        """Returns the height and width of the output."""
        extent = [(k - 1) * r + 1 for k, r in zip(self.kernel_size, self.rate, strict=True)]
        return slide(x, extent, self.stride, self.border)


@LAYERS.register("convolution")
class Convolution(Sliding):
    """A 2-D convolution."""

    num_outputs: Count = setting(..., "The output channels.")
    force_biases: bool = setting(False, "Keep the bias before a normalizer.")

    @property
    def has_bias(self) -> bool:
        return self.force_biases or super().has_bias

    def shape(self, x: Shape) -> Shape:
        return *self.places(x), self.num_outputs

    def linear(self, context: Context, x: Tensor) -> Tensor:
        weights = self.weights(
            context, "weights", [*self.kernel_size, x.shape[3], self.num_outputs]
        )
        return tf.nn.convolution(x, weights, self.stride, self.border, dilations=self.rate)

    def cost(self, x: Shape, y: Shape) -> Cost:
        window = math.prod(self.kernel_size) * x[2]
        return Cost(window * math.prod(y), (window + 1) * y[2], math.prod(x) + math.prod(y))


@LAYERS.register("depthwise_convolution")
class DepthwiseConvolution(Sliding):
    """A convolution of each channel on its own."""

    depth_multiplier: Count = setting(1, "The output channels for each input channel.")

    def shape(self, x: Shape) -> Shape:
        if self.stride[0] != self.stride[1]:
            raise ShapeError("needs the same stride down and across, as TensorFlow's op does.")
        return *self.places(x), image(x)[2] * self.depth_multiplier

    def linear(self, context: Context, x: Tensor) -> Tensor:
        shape = [*self.kernel_size, x.shape[3], self.depth_multiplier]
        weights = self.weights(context, "depthwise_weights", shape)
        strides = [1, *self.stride, 1]
        return tf.nn.depthwise_conv2d(x, weights, strides, self.border, dilations=self.rate)

    def cost(self, x: Shape, y: Shape) -> Cost:
        window = math.prod(self.kernel_size)
        return Cost(window * math.prod(y), window * y[2], max(math.prod(x), math.prod(y)))
