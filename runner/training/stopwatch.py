"""Times how long the steps of one `Session.run` wait for their batches."""

from __future__ import annotations

import importlib
import time
from collections.abc import Callable

from runner.data.reader import Part
from runner.lazy import Tensor, tf, v1
from runner.tflex.layout import HOST


class Stopwatch:
    """Sums seconds in the default graph, from when the op `reset` is run."""

    def __init__(self) -> None:
        with tf.device(HOST):
            local = [v1.GraphKeys.LOCAL_VARIABLES]
            self._seconds = v1.Variable(0, False, name="wait", dtype=tf.float64, collections=local)
        self.reset = self._seconds.initializer

    def timed(self, next_parts: Callable[[], list[Part]]) -> list[Part]:
        """Returns `next_parts()`, and counts the time until every tower has its own.

        The first part's `weights` are there only once that is done.
        """
        with tf.device(HOST):
            start = _now()
        with tf.control_dependencies([start]):
            first, *others = parts = next_parts()
        with tf.device(HOST), tf.control_dependencies([each.weights for each in parts]):
            counted = self._seconds.assign_add(_now() - start, read_value=False)
        with tf.device(first.weights.device), tf.control_dependencies([counted]):
            return [first._replace(weights=tf.identity(first.weights)), *others]

    def seconds(self, after: Tensor) -> Tensor:
        """Returns the sum, once the tensor `after` is computed."""
        with tf.device(HOST), tf.control_dependencies([after]):
            return self._seconds.read_value()


def _now() -> Tensor:
    """Returns the time in seconds. Determinism forbids TensorFlow's clock, which needs no lock."""
    # TensorFlow has no public name for this function.
    if importlib.import_module("tensorflow.python.framework.config").is_op_determinism_enabled():
        return tf.ensure_shape(tf.numpy_function(time.time, [], tf.float64), [])
    return tf.timestamp()
