"""Layout: how a batch is spread over devices, threads and workers.

A tower is one copy of the network, for a share of the batch. The split changes floating-point
rounding, so it follows fixed rules and never measured speed, which keeps runs reproducible.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol

from runner.config.cores import usable_cores
from runner.config.system import System
from runner.lazy import Tensor, tf
from runner.tflex import loops, precision
from runner.tflex.devices import Towers, configured, device_of, on_cpu
from runner.tflex.parallel import para_cat, para_mean
from runner.tflex.team import Team

log = logging.getLogger(__name__)

_MIN_LANE_EXAMPLES = 16
"""The smallest share of a batch that is worth a CPU thread of its own."""

StepBuilder = Callable[[Callable[[], Any], Tensor], tuple[Tensor, Any]]
"""Builds a training step: (next_batch, learning_rate) -> (vector of metrics, update op)."""


class Feed(Protocol):
    """Where batches come from."""

    def next(self) -> Any:
        """Returns tensors that hold the next batch each time they are run."""


@dataclass(frozen=True)
class Layout:
    """The towers that this process splits its batches over, and the workers that it trains with.

    Attributes:
        batch_size: The examples in one batch of this process, over all its towers.
        xla: Whether each tower's function is compiled with XLA.
    """

    is_remote: ClassVar[bool] = False
    """Whether the Session may run in another process, where the input pipeline cannot run."""

    towers: Towers
    batch_size: int
    xla: bool
    team: Team

    @classmethod
    def of(cls, system: System, team: Team, *, is_separable: bool) -> Layout:
        """Returns the CPU or GPU layout that `system` asks for.

        On the CPU, several single-threaded ops are faster than one multi-threaded op. So if
        `is_separable`, which means that the examples of a batch do not interact, each tower is
        split further into lanes: smaller towers, at most one for each thread.
        """
        towers = configured(system)
        _note_sharing(towers, system)
        precision.check(system, towers.kind)
        if towers.kind == "CPU" and team.count > 1:  # The server's devices and threads are fixed.
            towers = replace(towers, cores=(0,))
        elif towers.kind == "CPU":
            threads, size = system.threads or usable_cores(), system.batch_size_per_gpu
            most = min(threads // towers.count, size // _MIN_LANE_EXAMPLES) if is_separable else 1
            lanes = next((each for each in range(most, 1, -1) if size % each == 0), 1)
            count = towers.count * lanes
            towers = on_cpu(count, max(1, threads // count))
        return cls(towers, system.batch_size, system.xla is True, team)

    def session(self, graph: Any, *, log_device_placement: bool) -> Any:
        """Returns a Session that can run what the other methods build."""
        return self.team.session(graph, self.towers, log_device_placement=log_device_placement)

    def cat(self, fn: Callable[..., Any], shared: Any, batch: Any) -> Any:
        """Runs the pure `fn(shared, part)` on each tower's part of `batch`, and concatenates."""
        fn = self._compiled(fn)
        return para_cat(lambda part: fn(shared, part), batch, towers=self.towers)

    def mean(self, fn: Callable[..., Any], shared: Any, batch: Any) -> Any:
        """Like `cat`, but averages the results. Use it in a step of `loop`, before `combine`."""
        fn = self._compiled(fn)
        return para_mean(lambda part: fn(shared, part), batch, towers=self.towers)

    def combine(self, tensors: Any) -> Any:
        """Averages a nest of tensors over all workers or TPU replicas, within a step of `loop`."""
        return self.team.mean(tensors)

    def loop(self, step: StepBuilder, feed: Feed, rates: Tensor, count: Tensor) -> Tensor:
        """Builds a loop of `count` training steps, in which step i has learning rate `rates[i]`.

        Returns a matrix with one row for each of `rates`. The first `count` hold the steps'
        metrics.
        """
        return loops.repeat(lambda index: step(feed.next, rates[index]), count, rates.shape[0])

    def placements(self) -> list[tuple[str, str]]:
        """Returns each tower's name and device, for display."""
        return [(f"tower {n}", device_of(self.towers, n)) for n in range(self.towers.count)]

    def _compiled(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return tf.function(fn, jit_compile=True, autograph=False) if self.xla else fn

    def __str__(self) -> str:
        text = f"{self.towers.count} x {self.towers.kind}"
        if self.team.count > 1:
            text = f"{self.team.count} workers of {text}"
        if threads := self.towers.threads:
            text += " of 1 thread" if threads == 1 else f" of {threads} threads"
        return f"{text}, XLA" if self.xla else text


def _note_sharing(towers: Towers, system: System) -> None:
    """Logs a notice if there are more towers than devices."""
    if towers.count > (1 if towers.kind == "CPU" else len(towers.cores)):
        shared = "the CPU" if towers.kind == "CPU" else f"{len(towers.cores)} {towers.kind}s"
        log.info(
            "%d towers share %s; the batch is still %d.",
            *(towers.count, shared, system.batch_size),
            extra={"once": True},
        )
