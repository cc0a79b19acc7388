"""The layers of a transformer. Each pixel of an image is a token."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar

from runner.config.settings import setting
from runner.config.types import Count
from runner.lazy import Tensor, tf
from runner.net.components.initializers import INITIALIZERS, Initializer, TruncatedNormal
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost, Layer
from runner.net.layers.simple import Dropout
from runner.net.layers.weighted import Learnt, OptionalRegularizer, add_bias_by_rows, project
from runner.net.shapes import MAX_SIZE, Shape, ShapeError, show
from runner.roles import Role


def _tokens(x: Shape) -> int:
    """Returns the number of tokens in an example of shape `x`, or raises ShapeError."""
    if len(x) < 2:
        raise ShapeError(
            f"needs images or N x tokens x channels, and gets {show(x)}. Place it before "
            "flattening or averaging."
        )
    return math.prod(x[:-1])


@LAYERS.register("attention")
class Attention(Learnt):
    """Multi-head self-attention, with its projections in and out. Vaswani et al. 2017."""

    num_heads: Count = setting(..., "The number of heads.")
    head_size: Count | None = setting(None, "A head's channels. By default, an equal share.")
    keep_prob: float = setting(1, "The chance that dropout keeps an attention weight.", gt=0, le=1)

    def shape(self, x: Shape) -> Shape:
        if self.num_heads * _tokens(x) ** 2 > MAX_SIZE:
            raise ShapeError(
                f"compares {_tokens(x):,} tokens in {self.num_heads} heads, past the limit of 2^31 "
                "pairs. Use larger patches, or pool first."
            )
        if self.head_size is None and x[-1] % self.num_heads:
            raise ShapeError(
                f"cannot share {x[-1]} channels among {self.num_heads} heads. Set 'num_heads' to "
                f"a divisor of {x[-1]}, or give 'head_size'."
            )
        return x

    def apply(self, context: Context, x: Tensor) -> Tensor:
        shape = tuple(x.shape[1:])
        width = self._width(shape)
        size = width // self.num_heads
        joint = self._dense(context.child("qkv"), x, 3 * width)
        joint = tf.reshape(joint, [-1, _tokens(shape), 3, self.num_heads, size])
        queries, keys, values = tf.unstack(tf.transpose(joint, [2, 0, 3, 1, 4]))
        shares = tf.nn.softmax(tf.matmul(queries * size**-0.5, keys, transpose_b=True))
        shares = Dropout(keep_prob=self.keep_prob).apply(context, shares)
        heads = tf.reshape(tf.transpose(shares @ values, [0, 2, 1, 3]), [-1, *shape[:-1], width])
        return context.response(self._dense(context.child("output"), heads, shape[-1]))

    def cost(self, x: Shape, y: Shape) -> Cost:
        tokens, width = _tokens(x), self._width(x)
        weights, pairs = 4 * x[-1] * width, tokens**2
        held = math.prod(x) + math.prod(y) + self.num_heads * pairs
        return Cost(tokens * weights + 2 * pairs * width, weights, held)

    def _width(self, x: Shape) -> int:
        """Returns the channels of all heads together."""
        return self.num_heads * self.head_size if self.head_size else x[-1]

    def _dense(self, context: Context, x: Tensor, outputs: int) -> Tensor:
        weights = self.weights(context, "weights", [x.shape[-1], outputs])
        y = project(x, weights)
        return add_bias_by_rows(y, self.bias(context, y))


@LAYERS.register("position_embedding")
class PositionEmbedding(Layer):
    """Adds a learnt vector to each token. Dosovitskiy et al. 2021."""

    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    weights_initializer: Annotated[Initializer | None, INITIALIZERS.field] = setting(
        None, "The vectors' first values. By default, a truncated normal of deviation 0.02."
    )
    weights_regularizer: OptionalRegularizer = setting(None, "A penalty on the vectors.")
    trainable: bool = setting(True, "Whether the vectors learn.")

    def shape(self, x: Shape) -> Shape:
        _tokens(x)
        return x

    def apply(self, context: Context, x: Tensor) -> Tensor:
        vectors = context.variable(
            "weights",
            x.shape[1:],
            self.weights_initializer or TruncatedNormal(stddev=0.02),
            Role.EMBEDDING,
            trainable=self.trainable,
            regularizer=self.weights_regularizer,
        )
        # On a GPU, the NCHW layout of the patches' convolution would spread along the residual
        # stream, and be transposed at every matrix product. It stops at a tensor of another rank.
        flat = tf.reshape(x, [-1, x.shape[1:].num_elements()]) + tf.reshape(vectors, [-1])
        return tf.reshape(flat, [-1, *x.shape[1:]])

    def cost(self, x: Shape, y: Shape) -> Cost:
        return Cost(0, math.prod(x), math.prod(x))
