"""Mixup: training on blends of two examples. Zhang et al. 2018."""

from __future__ import annotations

from runner.data.pipeline import Batch
from runner.lazy import tf


def mix(batch: Batch, alpha: float, seed: int) -> tuple[Batch, Batch]:
    """Blends each image with the next one in the batch, by its own share from Beta(alpha, alpha).

    Returns two batches of the blended images: one with each side's labels, weighted by its share.
    The sum of their losses is the loss of the blend, whatever the task.
    """
    # The complement keeps this stream apart from those of the layers, which are not negative.
    stream = tf.stack([tf.constant(~seed, tf.int64), batch.positions[0]])
    a, b = tf.unstack(
        tf.random.stateless_gamma([2, batch.weights.shape[0]], stream, alpha, dtype=tf.float64)
    )
    other = Batch(*(tf.roll(each, -1, axis=0) for each in batch))
    # The larger share is the example's own. A masked example lends nothing.
    share = tf.cast(tf.math.divide_no_nan(tf.minimum(a, b), a + b), tf.float32) * other.weights
    images = batch.images + share[:, None, None, None] * (other.images - batch.images)
    return (
        batch._replace(images=images, weights=batch.weights * (1 - share)),
        other._replace(images=images, weights=batch.weights * share),
    )
