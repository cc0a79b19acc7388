"""Takes batches from the input pipeline, in a Session."""

from __future__ import annotations

from typing import Any

from runner.data.pipeline import Batch, Batches
from runner.lazy import tf, v1


class Reader:
    """An iterator over `batches` in the default graph, which can start at any position."""

    def __init__(self, batches: Batches) -> None:
        self._batches, self.skipped, self.explain = batches, batches.skipped, batches.explain
        self._iterator = v1.data.make_initializable_iterator(batches.dataset)
        # An iterator has no public name for its resource, which its initializer takes second.
        self._destroy = tf.raw_ops.DestroyResourceOp(resource=self._iterator.initializer.inputs[1])

    def next(self) -> Batch:
        """Returns tensors that hold the next batch each time they are run."""
        return self._iterator.get_next()

    def feeds(self, count: int) -> dict[Any, Any]:
        """Returns what a run that takes `count` batches must be fed: nothing."""
        return {}

    def seek(self, session: Any, position: int) -> None:
        """Has the next batch start at `position`. Nothing before it is read."""
        session.run(self._iterator.initializer, {self._batches.start: position})
        self._batches.failures.clear()

    def stop(self, session: Any) -> None:
        """Ends the threads that read ahead, which must not outlive the interpreter."""
        session.run(self._destroy)
