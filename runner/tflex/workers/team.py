"""Lets workers exchange messages, and their replicas average tensors, through collective ops.

A worker is one process, and worker 0 is the chief. `Team` is the interface and also the trivial
team of one, so the same code runs with or without a cluster. `Member` is a worker among several.
"""

from __future__ import annotations

import functools
import itertools
import json
import logging
import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from runner.config.cores import usable_cores
from runner.config.system import System
from runner.errors import RunError, UserError
from runner.lazy import Tensor, np, tf, v1
from runner.tflex.devices import Towers, configured, session_config
from runner.tflex.workers import waiting
from runner.tflex.workers.cluster import Cluster, split

log = logging.getLogger(__name__)

DEFAULT_TIMEOUT = 300.0
_BUCKET_NUMBERS = 8 << 20
"""How many numbers go into one all-reduce, unless one tensor has more."""
_BLOCKS = (256, 1 << 16)
"""The bytes in a message's first block and in each later one. Collectives need fixed shapes."""
_WATCH_SECONDS = 2.0
_FAREWELL = "(leaving)"
"""The message that a leaving worker sends. A peer that expects another message raises on it."""


class Team:
    """A team of one process, which starts no server and has no peers to wait for."""

    index, count = 0, 1
    cpu_devices: int | None = None
    """How many virtual CPU devices its Sessions have, if a server has fixed that."""

    def __init__(self) -> None:
        self._keys = itertools.count(2)  # 1 is the group of `gather`.

    @staticmethod
    def of(system: System) -> Team:
        """Joins the cluster that is configured, if there is one."""
        cluster = Cluster.find(system)
        if len(cluster) > 1:
            return _member_of(cluster).joined(system)
        if system.num_workers > 1:
            raise UserError(
                "only the command line can start workers. From Python, start them yourself and "
                "set system.cluster.",
                system.origin("num_workers"),
            )
        return Team()

    @property
    def is_chief(self) -> bool:
        """Whether this worker is the one that saves, logs and takes commands."""
        return self.index == 0

    def gather(self, message: Any, *, patient: bool = False) -> list[Any]:
        """Sends a JSON `message`, waits for all workers to do so, and returns theirs in order.

        If `patient`, it waits past the timeout, for as long as the peers are alive.
        """
        return [message]

    def mean(
        self, nests: Sequence[Any], devices: Sequence[str], size: int, *, nccl: bool
    ) -> Sequence[Any]:
        """Averages nests of float32 tensors, and gives each device the same bits.

        Args:
            nests: One on each of this worker's `devices`.
            size: The number of devices over all workers. They form one group.
            nccl: Whether NCCL sums them, and not TensorFlow's own ring.
        """
        if size == 1:
            return nests
        group, means = next(self._keys), []
        keys = [next(self._keys) for _ in _buckets(tf.nest.flatten(nests[0]))]
        hint = "nccl" if nccl else "ring"
        options = {"group_size": size, "group_key": group, "communication_hint": hint}
        for nest, device in zip(nests, devices, strict=True):
            with tf.device(device):
                tensors = _all_reduced(tf.nest.flatten(nest), keys, options)
            means.append(tf.nest.pack_sequence_as(nest, tensors))
        return means

    def session(self, graph: Any, towers: Towers, **options: Any) -> Any:
        """Returns a Session that can run `mean`."""
        return v1.Session(graph=graph, config=session_config(towers, **options))

    def wait_for(self, work: Callable[[], Any], *, patient: bool = False) -> Any:
        """Runs `work`, which may block on peers. Raises a RunError if one dies or stalls."""
        return work()

    def leave(self) -> None:
        """Tells the peers that this worker is leaving, and waits until they no longer need it."""


@functools.cache  # TensorFlow cannot stop a server, so a process keeps the one that it starts.
def _member_of(cluster: Cluster) -> Member:
    return Member(cluster)


