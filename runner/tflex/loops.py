"""Sequential loops inside the graph, so that one `Session.run` can process several batches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from runner.lazy import Tensor, tf


def mean_in_turn(
    fn: Callable[[], list[Any]], count: int, devices: Sequence[str], like: Callable[[], Any]
) -> list[Any]:
    """Returns the mean of `count` runs of `fn`, computed one at a time to save memory.

    Args:
        fn: Builds a nest of tensors on each of the `devices`. Their sums stay there.
        like: Builds one such nest. It is only traced, since a loop must know its shapes ahead.
    """
    if count == 1:
        return fn()
    shapes = tf.function(like, autograph=False).get_concrete_function().structured_outputs

    def on_devices(function: Callable[..., Tensor], *nests: Sequence[Any]) -> list[Any]:
        results = []
        for device, *own in zip(devices, *nests, strict=True):
            with tf.device(device):
                results.append(tf.nest.map_structure(function, *own))
        return results

    def add(index: Tensor, total: Any) -> tuple[Tensor, Any]:
        total = on_devices(tf.add, total, fn())
        with tf.control_dependencies(tf.nest.flatten(total)):  # No device runs ahead.
            return index + 1, total

    zeros = on_devices(lambda x: tf.zeros(x.shape, x.dtype), [shapes] * len(devices))
    _, total = tf.while_loop(lambda index, _: index < count, add, (0, zeros), parallel_iterations=1)
    return on_devices(lambda x: x / count, total)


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
