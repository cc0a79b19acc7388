"""Which core each tower runs on."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from runner.config.system import System
from runner.errors import UserError
from runner.lazy import tf, v1
from runner.tflex import gpus

_NAME = re.compile(r"/?(?:device:)?(cpu|gpu|tpu):(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Towers:
    """A number of towers, and the cores that they take turns on. Make one with `find`.

    Attributes:
        threads: The threads of one op on each CPU tower. With 0, TensorFlow chooses.
    """

    count: int
    kind: str
    cores: tuple[int, ...]
    threads: int = 0

    @classmethod
    def find(
        cls,
        count: int | None = None,
        *,
        kind: str = "auto",
        visible_gpus: Sequence[int] | str = "auto",
        gpu_memory_bound: float = 500,
    ) -> Towers:
        """Places `count` towers, by default one a core, on TPUs, else GPUs, else the CPU.

        On the CPU each tower gets a virtual device, which only `session` provides. The keywords
        mean what `system.device` and the `system` keys of their names do.
        """
        if count is not None and count < 1:
            raise ValueError(f"there must be at least one tower, not {count}")
        if kind == "auto" and (tpus := len(tf.config.list_physical_devices("TPU"))):
            return cls(count or tpus, "TPU", tuple(range(tpus)))
        present = len(tf.config.list_physical_devices("GPU")) if kind != "cpu" else 0
        if present and (chosen := gpus.choose(present, visible_gpus, gpu_memory_bound)):
            return cls(count or len(chosen), "GPU", chosen)
        if kind == "gpu":
            raise UserError(
                "system.device is gpu, and TensorFlow finds none to use. Check nvidia-smi, "
                "CUDA_VISIBLE_DEVICES and system.visible_gpus, and install runner's cuda extra."
            )
        return cls(count or 1, "CPU", tuple(range(count or 1)))

    @classmethod
    def configured(cls, system: System) -> Towers:
        """Returns the CPU or GPU towers that `system` asks for."""
        return cls.find(
            system.num_gpus,
            kind=system.device,
            visible_gpus=system.visible_gpus,
            gpu_memory_bound=system.gpu_memory_bound,
        )

    def device_of(self, tower: int) -> str:
        """Returns the TensorFlow device of a tower."""
        return f"/device:{self.kind}:{tower % len(self.cores)}"

    def session(self, graph: Any = None, *, log_device_placement: bool = False) -> Any:
        """Returns a `tf.compat.v1.Session` that has these devices. GPU memory grows as needed."""
        config = self.config()
        config.log_device_placement = log_device_placement
        return v1.Session(graph=graph, config=config)

    def config(self) -> Any:
        """Returns the `ConfigProto` that provides these devices."""
        config = v1.ConfigProto()
        config.device_count["CPU"] = len(self.cores) if self.kind == "CPU" else 1
        config.device_count["GPU"] = len(self.cores) if self.kind == "GPU" else 0
        if self.threads:
            config.intra_op_parallelism_threads = self.threads
            config.inter_op_parallelism_threads = max(self.count, min(self.threads, 2))
            config.use_per_session_threads = True
        if self.kind == "GPU":
            config.gpu_options.visible_device_list = ",".join(map(str, self.cores))
            config.gpu_options.allow_growth = True
        # Some ops have CPU kernels only. This hides no missing device, since `find` saw them all.
        config.allow_soft_placement = self.kind != "CPU"
        return config


def usable_cores() -> int:
    """Returns the CPU cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def resolve(towers: Towers | int | None) -> Towers:
    """Reads a `towers` argument. A number stays on the devices that any plain Session has."""
    if isinstance(towers, Towers):
        return towers
    # Such a Session numbers all the GPUs, busy or not.
    found = Towers.find(towers, gpu_memory_bound=math.inf)
    return Towers(found.count, "CPU", (0,)) if found.kind == "CPU" else found


def device(name: str, towers: Towers | None = None) -> AbstractContextManager[Any]:
    """Like `tf.device`, but `/gpu:1` or `/tpu:1` means the second of whatever cores exist.

    Indices wrap around. Any `/cpu:n` is the host.
    """
    match = _NAME.fullmatch(name)
    if not match:
        raise ValueError(f"{name!r} is no device name such as '/gpu:0' or '/cpu:0'")
    if match[1].lower() == "cpu":
        return tf.device("/device:CPU:0")
    return tf.device(resolve(towers).device_of(int(match[2])))
