"""Mixup: training on blends of two examples. Zhang et al. 2018.

Each example is blended with the next one in the batch. The shares are drawn on the host, since XLA
cannot compile the gamma sampler, and each tower blends its own part.
"""

from __future__ import annotations

from collections.abc import Mapping

from runner.data.fields import Field
from runner.data.pipeline import Batch
from runner.data.reader import Part
from runner.lazy import tf

_SHARE = "mixup/share"


def with_shares(batch: Batch, alpha: float, seed: int) -> Batch:
    """Draws each example's share from Beta(alpha, alpha), and repeats the first one at the end."""
    # The complement keeps this stream apart from those of the layers, which are not negative.
    stream = tf.stack([tf.constant(~seed, tf.int64), batch.positions[0]])
    a, b = tf.unstack(
        tf.random.stateless_gamma([2, batch.weights.shape[0]], stream, alpha, dtype=tf.float64)
    )
    # The larger share is the example's own.
    share = tf.cast(tf.math.divide_no_nan(tf.minimum(a, b), a + b), tf.float32)
    batch = batch._replace(fields=batch.fields | {_SHARE: share})
    return tf.nest.map_structure(lambda x: tf.concat([x, x[:1]], 0), batch)


def mix(part: Part, inputs: Mapping[str, Field]) -> tuple[Part, Part]:
    """Blends the N + 1 rows of a part of what `with_shares` returned into N examples.

    Returns two parts that have the same blended `inputs`. Each has the targets of one side of
    every blend, and that side's share as its weight. So the sum of their losses is the loss of the
    blend, whatever the task.
    """
    own = {name: x[:-1] for name, x in part.fields.items()}
    other = {name: x[1:] for name, x in part.fields.items() if name != _SHARE}
    share = own.pop(_SHARE) * part.weights[1:]  # A masked example lends nothing.
    blends = {name: field.mix(own[name], other[name], share) for name, field in inputs.items()}
    return (
        Part(own | blends, part.weights[:-1] * (1 - share), part.position),
        Part(other | blends, part.weights[:-1] * share, part.position),
    )
