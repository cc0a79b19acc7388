"""Layout: how a batch is spread over devices, threads and workers.

A tower is one copy of the network, for a share of the batch. A replica is one copy of the
variables, on one device, for the towers that run there. The split changes floating-point rounding,
so it follows fixed rules and never measured speed, which keeps runs reproducible.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

from runner.config.cores import usable_cores
from runner.config.system import System
from runner.lazy import Tensor, tf, v1
from runner.tflex import loops, precision
from runner.tflex.devices import Towers, configured, device_of, on_cpu
from runner.tflex.workers import peers
from runner.tflex.workers.team import Team

log = logging.getLogger(__name__)

HOST = "/device:CPU:0"

_MIN_LANE_EXAMPLES = 16
"""The smallest share of a batch that is worth a CPU thread of its own."""

StepBuilder = Callable[[Callable[[], Any], Tensor], tuple[Tensor, Any]]
"""Builds a training step: (next_parts, learning_rate) -> (vector of metrics, update op)."""


class Feed(Protocol):
    """Where batches come from."""

    def parts(self) -> Sequence[Any]:
        """Returns tensors that hold each tower's part of the next batch each time they are run."""


@dataclass(frozen=True)
class Layout:
    """The towers that this process splits its batches over, and the workers that it trains with.

    Attributes:
        batch_size: The examples in one batch of this process, over all its towers.
        xla: Whether each tower's function is compiled with XLA.
        replicas: The towers of each replica. Its variables are on the device of the first.
        all_replicas: The number of replicas over all workers.
        uses_nccl: Whether gradients are summed by NCCL, and not by TensorFlow's own ring.
    """

    is_remote: ClassVar[bool] = False
    """Whether the Session may run in another process, where the input pipeline cannot run."""

    towers: Towers
    batch_size: int
    xla: bool
    team: Team
    replicas: Sequence[Sequence[int]]
    all_replicas: int
    uses_nccl: bool

    @classmethod
    def of(cls, system: System, team: Team, *, is_separable: bool) -> Layout:
        """Returns the CPU or GPU layout that `system` asks for.

        On the CPU, several single-threaded ops are faster than one multi-threaded op. So if
        `is_separable`, which means that the examples of a batch do not interact, each tower is
        split further into lanes: smaller towers, at most one for each thread. The lanes
        of a tower share its replica.
        """
        towers = configured(system)
        _note_sharing(towers, system)
        precision.check(system, towers.kind)
        lanes = 1
        if towers.kind == "CPU" and team.count > 1:  # The server's devices and threads are fixed.
            towers = replace(towers, cores=towers.cores[: team.cpu_devices])
        elif towers.kind == "CPU":
            threads, size = system.threads or usable_cores(), system.batch_size_per_gpu
            most = min(threads // towers.count, size // _MIN_LANE_EXAMPLES) if is_separable else 1
            lanes = next((each for each in range(most, 1, -1) if size % each == 0), 1)
            count = towers.count * lanes
            towers = on_cpu(count, max(1, threads // count))
        indices, devices = range(towers.count), min(towers.count, len(towers.cores))
        replicas = [
            indices[n : n + lanes] if lanes > 1 else indices[n::devices]
            for n in range(0, devices, lanes)
        ]
        joint = peers.compare(team, towers, len(replicas), system)
        return cls(towers, system.batch_size, system.xla is True, team, replicas, *joint)

    @property
    def devices(self) -> list[str]:
        """The device of each replica."""
        return [device_of(self.towers, towers[0]) for towers in self.replicas]

    @property
    def input_devices(self) -> list[str]:
        """Where each tower's part of a batch goes. A replica alone on the host needs no copies."""
        count = self.towers.count
        if self.devices == [HOST]:
            return [HOST] * count
        return [device_of(self.towers, n) for n in range(count)]

    def session(self, graph: Any, *, trains: bool, log_device_placement: bool) -> Any:
        """Returns a Session that can run what the other methods build."""
        options = {"log_device_placement": log_device_placement}
        if trains and self.towers.kind == "CPU":
            options["graph_options"] = _fusing_only()
        return self.team.session(graph, self.towers, **options)

    def compiled(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Returns the pure function `fn`, compiled if the layout uses XLA."""
        return tf.function(fn, jit_compile=True, autograph=False) if self.xla else fn

    def cat(self, fn: Callable[..., Any], shared: Sequence[Any], parts: Sequence[Any]) -> Any:
        """Runs `fn` on each tower, and concatenates the results on the host.

        `fn` takes the item of `shared` for the tower's replica, and the tower's item of `parts`.
        """
        results = self._on_towers(fn, shared, parts)
        with tf.device(HOST):
            return tf.nest.map_structure(lambda *each: tf.concat(each, 0), *results)

    def mean(
        self, fn: Callable[..., Any], shared: Sequence[Any], parts: Sequence[Any]
    ) -> list[Any]:
        """Like `cat`, but averages within each replica. Use it in a step of `loop`.

        A replica with more towers than others is scaled up, so `combine` counts each tower alike.
        """
        results, means = self._on_towers(fn, shared, parts), []
        usual = self.towers.count * self.team.count / self.all_replicas

        def mean(*tensors: Tensor) -> Tensor:
            total = tf.add_n(tensors) if len(tensors) > 1 else tensors[0]
            return total if usual == 1 else total / usual

        for device, towers in zip(self.devices, self.replicas, strict=True):
            with tf.device(device):
                means.append(tf.nest.map_structure(mean, *(results[n] for n in towers)))
        return means

    def combine(self, nests: Sequence[Any]) -> Sequence[Any]:
        """Gives each replica the mean of all workers' replicas' `nests`, in a step of `loop`."""
        return self.team.mean(nests, self.devices, self.all_replicas, nccl=self.uses_nccl)

    def loop(self, step: StepBuilder, feed: Feed, rates: Tensor, count: Tensor) -> Tensor:
        """Builds a loop of `count` training steps, in which step i has learning rate `rates[i]`.

        Returns a matrix with one row for each of `rates`. The first `count` hold the steps'
        metrics.
        """
        return loops.repeat(lambda index: step(feed.parts, rates[index]), count, rates.shape[0])

    def placements(self) -> list[tuple[str, str]]:
        """Returns each tower's name and device, for display."""
        return [(f"tower {n}", device_of(self.towers, n)) for n in range(self.towers.count)]

    def _on_towers(
        self, fn: Callable[..., Any], shared: Sequence[Any], parts: Sequence[Any]
    ) -> list[Any]:
        owned = {n: own for own, towers in zip(shared, self.replicas, strict=True) for n in towers}
        results = []
        for n, part in enumerate(parts):
            with tf.device(device_of(self.towers, n)), v1.name_scope(f"tower{n}"):
                results.append(fn(owned[n], part))
        return results

    def __str__(self) -> str:
        text = f"{self.towers.count} x {self.towers.kind}"
        if self.team.count > 1:
            text = f"{self.team.count} workers of {text}"
        if threads := self.towers.threads:
            text += " of 1 thread" if threads == 1 else f" of {threads} threads"
        if self.all_replicas > 1:
            text += f", {self.all_replicas} replicas"
        return f"{text}, XLA" if self.xla else text


def _fusing_only() -> Any:
    """Returns the options under which TensorFlow fuses ops, and rewrites a graph in no other way.

    Its other rewrites are slow on a deep graph, and all of them together gain a CPU's step at most
    about 5%.
    """
    options = v1.GraphOptions(optimizer_options={"opt_level": v1.OptimizerOptions.L0})
    options.rewrite_options.optimizers.extend(["pruning", "remap"])
    options.rewrite_options.meta_optimizer_iterations = options.rewrite_options.ONE
    return options


def _note_sharing(towers: Towers, system: System) -> None:
    """Logs a notice if there are more towers than devices."""
    if towers.count > (1 if towers.kind == "CPU" else len(towers.cores)):
        shared = "the CPU" if towers.kind == "CPU" else f"{len(towers.cores)} {towers.kind}s"
        log.info(
            "%d towers share %s; the batch is still %d.",
            *(towers.count, shared, system.batch_size),
            extra={"once": True},
        )
