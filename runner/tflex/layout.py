"""How work is spread over devices and threads.

This changes the last bits of every result, so it follows from rules and never from timing.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from runner.config.system import System
from runner.lazy import tf
from runner.tflex import precision
from runner.tflex.devices import Towers

log = logging.getLogger(__name__)

_LEAST_LANE = 16
"""With fewer examples than this, a part of a batch costs more than its thread saves."""


@dataclass(frozen=True)
class Layout:
    """The towers that a batch is really split over, and whether XLA compiles their work."""

    towers: Towers
    xla: bool

    @classmethod
    def of(cls, system: System, *, is_separable: bool) -> Layout:
        """Applies the rules. `is_separable` says that the examples of a batch do not interact.

        On the CPU, several ops of one thread each beat one op of several threads. So a separable
        batch is split into as many lanes as there are threads.
        """
        towers = Towers.find(
            system.num_gpus,
            kind=system.device,
            visible_gpus=system.visible_gpus,
            gpu_memory_bound=system.gpu_memory_bound,
        )
        _note_sharing(towers, system)
        precision.check(system, towers.kind)
        if towers.kind == "CPU":
            threads, size = system.threads or usable_cores(), system.batch_size_per_gpu
            most = min(threads // towers.count, size // _LEAST_LANE) if is_separable else 1
            lanes = next((each for each in range(most, 1, -1) if size % each == 0), 1)
            count = towers.count * lanes
            towers = replace(Towers.find(count, kind="cpu"), threads=max(1, threads // count))
        return cls(towers, system.xla is True)

    def compiled(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Returns `fn`, a pure function of tensors, as XLA compiles it if it is to."""
        return tf.function(fn, jit_compile=True, autograph=False) if self.xla else fn

    def __str__(self) -> str:
        towers = self.towers
        threads = f" of {towers.threads} thread{'s' * (towers.threads > 1)}" * bool(towers.threads)
        return f"{towers.count} x {towers.kind}{threads}{', XLA' * self.xla}"


def usable_cores() -> int:
    """Returns the cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _note_sharing(towers: Towers, system: System) -> None:
    if towers.count > (1 if towers.kind == "CPU" else len(towers.cores)):
        shared = "the CPU" if towers.kind == "CPU" else f"{len(towers.cores)} {towers.kind}s"
        log.info(
            "%d towers share %s; the batch is still %d.",
            *(towers.count, shared, system.batch_size),
            extra={"once": True},
        )
