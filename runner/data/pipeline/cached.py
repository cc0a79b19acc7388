"""Batches of examples that are ready in memory, such as the features of frozen layers."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from runner.data.fields import Field, NamedArrays
from runner.data.pipeline.batches import Batch, options_for, plainly
from runner.data.pipeline.order import Order
from runner.lazy import Array, Tensor, np, tf, v1


class CachedExamples:
    """Room for `count` examples that have these `fields`. One that is never stored stays masked."""

    def __init__(self, fields: Mapping[str, Field], count: int) -> None:
        self.arrays = {name: np.zeros((count, *x.shape), x.dtype) for name, x in fields.items()}
        self.weights = np.zeros(count, np.float32)

    @staticmethod
    def bytes_for(fields: Mapping[str, Field], count: int) -> int:
        """Returns the memory that so many examples would take."""
        return count * sum(math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in fields.values())

    def store(self, indices: Array, examples: NamedArrays) -> None:
        """Keeps `examples` under their `indices` in the source."""
        self.weights[indices] = 1
        for name, array in self.arrays.items():
            array[indices] = examples[name]


class CachedBatches:
    """Stands in for `Batches`, whose arguments and attributes it has, and reads no file."""

    def __init__(
        self, examples: CachedExamples, order: Order, *, size: int, share: tuple[int, int]
    ) -> None:
        self._examples, self._order, self._size = examples, order, size
        self.skipped: set[int] = set()
        self.failures: dict[int, Exception] = {}
        self.start = v1.placeholder(tf.int64, [], "start")
        firsts = tf.data.Dataset.range(self.start + share[0] * size, order.stop, share[1] * size)
        self.dataset = firsts.map(plainly(self._batch)).prefetch(2).with_options(options_for(1))

    def explain(self, error: Any) -> None:
        """Returns None: the examples have been read already, so they cannot cause an error."""

    def _batch(self, first: Tensor) -> Batch:
        positions = first + tf.range(self._size, dtype=tf.int64)
        columns = [self._examples.weights, *self._examples.arrays.values()]

        def rows_at(positions: Array) -> list[Array]:
            is_real = positions < self._order.stop
            indices = self._order.indices(np.where(is_real, positions, 0))
            weights, *values = (each[indices] for each in columns)
            return [weights * is_real, *values]

        types = [tf.as_dtype(each.dtype) for each in columns]
        rows = tf.numpy_function(rows_at, [positions], types, stateful=False)
        weights, *values = (
            tf.ensure_shape(x, [self._size, *column.shape[1:]])
            for x, column in zip(tf.nest.flatten(rows), columns, strict=True)
        )
        return Batch(dict(zip(self._examples.arrays, values, strict=True)), weights, positions)
