"""The variables that training keeps besides the network's."""

from __future__ import annotations

from typing import Any

from runner.lazy import tf, v1


def filled(name: str, value: float, dtype: Any, shape: Any = ()) -> Any:
    """Adds an untrained variable to the graph, under exactly `name`, even from inside a loop."""
    with tf.init_scope(), v1.name_scope(None):
        return v1.Variable(tf.fill(shape, tf.constant(value, dtype)), trainable=False, name=name)
