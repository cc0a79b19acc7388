"""Batches for a Session in another process, such as a TPU's, which cannot run the pipeline."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from runner.config.system import System
from runner.data.pipeline import Batch, Batches
from runner.data.reader import Reader
from runner.engine.runtime import Runtime
from runner.lazy import np, tf, v1
from runner.tflex.team import Team


class Relay:
    """Runs the input pipeline in a local Session, and feeds its batches to the remote one.

    `make` builds the pipeline. A Relay has the methods of `Reader`, and is used in its place.

    Attributes:
        stacked: Placeholders in the default graph, for several batches stacked on a new first axis.
    """

    def __init__(self, make: Callable[[], Batches], system: System) -> None:
        with tf.Graph().as_default() as graph:
            self._batches = Reader(make())
            self._next = self._batches.next()
        session = v1.Session(graph=graph, config=v1.ConfigProto(device_count={"GPU": 0}))
        self._runtime = Runtime(session, Team(), system, self._batches)
        self.stacked = tf.nest.map_structure(
            lambda x: v1.placeholder(x.dtype, [None, *x.shape]), self._next
        )
        self.skipped = self._batches.skipped

    def next(self) -> Batch:
        return tf.nest.map_structure(lambda x: x[0], self.stacked)

    def feeds(self, count: int) -> dict[Any, Any]:
        """Reads the next `count` batches, and returns them as a feed dictionary for `stacked`."""
        batches = [self._runtime.run(tf.nest.flatten(self._next)) for _ in range(count)]
        columns = map(np.stack, zip(*batches, strict=True))
        return dict(zip(tf.nest.flatten(self.stacked), columns, strict=True))

    def seek(self, session: Any, position: int) -> None:
        self._batches.seek(self._runtime, position)

    def stop(self, session: Any) -> None:
        self._runtime.close()

    def explain(self, error: Any) -> None:
        """Returns None: the remote Session reads no data, so the data cannot cause its errors."""
