"""Batches for a Session in another process, such as a TPU's, which cannot run the pipeline."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import replace
from typing import Any

from runner.config.system import System
from runner.data.pipeline import Batch, Batches
from runner.data.pipeline.cached import CachedBatches
from runner.data.reader import Division, Part, Reader
from runner.engine.runtime import Runtime
from runner.lazy import Array, np, tf, v1
from runner.tflex.layout import HOST
from runner.tflex.workers.team import Team

_MESSAGE_BYTES = 256 << 20
"""The most that one run is fed, unless one example is larger. A protobuf holds under 2 GB."""


class _Inbox:
    """A queue of examples on one remote `host`, which gets some `rows` of each batch."""

    def __init__(self, host: str, rows: Sequence[slice], like: Batch) -> None:
        self._host, self._like, tensors = host, like, tf.nest.flatten(like)
        self._rows = np.concatenate([np.arange(each.start, each.stop) for each in rows])
        example_bytes = sum(x.shape[1:].num_elements() * x.dtype.size for x in tensors)
        self._message_rows = max(1, _MESSAGE_BYTES // example_bytes)
        with tf.device(host):
            shapes = [x.shape[1:] for x in tensors]
            self._queue = tf.queue.FIFOQueue(-1, [x.dtype for x in tensors], shapes)
            self._given = [v1.placeholder(x.dtype, [None, *x.shape[1:]]) for x in tensors]
            self._put = self._queue.enqueue_many(self._given)
            self.clear = tf.group(self._queue.dequeue_many(self._queue.size()))

    def send(self, session: Any, batch: Sequence[Array]) -> None:
        """Queues this host's rows of a flattened batch."""
        for start in range(0, len(self._rows), self._message_rows):
            rows = self._rows[start : start + self._message_rows]
            session.run(self._put, {x: a[rows] for x, a in zip(self._given, batch, strict=True)})

    def take(self) -> Batch:
        """Returns tensors that hold this host's rows of the next batch."""
        with tf.device(self._host):
            return tf.nest.pack_sequence_as(self._like, self._queue.dequeue_many(len(self._rows)))


class Relay:
    """Runs the input pipeline in a local Session, and sends its batches to the remote one.

    A thread sends the batches of the next run while this one computes. `make` builds the pipeline,
    and the `division`'s devices are remote hosts. A Relay has the methods of `Reader`, and is used
    in its place.

    Attributes:
        count: A placeholder for the number of batches that a run takes.
        towers: The towers that each host feeds.
        like: A part in the local graph, for its dtypes and shapes.
    """

    def __init__(
        self, make: Callable[[], Batches | CachedBatches], division: Division, system: System
    ) -> None:
        with tf.Graph().as_default() as graph:
            self._batches = Reader(make(), replace(division, devices=(HOST,)))
            self._next = self._batches.next()
            rows = division.rows(self._next.weights.shape[0])
            self.like = Part.of(self._next, rows[0])
        session = v1.Session(graph=graph, config=v1.ConfigProto(device_count={"GPU": 0}))
        self._local = Runtime(session, Team(), system, self._batches)
        self.skipped, self.count = self._batches.skipped, v1.placeholder(tf.int32, [], "batches")
        self.towers: dict[str, list[int]] = {}
        for tower, host in enumerate(division.devices):
            self.towers.setdefault(host, []).append(tower)
        self._inboxes = {
            host: _Inbox(host, [rows[n] for n in towers], self._next)
            for host, towers in self.towers.items()
        }
        self._sender = futures.ThreadPoolExecutor(1, "relay")
        self._sendings: deque[futures.Future[None]] = deque()

    def next(self) -> Batch:
        return self._inboxes[HOST].take()

    def parts(self) -> list[Part]:
        found = {n: part for host in self.towers for n, part in self.parts_on(host).items()}
        return [found[tower] for tower in sorted(found)]

    def parts_on(self, host: str) -> dict[int, Part]:
        """Returns the next part of each tower that `host` feeds."""
        batch, size = self._inboxes[host].take(), self.like.weights.shape[0]
        with tf.device(host):
            return {
                tower: Part.of(batch, slice(n * size, (n + 1) * size))
                for n, tower in enumerate(self.towers[host])
            }

    def feeds(self, count: int) -> dict[Any, Any]:
        """Waits until the next `count` batches have arrived, and has as many more sent.

        So a bad example raises here, and no run is left waiting for a batch that never comes.
        """
        while len(self._sendings) < 2 * count:
            self._sendings.append(self._sender.submit(self._send))
        for _ in range(count):
            self._sendings.popleft().result()
        return {self.count: count}

    def seek(self, session: Any, position: int) -> None:
        futures.wait([each for each in reversed(self._sendings) if not each.cancel()])
        self._sendings.clear()
        self._remote = session
        session.run([inbox.clear for inbox in self._inboxes.values()])
        self._batches.seek(self._local, position)

    def stop(self, session: Any) -> None:
        self._sender.shutdown(cancel_futures=True)
        self._local.close()

    def explain(self, error: Any) -> None:
        """Returns None: the remote Session reads no data, so the data cannot cause its errors."""

    def _send(self) -> None:
        batch = self._local.run(tf.nest.flatten(self._next))
        for inbox in self._inboxes.values():
            inbox.send(self._remote, batch)
