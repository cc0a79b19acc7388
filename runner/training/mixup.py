"""Mixup: training on blends of two examples. Zhang et al. 2018."""

from __future__ import annotations

from collections.abc import Mapping

from runner.data.fields import Field
from runner.data.pipeline import Batch
from runner.lazy import tf


def mix(batch: Batch, inputs: Mapping[str, Field], alpha: float, seed: int) -> tuple[Batch, Batch]:
    """Blends each example with the next one in the batch, by its own share from Beta(alpha, alpha).

    Returns two batches that have the same blended `inputs`. Each has the targets of one side of
    every blend, and that side's share as its weight. So the sum of their losses is the loss of the
    blend, whatever the task.
    """
    # The complement keeps this stream apart from those of the layers, which are not negative.
    stream = tf.stack([tf.constant(~seed, tf.int64), batch.positions[0]])
    a, b = tf.unstack(
        tf.random.stateless_gamma([2, batch.weights.shape[0]], stream, alpha, dtype=tf.float64)
    )
    other = tf.nest.map_structure(lambda x: tf.roll(x, -1, axis=0), batch)
    # The larger share is the example's own. A masked example lends nothing.
    share = tf.cast(tf.math.divide_no_nan(tf.minimum(a, b), a + b), tf.float32) * other.weights
    blends = {k: field.mix(batch.fields[k], other.fields[k], share) for k, field in inputs.items()}
    return (
        batch._replace(fields=batch.fields | blends, weights=batch.weights * (1 - share)),
        other._replace(fields=other.fields | blends, weights=batch.weights * share),
    )
