"""Takes batches from the input pipeline, in a Session, and divides them among towers."""

from __future__ import annotations

import importlib
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.data.pipeline import Batch, Batches
from runner.data.pipeline.batches import plainly
from runner.data.pipeline.cached import CachedBatches
from runner.lazy import Tensor, tf, v1
from runner.tflex.layout import HOST


class Part(NamedTuple):
    """One tower's share of a batch.

    Attributes:
        fields, weights: As in `Batch`.
        position: The place of its first example in the stream. Random seeds are made from it, and
            kernels read those on the host, so it stays there.
    """

    fields: dict[str, Tensor]
    weights: Tensor
    position: Tensor

    @classmethod
    def of(cls, batch: Batch, rows: slice) -> Part:
        """Returns some `rows` of a batch."""
        fields, weights = tf.nest.map_structure(lambda x: x[rows], (batch.fields, batch.weights))
        return cls(fields, weights, batch.positions[rows.start])


@dataclass(frozen=True)
class Division:
    """How each batch is divided among towers. By default, it stays whole and on the host.

    Attributes:
        devices: Where each tower's part goes.
        prepare: What is done to the whole batch first, on the host.
        overlap: The rows that `prepare` appends. Each part runs so far into the next.
    """

    devices: Sequence[str] = (HOST,)
    prepare: Callable[[Batch], Batch] = lambda batch: batch
    overlap: int = 0

    def rows(self, total: int) -> list[slice]:
        """Returns each tower's rows of a prepared batch, which has `total` rows."""
        size = (total - self.overlap) // len(self.devices)
        return [slice(n * size, (n + 1) * size + self.overlap) for n in range(len(self.devices))]


WHOLE = Division()


class Reader:
    """An iterator over `batches` in the default graph, which can start at any position.

    A part that goes to another device than the host is copied there ahead, in the background.
    """

    def __init__(self, batches: Batches | CachedBatches, division: Division = WHOLE) -> None:
        self._batches, self.skipped, self.explain = batches, batches.skipped, batches.explain
        self._division, self._is_on_host = division, set(division.devices) == {HOST}
        with tf.device(HOST):
            if self._is_on_host:
                self._iterator = v1.data.make_initializable_iterator(batches.dataset)
                # The iterator's resource has no public name. Its initializer takes it second.
                resource = self._iterator.initializer.inputs[1]
                self._stop = tf.raw_ops.DestroyResourceOp(resource=resource)
            else:
                self._limit = v1.placeholder_with_default(tf.constant(-1, tf.int64), [])
                self._iterator = self._copying_iterator()
                self._stop = [each.has_value() for each in self._iterator.get_next_as_optional()]
        self._initializer = self._iterator.initializer

    def next(self) -> Batch:
        """Returns tensors that hold the next whole batch each time, if all of it is on the host."""
        with tf.device(HOST):
            return self._division.prepare(self._iterator.get_next())

    def parts(self) -> list[Part]:
        """Returns tensors that hold each tower's part of the next batch. Run all or none."""
        if self._is_on_host:
            with tf.device(HOST):
                batch = self.next()
                return [
                    Part.of(batch, rows) for rows in self._division.rows(batch.weights.shape[0])
                ]
        whole, *copies = self._iterator.get_next()
        parts = []
        for device, copy, rows in zip(self._division.devices, copies, self._rows, strict=True):
            with tf.device(HOST):
                position = whole.positions[rows.start]
            # The readers take turns, so the host's must be run even where no position is needed.
            with tf.device(device), tf.control_dependencies([whole.positions]):
                fields = {name: _with_rows(x, rows) for name, x in copy.fields.items()}
                parts.append(Part(fields, _with_rows(copy.weights, rows), position))
        return parts

    def feeds(self, count: int) -> dict[Any, Any]:
        """Returns what a run that takes `count` batches must be fed: nothing."""
        return {}

    def seek(self, session: Any, position: int) -> None:
        """Has the next batch start at `position`. Nothing before it is read."""
        self._batches.failures.clear()
        session.run(self._initializer, {self._batches.start: position})

    def stop(self, session: Any) -> None:
        """Ends the threads that read ahead, which must not outlive the interpreter."""
        if not self._is_on_host:
            # Closing a Session during a copy crashes, so each device reads to the end of nothing.
            session.run(self._initializer, {self._batches.start: 0, self._limit: 0})
        session.run(self._stop)

    def _copying_iterator(self) -> Any:
        """Returns an iterator that gives the host each batch, and then each device its rows."""
        dataset = self._batches.dataset.map(plainly(self._division.prepare))
        total = dataset.element_spec.weights.shape[0]
        self._rows = self._division.rows(total)
        bounds = [(0, total, total), *((each.start, each.stop, 0) for each in self._rows)]

        def pieces(batch: Batch) -> Any:
            def piece(bound: Tensor) -> Batch:
                start, stop, positions = tf.unstack(bound)
                rows = tf.nest.map_structure(lambda x: x[start:stop], batch)
                return rows._replace(positions=batch.positions[:positions])

            return tf.data.Dataset.from_tensor_slices(tf.constant(bounds)).map(plainly(piece))

        # This is what `tf.distribute` feeds GPUs with. TensorFlow has no public name for it.
        module = importlib.import_module("tensorflow.python.data.ops.multi_device_iterator_ops")
        devices, dataset = [HOST, *self._division.devices], dataset.flat_map(plainly(pieces))
        dataset = dataset.take(self._limit)
        with warnings.catch_warnings():
            # It looks up an option that is not set here, and warns that a graph may hide options.
            warnings.filterwarnings("ignore", "To make it possible to preserve tf.data options")
            return module.MultiDeviceIterator(dataset, devices, source_device=HOST)


def _with_rows(x: Tensor, rows: slice) -> Tensor:
    return tf.ensure_shape(x, [rows.stop - rows.start, *x.shape[1:]])
