"""Layers that keep their input's shape and have no variables."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from runner.config.audit import Extras
from runner.config.settings import setting
from runner.lazy import Tensor, tf
from runner.net import randomness
from runner.net.channels.flow import Channels, Flow
from runner.net.components.activations import (
    ACTIVATIONS,
    Activation,
    OptionalActivation,
    activate,
    route_through,
)
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.shapes import Shape, channels_of


@LAYERS.register("identity")
class Identity(Layer):
    """Its input, through an activation if one is given."""

    takes_overriders: ClassVar[bool] = True
    passes_channels: ClassVar[bool] = True
    extras: ClassVar[Extras] = "ignore"

    activation_fn: OptionalActivation = setting(None, "Applied to the input.")
    activation_params: Any = setting(None, "The arguments of `activation_fn`.")

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return activate(self.activation_fn, context.response(x, has_own_scope=False))

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return route_through(self.activation_fn, flow, inputs[0])


@LAYERS.register("activation")
class ActivationLayer(Layer):
    """An activation function."""

    passes_channels: ClassVar[bool] = True
    extras: ClassVar[Extras] = "ignore"

    mode: Annotated[Activation, ACTIVATIONS.field] = setting(..., "The function, such as relu.")

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return self.mode.apply(x)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return route_through(self.mode, flow, inputs[0])


@LAYERS.register("softmax")
class Softmax(Layer):
    """The softmax over the last axis."""

    def shape(self, x: Shape) -> Shape:
        return *x[:-1], channels_of(x)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.nn.softmax(x)


@LAYERS.register("dropout")
class Dropout(Layer):
    """In training, zeroes values at random and scales up the rest. Srivastava et al. 2014."""

    passes_channels: ClassVar[bool] = True

    keep_prob: float = setting(0.5, "The chance that a value is kept.", gt=0, le=1)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        if not context.training or self.keep_prob == 1:
            return x
        # Drawing is the slow part, so each 32 random bits decide on two values.
        count = tf.size(x)
        words = randomness.words([(count + 1) // 2], context.seed())
        draws = tf.reshape(tf.reshape(tf.bitcast(words, tf.int16), [-1])[:count], tf.shape(x))
        kept = max(1, round(self.keep_prob * 2**16))
        is_kept = draws <= kept - 2**15 - 1
        return x * (tf.cast(is_kept, x.dtype) * (1 / self.keep_prob))


@LAYERS.register("stochastic_depth")
class StochasticDepth(Dropout):
    """Dropout of whole examples, for the end of a residual branch. Huang et al. 2016."""

    keep_prob: float = setting(0.9, "The chance that an example is kept.", gt=0, le=1)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        if not context.training or self.keep_prob == 1:
            return x
        ones = tf.ones([tf.shape(x)[0], *[1] * (x.shape.rank - 1)], x.dtype)
        return x * super().apply(context, ones)


@LAYERS.register("zipf")
class Zipf(Layer):
    """Weighs channel i, counted from 1, by 1 / i. The weights are scaled to add up to 1."""

    extras: ClassVar[Extras] = "ignore"

    def shape(self, x: Shape) -> Shape:
        return *x[:-1], channels_of(x)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        shares = 1 / tf.range(1, x.shape[-1] + 1, dtype=tf.float32)
        return x * tf.cast(shares / tf.reduce_sum(shares), x.dtype)
