"""Learnt position embeddings, which tell a transformer where in the image each token lies."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Annotated, ClassVar

from runner.config.settings import setting
from runner.lazy import Array, Tensor, np, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.components.initializers import INITIALIZERS, Initializer, TruncatedNormal
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.layers.transformer.attention import count_tokens
from runner.net.layers.weighted import OptionalRegularizer
from runner.net.shapes import Pair, Shape, image
from runner.roles import Role

_SHARPNESS = -0.75
"""The constant of PyTorch's cubic filter. TensorFlow and Pillow have -0.5."""


@LAYERS.register("position_embedding")
class PositionEmbedding(Layer):
    """Adds a learnt vector to each token. Dosovitskiy et al. 2021."""

    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    grid: Pair | None = setting(
        None, "The rows and columns of the stored vectors, which are interpolated to the input's."
    )
    class_token: bool = setting(
        False, "Put a learnt token before the others, which gives N x tokens x channels."
    )
    weights_initializer: Annotated[Initializer | None, INITIALIZERS.field] = setting(
        None, "The vectors' first values. By default, a truncated normal of deviation 0.02."
    )
    weights_regularizer: OptionalRegularizer = setting(None, "A penalty on the vectors.")
    trainable: bool = setting(True, "Whether the vectors learn.")

    def shape(self, x: Shape) -> Shape:
        tokens = count_tokens(image(x) if self.grid else x)
        return (1 + tokens, x[-1]) if self.class_token else x

    def apply(self, context: Context, x: Tensor) -> Tensor:
        shape = tuple(x.shape[1:])
        stored = self._stored_shape(shape)
        if not self.class_token:
            return _plus(x, _resized(self._vectors(context, "weights", stored), shape))

        # The class token has the first position, as in the checkpoints of other frameworks.
        positions = self._vectors(context, "weights", (1 + count_tokens(stored), shape[-1]))
        token = self._vectors(context, "class_token", (1, shape[-1])) + positions[:1]
        patches = _plus(x, _resized(tf.reshape(positions[1:], stored), shape))
        patches = tf.reshape(patches, [-1, count_tokens(shape), shape[-1]])
        return tf.concat([tf.zeros_like(patches[:, :1]) + token, patches], 1)

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        return flow.tie(flow.make(x[-1]), inputs[0])

    def cost(self, x: Shape, y: Shape) -> Cost:
        weights = math.prod(self._stored_shape(x)) + 2 * self.class_token * x[-1]
        return Cost(0, weights, math.prod(y))

    def _stored_shape(self, x: Shape) -> Shape:
        return (*self.grid, x[-1]) if self.grid else x

    def _vectors(self, context: Context, name: str, shape: Shape) -> Tensor:
        return context.variable(
            name,
            shape,
            self.weights_initializer or TruncatedNormal(stddev=0.02),
            Role.EMBEDDING,
            trainable=self.trainable,
            regularizer=self.weights_regularizer,
        )


def _plus(x: Tensor, vectors: Tensor) -> Tensor:
    # On a GPU, the NCHW layout of the patches' convolution would spread along the residual
    # stream, and be transposed at every matrix product. It stops at a tensor of another rank.
    flat = tf.reshape(x, [-1, x.shape[1:].num_elements()]) + tf.reshape(vectors, [-1])
    return tf.reshape(flat, [-1, *x.shape[1:]])


def _resized(vectors: Tensor, shape: Shape) -> Tensor:
    """Resizes `vectors` of [rows, columns, channels] to `shape`, by two matrix products."""
    if tuple(vectors.shape) == shape:
        return vectors
    for side in shape[:2]:
        old, other, channels = vectors.shape
        matrix = tf.cast(_cubic_weights(old, side), vectors.dtype)
        resized = tf.reshape(matrix @ tf.reshape(vectors, [old, -1]), [side, other, channels])
        vectors = tf.transpose(resized, [1, 0, 2])
    return vectors


def _cubic_weights(old: int, new: int) -> Array:
    """Returns the [new, old] matrix of PyTorch's bicubic `interpolate` along one axis. Keys 1981.

    Each new value mixes the four nearest old ones, and the edge is repeated.
    """
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    d, a = np.abs(taps - centres), _SHARPNESS
    shares = np.where(d <= 1, (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d - 1) * (d - 2) ** 2)
    matrix = np.zeros((new, old), np.float32)
    np.add.at(matrix, (np.arange(new)[:, None], taps.clip(0, old - 1)), shares)
    return matrix