class Member(Team):
    """One of several workers. All must call its methods in the same order."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__()
        self._cluster, self.index, self.count = cluster, cluster.index, len(cluster)
        self._server: Any = None
        self._exchanging = threading.Lock()

    def joined(self, system: System) -> Member:
        """Starts this worker's server unless it is running, and waits for the peers' servers."""
        limit = system.run_timeout() or DEFAULT_TIMEOUT
        # Give up a little early, since finding out which peer has failed takes time too.
        self._limit, self._timeout = limit, max(limit - 2, limit / 2)
        if self._server is None:
            self._start(system)
            deadline = time.monotonic() + limit
            while absent := self._cluster.silent_peers():
                if time.monotonic() > deadline:
                    raise RunError(
                        f"{self._cluster.name_of(*absent)} did not join within {limit:g} s. Start "
                        "the same command there, check the address, or raise system.timeout."
                    )
                log.info("Waiting for the other workers to join.", extra={"once": True})
                time.sleep(0.1)
        return self

    def gather(self, message: Any, *, patient: bool = False) -> list[Any]:
        exchange = functools.partial(self._exchange, json.dumps(message).encode() + b"\n")
        messages = list(map(json.loads, self.wait_for(exchange, patient=patient)))
        leavers = [index for index, each in enumerate(messages) if each == _FAREWELL]
        if leavers and message != _FAREWELL:
            raise RunError(
                f"{self._cluster.name_of(*leavers)} was stopped. Repeat the command on all "
                "workers to resume."
            )
        return messages

    def session(self, graph: Any, towers: Towers, **options: Any) -> Any:
        config = v1.ConfigProto(isolate_session_state=True, **options)
        config.MergeFrom(self._config)
        return v1.Session(self._server.target, graph, config)

    def wait_for(self, work: Callable[[], Any], *, patient: bool = False) -> Any:
        outcome = waiting.started(work)
        deadline = math.inf if patient else time.monotonic() + self._timeout
        silent_since = math.inf
        while not waiting.ends_within(min(_WATCH_SECONDS, deadline - time.monotonic()), outcome):
            now = time.monotonic()
            if now >= min(deadline, silent_since + self._timeout):
                raise self._failure()
            if patient:
                silent_since = min(silent_since, now) if self._cluster.silent_peers() else math.inf
        errors = tf.errors
        try:
            return outcome.result()
        except (errors.UnavailableError, errors.AbortedError, errors.CancelledError) as error:
            raise self._failure() from error

    def leave(self) -> None:
        # Errors are ignored: a peer may finish the exchange and exit before this worker does.
        outcome = waiting.started(functools.partial(self.gather, _FAREWELL))
        while not (waiting.ends_within(_WATCH_SECONDS, outcome) or self._cluster.silent_peers()):
            pass
        time.sleep(0.2)

    def _exchange(self, line: bytes) -> list[bytes]:
        """Sends a `line`, and returns every worker's.

        It runs in a thread, so a signal cannot cut it short, and a farewell waits for its end.
        """
        received, start = [b""] * self.count, 0
        with self._exchanging:
            while not all(b"\n" in each for each in received):
                size = _BLOCKS[1] if start else _BLOCKS[0]
                block = np.frombuffer(line[start : start + size].ljust(size), np.int32)
                given, gathered = self._gathers[size]
                rows = self._messages.run(gathered, {given: block[None]})
                received = [old + row.tobytes() for old, row in zip(received, rows, strict=True)]
                start += size
        return received

    def _start(self, system: System) -> None:
        """Starts TensorFlow's server, and builds the small graph that `gather` runs."""
        cluster = self._cluster
        cluster.check_port()
        log.warning(
            "TensorFlow's server listens on port %d of every interface, with no authentication: "
            "whoever reaches it can run code here. Keep the cluster on a trusted network.",
            split(cluster.addresses[self.index])[1],
        )
        os.environ.setdefault("no_grpc_proxy", ",".join(split(a)[0] for a in cluster.addresses))
        towers = configured(system)
        self._config = config = session_config(towers)
        self.cpu_devices = config.device_count["CPU"]
        config.intra_op_parallelism_threads = system.threads or usable_cores()
        config.experimental.collective_group_leader = "/job:worker/replica:0/task:0"
        config.device_filters.append(f"/job:worker/task:{self.index}")
        jobs = {"worker": list(cluster.addresses)}
        self._server = tf.distribute.Server(jobs, "worker", self.index, config=config)
        with tf.Graph().as_default() as graph, tf.device("/device:CPU:0"):
            inputs = {size: v1.placeholder(tf.int32, [1, size // 4]) for size in _BLOCKS}
            self._gathers = {size: (each, self._gathered(each)) for size, each in inputs.items()}
        self._messages = self.session(graph, towers)

    def _gathered(self, block: Tensor) -> Tensor:
        return tf.raw_ops.CollectiveGatherV2(
            input=block,
            group_size=self.count,
            group_key=1,
            instance_key=next(self._keys),
            ordering_token=[],
            communication_hint="ring",
        )

    def _failure(self) -> RunError:
        """Returns the error for a failed exchange, naming any peers that no longer answer."""
        cluster = self._cluster
        if silent := cluster.silent_peers():
            cause = f"{cluster.name_of(*silent)} has died or is frozen"
        else:
            suspects = cluster.name_of(*cluster.peers)
            cause = f"this worker or {suspects} has stalled past system.timeout, {self._limit:g} s"
        if len(silent) < len(cluster.peers):
            time.sleep(1)  # Stay up while the other workers probe, or they would blame this one.
        return RunError(f"{cause}. Repeat the command on all workers to resume.")


def _all_reduced(
    tensors: Sequence[Tensor], keys: Sequence[int], options: dict[str, Any]
) -> list[Tensor]:
    """Returns the means of one device's `tensors`, through one collective op for each bucket."""
    means: list[Tensor] = []
    previous: list[Tensor] = []
    for bucket, key in zip(_buckets(tensors), keys, strict=True):
        packed = tf.concat([tf.reshape(each, [-1]) for each in bucket], 0)
        # NCCL deadlocks unless all devices start their collectives in the same order.
        with tf.control_dependencies(previous):
            packed = tf.raw_ops.CollectiveReduceV2(
                input=packed,
                instance_key=key,
                merge_op="Add",
                final_op="Div",
                ordering_token=[],
                **options,
            )
        previous = [packed]
        parts = tf.split(packed, [each.shape.num_elements() for each in bucket])
        means += map(tf.reshape, parts, (each.shape for each in bucket))
    return means


def _buckets(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Groups consecutive tensors into lists of about `_BUCKET_NUMBERS` numbers."""
    totals = itertools.accumulate(each.shape.num_elements() for each in tensors)
    pairs = zip(totals, tensors, strict=True)
    for _, bucket in itertools.groupby(pairs, lambda pair: pair[0] // _BUCKET_NUMBERS):
        yield [tensor for _, tensor in bucket]
