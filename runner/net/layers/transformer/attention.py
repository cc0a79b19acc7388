"""Self-attention, the layer that makes a transformer. Each pixel of an image is a token."""

from __future__ import annotations

import math
from collections.abc import Sequence

from runner.config.settings import setting
from runner.config.types import Count
from runner.lazy import Tensor, np, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Cost
from runner.net.layers.simple import Dropout
from runner.net.layers.weighted import Learnt
from runner.net.shapes import MAX_SIZE, Shape, ShapeError, show


def count_tokens(x: Shape) -> int:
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
        if self.num_heads * count_tokens(x) ** 2 > MAX_SIZE:
            raise ShapeError(
                f"compares {count_tokens(x):,} tokens in {self.num_heads} heads, past the limit "
                "of 2^31 pairs. Use larger patches, or pool first."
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
        joint = self.dense(context.child("qkv"), x, 3 * width)
        joint = tf.reshape(joint, [-1, count_tokens(shape), 3, self.num_heads, size])
        queries, keys, values = tf.unstack(tf.transpose(joint, [2, 0, 3, 1, 4]))
        shares = tf.nn.softmax(tf.matmul(queries * size**-0.5, keys, transpose_b=True))
        shares = Dropout(keep_prob=self.keep_prob).apply(context, shares)
        heads = tf.reshape(tf.transpose(shares @ values, [0, 2, 1, 3]), [-1, *shape[:-1], width])
        return context.response(self.dense(context.child("output"), heads, shape[-1]))

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        heads = flow.make(self._width(x))
        flow.bundle(heads, size := len(heads) // self.num_heads)
        flow.reads("qkv/weights", inputs[0])
        flow.gives("qkv", np.tile(heads, 3))
        flow.reads("output/weights", heads)
        flow.resize(lambda count: {"num_heads": count(heads) // size, "head_size": size})
        return flow.tie(flow.make(x[-1]), inputs[0])

    def cost(self, x: Shape, y: Shape) -> Cost:
        tokens, width = count_tokens(x), self._width(x)
        weights, pairs = 4 * x[-1] * width, tokens**2
        held = math.prod(x) + math.prod(y) + self.num_heads * pairs
        return Cost(tokens * weights + 2 * pairs * width, weights, held)

    def _width(self, x: Shape) -> int:
        """Returns the channels of all heads together."""
        return self.num_heads * self.head_size if self.head_size else x[-1]
