"""Layers that multiply each channel by a factor, which is learnt or computed from the input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Count
from runner.lazy import Tensor, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.components.activations import ACTIVATIONS, Activation, route_through
from runner.net.components.initializers import Constant
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.layers.weighted import Learnt
from runner.net.shapes import Shape, channels_of, image
from runner.roles import Role


@LAYERS.register("layer_scale")
class LayerScale(Layer):
    """A learnt factor on each channel, for the end of a residual branch. Touvron et al. 2021."""

    has_state: ClassVar[bool] = True
    passes_channels: ClassVar[bool] = True

    initial_value: float = setting(1e-5, "What every factor starts as.")
    trainable: bool = setting(True, "Whether the factors learn.")

    def shape(self, x: Shape) -> Shape:
        return *x[:-1], channels_of(x)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        first = Constant(fill=self.initial_value)
        return x * context.variable(
            "gamma", x.shape[-1:], first, Role.LAYER_SCALE, trainable=self.trainable
        )


@LAYERS.register("squeeze_excitation")
class SqueezeExcitation(Learnt):
    """Weighs each channel by a small network on the means of all channels. Hu et al. 2018."""

    passes_channels: ClassVar[bool] = True

    reduction: Count = setting(4, "The input has this many times the hidden layer's channels.")
    hidden_size: Count | None = setting(None, "The hidden channels, in place of `reduction`.")
    activation_fn: Annotated[Activation, ACTIVATIONS.field] = setting("relu", "The hidden one.")
    activation_params: Any = setting(None, "The arguments of `activation_fn`.")
    gate_fn: Annotated[Activation, ACTIVATIONS.field] = setting("sigmoid", "Gives the factors.")
    gate_params: Any = setting(None, "The arguments of `gate_fn`.")

    def shape(self, x: Shape) -> Shape:
        return image(x)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        channels, means = x.shape[3], tf.reduce_mean(x, [1, 2])
        hidden = self.dense(context.child("reduce"), means, self._hidden(channels))
        factors = self.dense(context.child("expand"), self.activation_fn.apply(hidden), channels)
        return context.response(x * tf.reshape(self.gate_fn.apply(factors), [-1, 1, 1, channels]))

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        hidden = route_through(self.activation_fn, flow, flow.make(self._hidden(x[2])))
        flow.reads("reduce/weights", inputs[0])
        flow.gives("reduce", hidden)
        flow.reads("expand/weights", hidden)
        flow.resize(lambda count: {"hidden_size": count(hidden)})
        return route_through(self.gate_fn, flow, inputs[0])

    def cost(self, x: Shape, y: Shape) -> Cost:
        weights = 2 * x[2] * self._hidden(x[2])
        return Cost(weights, weights, math.prod(x) + math.prod(y))

    def _hidden(self, channels: int) -> int:
        return self.hidden_size or max(1, channels // self.reduction)
