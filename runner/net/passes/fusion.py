"""Having XLA compile layer norm, GELU and ReLU6, each into one op, with another for its gradient.

The first two are otherwise chains of ops that each pass over memory. ReLU6 is one op, and slow only
in bfloat16. ReLU is left for oneDNN, which fuses it with the op before it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from runner.config.settings import setting
from runner.lazy import Tensor, tf
from runner.net.components.activations import Activation, Gelu, Relu6
from runner.net.context import Context
from runner.net.layers import Layer
from runner.net.layers.normalization import LayerNormalization
from runner.net.network import Network

_LEAST_VALUES = 2**18
"""Compiling takes over a tenth of a second for each shape, so smaller tensors stay as they are."""


def fuse(network: Network) -> Network:
    """Rewrites each layer norm, GELU and ReLU6, unless its layer `overrides_flow`."""
    # Equal functions are made once, since each would be compiled anew.
    layer_norm, activations = _compiled_layer_norm(), dict[str, Activation]()

    def fused(layer: Layer) -> Layer:
        if type(layer) is LayerNormalization:
            layer = layer.recast(_LayerNorm).changed(function=layer_norm)
        plain: Any = getattr(layer, "activation_fn", None)
        if type(plain) not in (Gelu, Relu6):
            return layer
        if (key := repr(plain)) not in activations:
            activations[key] = _Activation(plain=plain, function=_compiled_activation(plain))
        return layer.changed(activation_fn=activations[key])

    nodes = (n if n.overrides_flow else replace(n, layer=fused(n.layer)) for n in network.nodes)
    return replace(network, nodes=tuple(nodes))


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` as one op. It computes in float32, and rounds only its first result."""

    def exact(x: Tensor, *others: Tensor) -> list[Tensor]:
        first, *rest = tf.nest.flatten(function(*(tf.cast(t, tf.float32) for t in (x, *others))))
        return [tf.cast(first, x.dtype), *rest]

    return tf.function(exact, jit_compile=True, autograph=False)


def _compiled_activation(activation: Activation) -> Callable[[Tensor], Tensor]:
    forward = _compiled(activation.apply)
    backward = _compiled(lambda x, dy: tf.gradients(activation.apply(x), x, dy))

    def function(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        (y,) = forward(x)
        # A rectifier has the same slope at its output, which the next layer keeps anyway.
        return y, partial(backward, y if activation.is_rectifier else x)

    return tf.custom_gradient(function)


def _compiled_layer_norm() -> Callable[[Tensor, Tensor, Tensor, float], Tensor]:
    """Returns a function of `x`, gamma, beta and epsilon. With autodiff, it would gain nothing."""
    mean = partial(tf.reduce_mean, axis=-1, keepdims=True)

    def standardized(x: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor]:
        centered = x - mean(x)
        scale = tf.math.rsqrt(mean(centered * centered) + epsilon)
        return centered * scale, scale

    @_compiled
    def forward(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: Tensor) -> Tensor:
        return standardized(x, epsilon)[0] * gamma + beta

    @_compiled
    def backward(x: Tensor, gamma: Tensor, epsilon: Tensor, dy: Tensor) -> tuple[Tensor, ...]:
        (z, scale), dz, rows = standardized(x, epsilon), dy * gamma, range(x.shape.rank - 1)
        dx = scale * (dz - mean(dz) - z * mean(dz * z))
        return dx, tf.reduce_sum(dy * z, rows), tf.reduce_sum(dy, rows)

    def function(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
        def with_gradient(x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Any]:
            return forward(x, gamma, beta, epsilon)[0], partial(backward, x, gamma, epsilon)

        return tf.custom_gradient(with_gradient)(x, gamma, beta)

    return function


def _is_large(x: Tensor) -> bool:
    return x.shape.is_fully_defined() and x.shape.num_elements() >= _LEAST_VALUES


class _Activation(Activation):
    plain: Activation = setting(..., "The activation that it stands for.")
    function: Any = setting(..., "What `_compiled_activation` made of that.")

    def apply(self, x: Tensor) -> Tensor:
        is_slow = isinstance(self.plain, Gelu) or x.dtype == tf.bfloat16
        return self.function(x) if is_slow and _is_large(x) else self.plain.apply(x)


class _LayerNorm(LayerNormalization):
    function: Any = setting(None, "What `_compiled_layer_norm` returned.")

    def normalize(self, context: Context, x: Tensor) -> Tensor:
        if not _is_large(x):
            return super().normalize(context, x)
        return self.function(x, *self.gamma_and_beta(context, (x.shape[-1],)), self.epsilon)
