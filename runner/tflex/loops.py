"""Sequential loops inside the graph, so that one `Session.run` can process several batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from runner.lazy import Tensor, tf


def mean_in_turn(fn: Callable[[Any], Any], next_input: Callable[[], Any], count: int) -> Any:
    """Returns the mean of `fn` over `count` inputs, computed one at a time to save memory."""
    if count == 1:
        return fn(next_input())
    # The loop must know the shapes of its sums before its body is built, so `fn` is traced first.
    specs = []

    def note_spec() -> None:
        specs.append(tf.nest.map_structure(tf.TensorSpec.from_tensor, next_input()))

    tf.function(note_spec, autograph=False).get_concrete_function()  # Only traced: reads no input.
    traced = tf.function(fn, autograph=False).get_concrete_function(specs[0])

    def add(index: Tensor, total: Any) -> tuple[Tensor, Any]:
        return index + 1, tf.nest.map_structure(tf.add, total, traced(next_input()))

    zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), traced.structured_outputs)
    _, total = tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)
    return tf.nest.map_structure(lambda x: x / count, total)


def repeat(step: Callable[[Tensor], tuple[Tensor, Any]], count: Tensor, most: int) -> Tensor:
    """Runs `step(index)` for each index below `count`, one after another.

    `step` returns a float32 vector, and an op that must finish before the next step starts. The
    vectors become the first `count` rows of the result. That always has `most` rows, since a TPU
    needs static shapes.
    """

    def body(index: Tensor, rows: Any) -> tuple[Tensor, Any]:
        row, op = step(index)
        with tf.control_dependencies([op]):
            return index + 1, rows.write(index, row)

    start = 0, tf.TensorArray(tf.float32, most)
    _, rows = tf.while_loop(
        lambda index, _: index < count, body, start, parallel_iterations=1, maximum_iterations=most
    )
    return rows.stack()
