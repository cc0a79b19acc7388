"""Random numbers that follow from a seed, drawn so that nothing is copied to or from a GPU."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from runner.lazy import Tensor, tf


def seed_at(stream: int, position: Tensor | int) -> Tensor:
    """Returns the int64 seed, of shape [2], for one `stream` of numbers at a batch's `position`.

    Random ops read their seed on the host, so it is put together where the position lies.
    """
    position = tf.convert_to_tensor(position)
    with tf.device(position.device) if position.device else nullcontext():
        return tf.stack([tf.constant(stream, tf.int64), tf.cast(position, tf.int64)])


def uniform(shape: Any, seed: Tensor) -> Tensor:
    """Returns float32 numbers from 0 to 1."""
    if _is_compiled():
        return tf.random.stateless_uniform(shape, seed)
    return tf.raw_ops.StatelessRandomUniform(shape=shape, seed=seed)


def words(shape: Any, seed: Tensor) -> Tensor:
    """Returns int32 numbers of which every bit is random."""
    if _is_compiled():
        return tf.random.stateless_uniform(shape, seed, None, None, tf.int32)
    return tf.raw_ops.StatelessRandomUniformFullInt(shape=shape, seed=seed, dtype=tf.int32)


def _is_compiled() -> bool:
    """Tells whether XLA will compile the ops that are being built.

    `tf.random` turns a seed into a key and a counter on the host, and copies both to the GPU. The
    raw ops draw the same numbers with no copy, but XLA compiles them for int32 seeds only.
    """
    return tf.compat.v2.__internal__.get_enclosing_xla_context() is not None
