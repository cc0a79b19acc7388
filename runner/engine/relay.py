"""Batches for a Session in another process, where the input pipeline cannot run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from runner.config.system import System
from runner.data.pipeline import Batch, Batches
from runner.engine.runtime import Runtime
from runner.lazy import np, tf, v1
from runner.tflex.team import Team


class Relay:
    """Runs the `Batches` that `make` builds in a Session of their own, and stands in for them.

    Attributes:
        stacked: Placeholders in the default graph, for some batches along a new first axis.
    """

    def __init__(self, make: Callable[[], Batches], system: System) -> None:
        with tf.Graph().as_default() as graph:
            self._batches = make()
            self._next = self._batches.next()
        session = v1.Session(graph=graph, config=v1.ConfigProto(device_count={"GPU": 0}))
        self._runtime = Runtime(session, Team(), system, self._batches)
        self.stacked = Batch(*(v1.placeholder(x.dtype, [None, *x.shape]) for x in self._next))
        self.skipped = self._batches.skipped

    def next(self) -> Batch:
        return Batch(*(each[0] for each in self.stacked))

    def feeds(self, count: int) -> dict[Any, Any]:
        batches = [self._runtime.run(self._next) for _ in range(count)]
        return dict(zip(self.stacked, map(np.stack, zip(*batches, strict=True)), strict=True))

    def seek(self, session: Any, position: int) -> None:
        self._batches.seek(self._runtime, position)

    def stop(self, session: Any) -> None:
        self._runtime.close()

    def explain(self, error: Any) -> None:
        """No error of the other Session lies in the data."""
