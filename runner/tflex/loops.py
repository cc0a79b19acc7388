"""Work that is repeated within one `Session.run`, strictly in turn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from runner.lazy import Tensor, tf


def mean_in_turn(fn: Callable[[Any], Any], next_input: Callable[[], Any], count: int) -> Any:
    """Returns the mean of `fn` over `count` inputs, holding the memory of one at a time."""
    if count == 1:
        return fn(next_input())
    # The loop must know the shapes of its sums before its body is built, so `fn` is traced first.
    specs = []

    def note_spec() -> None:
        specs.append(tf.nest.map_structure(tf.TensorSpec.from_tensor, next_input()))

    tf.function(note_spec, autograph=False).get_concrete_function()  # Never run, it takes no input.
    traced = tf.function(fn, autograph=False).get_concrete_function(specs[0])

    def add(index: Tensor, total: Any) -> tuple[Tensor, Any]:
        return index + 1, tf.nest.map_structure(tf.add, total, traced(next_input()))

    zeros = tf.nest.map_structure(lambda x: tf.zeros(x.shape, x.dtype), traced.structured_outputs)
    _, total = tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)
    return tf.nest.map_structure(lambda x: x / count, total)


def repeat(step: Callable[[Tensor], tuple[Tensor, Any]], count: Tensor, most: int) -> Tensor:
    """Runs `step` for each index below `count`. It returns a float32 vector, and an op to finish.

    Returns those vectors as the first rows of `most`, since a TPU needs every shape in advance.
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
