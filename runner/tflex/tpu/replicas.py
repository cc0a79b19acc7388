"""Runs training and inference on a TPU.

A replica is one copy of the compiled program, on one or more cores. During training, each host
machine feeds batches to its replicas through their infeed queues.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from runner.config.system import System
from runner.errors import UserError
from runner.lazy import Tensor, tf, v1
from runner.tflex import loops, precision
from runner.tflex.devices import Towers
from runner.tflex.layout import Layout, StepBuilder
from runner.tflex.tpu import topology
from runner.tflex.tpu.address import LOCAL, SCHEME
from runner.tflex.workers.cluster import answers_at
from runner.tflex.workers.team import Team

_JOB = "worker"
_CONNECT_SECONDS = 5


@dataclass(frozen=True)
class Replicas(Layout):
    """The Layout of a TPU, in which each replica is one tower.

    Attributes:
        assignment: TensorFlow's `DeviceAssignment` of replicas to cores.
        hosts: `local`, or each host's address.
    """

    is_remote: ClassVar[bool] = True

    assignment: Any
    hosts: Sequence[str]

    @classmethod
    def on(cls, system: System, hosts: Sequence[str], cores: Any) -> Replicas:
        """Returns the layout that `system` asks for. `cores` is the TPU's `Topology`."""
        precision.check(system, "TPU")
        assignment = topology.assign(cores, system)
        count = assignment.num_replicas
        towers = Towers(count, "TPU", tuple(range(count)))
        size = system.batch_size_per_gpu * count
        return cls(towers, size, True, Team(), [range(count)], count, False, assignment, hosts)

    @property
    def devices(self) -> list[str]:
        """The graph has one set of variables and one step, which TensorFlow itself replicates."""
        return [""]

    @property
    def input_devices(self) -> list[str]:
        """The host of each replica."""
        return [self.assignment.host_device(n, job=self._job) for n in range(self.towers.count)]

    def session(self, graph: Any, *, trains: bool, log_device_placement: bool) -> Any:
        return _session(graph, self.hosts, log_device_placement=log_device_placement)

    def compiled(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `fn`, since all that a replica runs is compiled."""
        return fn

    def cat(self, fn: Callable[..., Any], shared: Sequence[Any], parts: Sequence[Any]) -> Any:
        def replica(*tensors: Tensor) -> Any:
            return fn(shared[0], self._packed(parts[0], tensors))

        results = self._replicate(replica, list(map(tf.nest.flatten, parts)))
        return tf.nest.map_structure(lambda *each: tf.concat(each, 0), *results)

    def mean(
        self, fn: Callable[..., Any], shared: Sequence[Any], parts: Sequence[Any]
    ) -> list[Any]:
        """Only calls `fn`, since `loop` has already given each replica its own part of a batch."""
        return [fn(shared[0], parts[0])]

    def combine(self, nests: Sequence[Any]) -> Sequence[Any]:
        count = self.towers.count
        return tf.nest.map_structure(lambda x: v1.tpu.cross_replica_sum(x) / count, nests)

    def loop(self, step: StepBuilder, feed: Any, rates: Tensor, count: Tensor) -> Tensor:
        """Runs the loop on each replica, while the hosts enqueue what `feed`, a Relay, has sent."""
        like = tf.nest.flatten(feed.like)

        def next_parts() -> list[Any]:
            with tf.device(v1.tpu.core(0)):
                tensors = dequeue([x.dtype for x in like], [x.shape for x in like])
            return [self._packed(feed.like, tensors)]

        def replica(rates: Tensor, count: Tensor) -> Tensor:
            return loops.repeat(lambda index: step(next_parts, rates[index]), count, rates.shape[0])

        rows = self._replicate(replica, [[rates, count]] * self.towers.count)[0]
        with tf.control_dependencies([self._queue(feed, host) for host in feed.towers]):
            return tf.identity(rows)

    def placements(self) -> list[tuple[str, str]]:
        cores = range(self.assignment.num_cores_per_replica)
        return [
            (f"replica {n}", ", ".join(self.assignment.tpu_device(n, c, self._job) for c in cores))
            for n in range(self.towers.count)
        ]

    @property
    def _job(self) -> str | None:
        return None if LOCAL in self.hosts else _JOB

    def _replicate(self, fn: Callable[..., Any], inputs: list[list[Tensor]]) -> list[Any]:
        """Returns each replica's result of `fn`. A dict around it preserves its nesting."""
        results = v1.tpu.replicate(
            lambda *each: {"result": fn(*each)}, inputs, device_assignment=self.assignment
        )
        return [each["result"] for each in results]

    def _queue(self, feed: Any, host: str) -> Tensor:
        """Builds the loop in which `host` enqueues its replicas' parts of every batch."""

        def queue_one(index: Tensor) -> Tensor:
            ops = [
                enqueue(tf.nest.flatten(part), self.assignment.tpu_ordinal(n))
                for n, part in feed.parts_on(host).items()
            ]
            with tf.control_dependencies(ops):
                return index + 1

        with tf.device(host):
            return tf.while_loop(
                lambda index: index < feed.count, queue_one, [0], parallel_iterations=1
            )[0]

    def _packed(self, like: Any, tensors: Sequence[Tensor]) -> Any:
        return tf.nest.pack_sequence_as(like, list(map(self._partitioned, tensors)))

    def _partitioned(self, x: Tensor) -> Tensor:
        """Spreads the rows of images over a replica's cores. XLA spreads the layers to match."""
        cores = self.assignment.num_cores_per_replica
        if cores == 1 or x.shape.rank != 4:
            return x
        # TensorFlow has no public name for this module.
        sharding = importlib.import_module(
            "tensorflow.python.compiler.xla.experimental.xla_sharding"
        )
        return sharding.split(x, 1, cores, use_sharding_op=True)

    def __str__(self) -> str:
        return f"{self.towers.count} x TPU of {self.assignment.num_cores_per_replica} cores"


def enqueue(tensors: Sequence[Tensor], ordinal: int) -> Any:
    """Returns the op that queues a batch for one of this host's cores."""
    shapes = [each.shape for each in tensors]
    return tf.raw_ops.InfeedEnqueueTuple(inputs=tensors, shapes=shapes, device_ordinal=ordinal)


def dequeue(dtypes: Sequence[Any], shapes: Sequence[Any]) -> list[Tensor]:
    """Returns the batch that is next in this core's queue."""
    return tf.raw_ops.InfeedDequeueTuple(dtypes=dtypes, shapes=shapes)


def initialize(hosts: Sequence[str]) -> Any:
    """Resets the TPU, which drops whatever it holds, and returns its `Topology`."""
    if LOCAL in hosts and not tf.config.list_physical_devices("TPU"):
        raise UserError(
            "TensorFlow finds no TPU on this machine. On a TPU VM, install tensorflow-tpu and "
            "libtpu in place of tensorflow: it ends at 2.20, and cannot be installed beside "
            "another. A program that imports TensorFlow itself must first set "
            "NEXT_PLUGGABLE_DEVICE_USE_C_API=true and TF_PLUGGABLE_DEVICE_LIBRARY_PATH. "
            "Elsewhere, set system.device=cpu."
        )
    for host in hosts:
        if host != LOCAL and not answers_at(host, _CONNECT_SECONDS):
            raise UserError(f"no TPU answers at {host}. Check system.tpu.name, and any tunnel.")
    with tf.Graph().as_default() as graph, _session(graph, hosts) as session:
        if not any(device.device_type == "TPU" for device in session.list_devices()):
            raise UserError(f"the server at {hosts[0]} has no TPU. Check system.tpu.name.")
        serialized = session.run(v1.tpu.initialize_system(job=None if LOCAL in hosts else _JOB))
    return tf.tpu.experimental.Topology(serialized=serialized)


def _session(graph: Any, hosts: Sequence[str], **options: Any) -> Any:
    config = v1.ConfigProto(allow_soft_placement=True, isolate_session_state=True, **options)
    if LOCAL in hosts:
        return v1.Session("", graph, config)
    config.cluster_def.CopyFrom(tf.train.ClusterSpec({_JOB: list(hosts)}).as_cluster_def())
    return v1.Session(SCHEME + hosts[0], graph, config)
