"""Layers with weights: a linear map, then a bias or a normalizer, then an activation."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Count
from runner.lazy import Tensor, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.components.activations import OptionalActivation, activate, route_through
from runner.net.components.initializers import INITIALIZERS, Initializer
from runner.net.components.normalizers import NORMALIZERS, Normalizer
from runner.net.components.regularizers import REGULARIZERS, Regularizer
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.shapes import Shape, channels_of
from runner.roles import Role

OptionalNormalizer = Annotated[Normalizer | None, NORMALIZERS.field]
OptionalRegularizer = Annotated[Regularizer | None, REGULARIZERS.field]


def by_rows(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Applies a `function` of matrices to the last axis of `x`, whatever its rank."""
    if x.shape.rank == 2:
        return function(x)
    rows = function(tf.reshape(x, [-1, x.shape[-1]]))
    return tf.reshape(rows, [-1, *x.shape[1:-1], rows.shape[1]])


def project(x: Tensor, matrix: Tensor) -> Tensor:
    """Multiplies the last axis of `x`, whatever its rank, by `matrix`."""
    return by_rows(lambda rows: rows @ matrix, x)


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    """Adds a value to each channel, if there is a `bias`."""
    return x if bias is None else tf.nn.bias_add(x, bias)


class Activated(Layer):
    """A layer that ends with a normalizer and an activation."""

    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    activation_fn: OptionalActivation = setting("relu", "Null for none.")
    activation_params: Any = setting(None, "The arguments of an `activation_fn` that is given.")
    normalizer_fn: OptionalNormalizer = setting(None, "Takes the place of the bias.")
    normalizer_params: Any = setting(None, "The arguments of `normalizer_fn`.")

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        y = super().shape_all(inputs)
        if self.normalizer_fn is not None:
            self.normalizer_fn.check_input(y)
        return y

    @property
    def couples_examples(self) -> bool:
        return self.normalizer_fn is not None and self.normalizer_fn.mixes_examples

    def before_bias(self, context: Context, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Returns the layer's values up to its last bias, and that bias if there is one.

        Subclasses write this. The bias is returned separately so that a max pool can precede it.
        """
        raise NotImplementedError

    def finish(self, context: Context, y: Tensor, bias: Tensor | None) -> Tensor:
        """Returns the layer's output, given what `before_bias` returned."""
        return activate(self.activation_fn, context.response(add_bias(y, bias)))

    def normalized(self, context: Context, x: Tensor) -> Tensor:
        """Applies the normalizer, if there is one."""
        normalizer = self.normalizer_fn
        return x if normalizer is None else normalizer.normalize(context.child(normalizer.scope), x)

    def route_output(self, flow: Flow, channels: Channels) -> Channels:
        """Returns the output `channels`, once `flow` knows of the normalizer and the activation."""
        if (normalizer := self.normalizer_fn) is not None:
            resize = normalizer.constrain(flow, channels)
            flow.resize(lambda count: {"normalizer_fn": normalizer.changed(**resize(count))})
        return route_through(self.activation_fn, flow, channels)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return self.finish(context, *self.before_bias(context, x))


class Learnt(Layer):
    """A layer with weights and biases."""

    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    weights_initializer: Annotated[Initializer, INITIALIZERS.field] = setting(
        "glorot_uniform", "The weights' first values."
    )
    biases_initializer: Annotated[Initializer | None, INITIALIZERS.field] = setting(
        "zeros", "The biases' first values. Null removes the bias."
    )
    weights_regularizer: OptionalRegularizer = setting(None, "A penalty on the weights.")
    biases_regularizer: OptionalRegularizer = setting(None, "A penalty on the biases.")
    trainable: bool = setting(True, "Whether weights and biases learn. A normalizer has its own.")

    def weights(self, context: Context, name: str, shape: Sequence[int], **options: Any) -> Tensor:
        """Returns a variable that the `weights_*` settings govern.

        The `options` are those of `Context.variable`.
        """
        return context.variable(
            name,
            shape,
            self.weights_initializer,
            Role.WEIGHTS,
            trainable=self.trainable,
            regularizer=self.weights_regularizer,
            **options,
        )

    def bias(self, context: Context, x: Tensor) -> Tensor | None:
        """Returns a bias for each channel of `x`, unless the bias has no initializer."""
        if self.biases_initializer is None:
            return None
        return context.variable(
            "biases",
            x.shape[-1:],
            self.biases_initializer,
            Role.BIAS,
            trainable=self.trainable,
            regularizer=self.biases_regularizer,
        )

    def biased(self, context: Context, x: Tensor) -> Tensor:
        """Returns `x` plus the layer's bias, if it has one."""
        return add_bias(x, self.bias(context, x))

    def dense(self, context: Context, x: Tensor, outputs: int) -> Tensor:
        """Maps the last axis of `x` to so many `outputs`, by the weights and bias of `context`.

        The bias is added to rows. A CPU then fuses it with the product, and a GPU does not
        transpose a tensor of rank 4 to NCHW and back for it.
        """
        matrix = self.weights(context, "weights", [x.shape[-1], outputs])
        return by_rows(lambda rows: self.biased(context, rows @ matrix), x)


class Weighted(Activated, Learnt):
    """A linear map, a bias or a normalizer, and an activation. Subclasses write `linear`."""

    def linear(self, context: Context, x: Tensor) -> Tensor:
        """Returns the linear map of `x`."""
        raise NotImplementedError

    @property
    def has_bias(self) -> bool:
        """Whether a bias is added, provided that it has an initializer."""
        return self.normalizer_fn is None

    @property
    def commutes_with_max_pool(self) -> bool:
        """Whether a max pool that follows gives the same result if it comes before `finish`."""
        return self.activation_fn is not None and self.activation_fn.is_rectifier

    def before_bias(self, context: Context, x: Tensor) -> tuple[Tensor, Tensor | None]:
        y = self.linear(context, x)
        bias = self.bias(context, y) if self.has_bias else None
        if self.normalizer_fn is None:
            return y, bias
        return self.normalized(context, add_bias(y, bias)), None


@LAYERS.register("fully_connected")
class FullyConnected(Weighted):
    """A matrix product on the last axis. It does not flatten."""

    num_outputs: Count = setting(..., "The size of the output's last axis.")

    def shape(self, x: Shape) -> Shape:
        channels_of(x)
        return *x[:-1], self.num_outputs

    def apply(self, context: Context, x: Tensor) -> Tensor:
        """Without a normalizer it goes by `dense`, which keeps the bias next to the product."""
        if self.normalizer_fn is not None:
            return super().apply(context, x)
        return self.finish(context, self.dense(context, x, self.num_outputs), None)

    def linear(self, context: Context, x: Tensor) -> Tensor:
        return project(x, self.weights(context, "weights", [x.shape[-1], self.num_outputs]))

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        flow.reads("weights", inputs[0])
        channels = flow.make(self.num_outputs)
        flow.resize(lambda count: {"num_outputs": count(channels)})
        return self.route_output(flow, channels)

    def cost(self, x: Shape, y: Shape) -> Cost:
        return Cost(x[-1] * math.prod(y), x[-1] * y[-1], math.prod(x) + math.prod(y))
