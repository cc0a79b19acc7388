"""Activation functions."""

from __future__ import annotations

from typing import Annotated, ClassVar

from runner.config.registry import Imported, Registry
from runner.config.settings import Component, setting
from runner.lazy import Tensor, tf
from runner.net.channels.flow import Channels, Flow


class Activation(Component):
    """A function applied to each value."""

    is_rectifier: ClassVar[bool] = False
    """Whether it is non-decreasing and maps 0 to 0, so that a max pool can move before it."""
    mixes_channels: ClassVar[bool] = False
    """Whether a channel's result may depend on other channels."""

    def apply(self, x: Tensor) -> Tensor:
        """Returns a tensor of the shape of `x`."""
        raise NotImplementedError


ACTIVATIONS = Registry("activation", Activation)
OptionalActivation = Annotated[Activation | None, ACTIVATIONS.field]


def activate(activation: Activation | None, x: Tensor) -> Tensor:
    """Applies `activation`, if there is one."""
    return x if activation is None else activation.apply(x)


def route_through(activation: Activation | None, flow: Flow, channels: Channels) -> Channels:
    """Returns the `channels`, which `flow` is told to keep if `activation` mixes them."""
    if activation is not None and activation.mixes_channels:
        flow.keep(channels)
    return channels


@ACTIVATIONS.register("relu")
class Relu(Activation):
    """max(x, 0)."""

    is_rectifier: ClassVar[bool] = True

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.relu(x)


@ACTIVATIONS.register("relu6")
class Relu6(Activation):
    """x, clipped to 0..6."""

    is_rectifier: ClassVar[bool] = True

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.relu6(x)


@ACTIVATIONS.register("leaky_relu")
class LeakyRelu(Activation):
    """x where it is positive, else alpha * x."""

    alpha: float = setting(0.2, "The slope below zero.")

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.leaky_relu(x, self.alpha)


@ACTIVATIONS.register("elu")
class Elu(Activation):
    """x where it is positive, else exp(x) - 1."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.elu(x)


@ACTIVATIONS.register("sigmoid")
class Sigmoid(Activation):
    """1 / (1 + exp(-x))."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.sigmoid(x)


@ACTIVATIONS.register("tanh")
class Tanh(Activation):
    """The hyperbolic tangent."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.tanh(x)


@ACTIVATIONS.register("selu")
class Selu(Activation):
    """An elu, scaled to keep the mean and variance. Klambauer et al. 2017."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.selu(x)


@ACTIVATIONS.register("softplus")
class Softplus(Activation):
    """log(1 + exp(x))."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.softplus(x)


@ACTIVATIONS.register("softsign")
class Softsign(Activation):
    """x / (1 + |x|)."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.softsign(x)


@ACTIVATIONS.register("softmax")
class Softmax(Activation):
    """The softmax over the last axis."""

    mixes_channels: ClassVar[bool] = True

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.softmax(x)


@ACTIVATIONS.register("gelu")
class Gelu(Activation):
    """x times the normal distribution function of x. Hendrycks and Gimpel 2016."""

    approximate: bool = setting(False, "Use the formula with tanh.")

    def apply(self, x: Tensor) -> Tensor:
        if self.approximate:
            return tf.nn.gelu(x, approximate=True)
        # TensorFlow's own uses erfc, which ONNX lacks.
        return 0.5 * x * (1 + tf.math.erf(x / 2**0.5))


@ACTIVATIONS.register("silu")
class Silu(Activation):
    """x * sigmoid(x), also known as swish. Elfwing et al. 2018."""

    def apply(self, x: Tensor) -> Tensor:
        return x * tf.sigmoid(x)


@ACTIVATIONS.register("hard_sigmoid")
class HardSigmoid(Activation):
    """x / 6 + 1 / 2, clipped to 0..1. Howard et al. 2019."""

    def apply(self, x: Tensor) -> Tensor:
        return tf.nn.relu6(x + 3) * (1 / 6)


@ACTIVATIONS.register("hard_swish")
class HardSwish(Activation):
    """x * hard_sigmoid(x). Howard et al. 2019."""

    def apply(self, x: Tensor) -> Tensor:
        return x * tf.nn.relu6(x + 3) * (1 / 6)  # The form that TFLite turns into one op.


@ACTIVATIONS.adapter
class _Imported(Imported, Activation):
    """An activation that the user names by its Python import path."""

    mixes_channels: ClassVar[bool] = True

    def apply(self, x: Tensor) -> Tensor:
        return self.function(x, **self.keywords)
