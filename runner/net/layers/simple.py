"""Layers that keep their input's shape and have no variables."""

from __future__ import annotations

from typing import Annotated, Any, ClassVar

from runner.config.audit import Extras
from runner.config.settings import setting
from runner.lazy import Tensor, tf
from runner.net.activations import ACTIVATIONS, Activation, OptionalActivation, activate
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer


@LAYERS.register("identity")
class Identity(Layer):
    """Its input, through an activation if one is given."""

    extras: ClassVar[Extras] = "ignore"

    activation_fn: OptionalActivation = setting(None, "Applied to the input.")
    activation_params: Any = setting(None, "The arguments of `activation_fn`.")

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return activate(self.activation_fn, x)


@LAYERS.register("activation")
class ActivationLayer(Layer):
    """An activation function."""

    extras: ClassVar[Extras] = "ignore"

    mode: Annotated[Activation, ACTIVATIONS.field] = setting(..., "The function, such as relu.")

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return self.mode.apply(x)


@LAYERS.register("softmax")
class Softmax(Layer):
    """The softmax over the last axis."""

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return tf.nn.softmax(x)


@LAYERS.register("dropout")
class Dropout(Layer):
    """In training, zeroes values at random and scales up the rest. Srivastava et al. 2014."""

    keep_prob: float = setting(0.5, "The chance that a value is kept.", gt=0, le=1)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        if not context.training or self.keep_prob == 1:
            return x
        return tf.nn.experimental.stateless_dropout(x, 1 - self.keep_prob, context.seed())
