"""Places towers on devices. A tower is one copy of the computation, for a share of the batch."""

from __future__ import annotations

import logging
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from runner.config.system import System
from runner.errors import UserError
from runner.lazy import tf, v1
from runner.tflex import gpus, nvidia

log = logging.getLogger(__name__)

_NAME = re.compile(r"/?(?:device:)?(cpu|gpu|tpu):(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Towers:
    """A number of towers, and the devices that they are dealt to in turn. Make one with `find`.

    Attributes:
        kind: CPU, GPU or TPU.
        cores: The indices of the devices. If there are more towers than these, towers share them.
        threads: The threads of one op on each CPU tower. With 0, TensorFlow chooses.
    """

    count: int
    kind: str
    cores: tuple[int, ...]
    threads: int = 0

    @classmethod
    def find(cls, count: int | None = None) -> Towers:
        """Places `count` towers, by default one a core, on TPUs, else GPUs, else the CPU.

        On the CPU each tower gets a virtual device, which only `session` provides.
        """
        return _on_tpu(count) or _find(count, System())

    def session(self, graph: Any = None) -> Any:
        """Returns a `tf.compat.v1.Session` that has these devices. GPU memory grows as needed."""
        return v1.Session(graph=graph, config=session_config(self))


def configured(system: System) -> Towers:
    """Returns the CPU or GPU towers that `system` asks for."""
    return _find(system.num_gpus, system)


def on_cpu(count: int, threads: int = 0) -> Towers:
    """Returns towers on virtual CPU devices."""
    return Towers(count, "CPU", tuple(range(count)), threads)


def device_of(towers: Towers, index: int) -> str:
    """Returns the TensorFlow device of a tower."""
    return f"/device:{towers.kind}:{index % len(towers.cores)}"


def session_config(towers: Towers, **options: Any) -> Any:
    """Returns the `ConfigProto` with these `options` that provides the devices of `towers`."""
    config = v1.ConfigProto(**options)
    config.device_count["CPU"] = len(towers.cores) if towers.kind == "CPU" else 1
    config.device_count["GPU"] = len(towers.cores) if towers.kind == "GPU" else 0
    if towers.threads:
        config.intra_op_parallelism_threads = towers.threads
        config.inter_op_parallelism_threads = max(towers.count, min(towers.threads, 2))
        config.use_per_session_threads = True
    if towers.kind == "GPU":
        config.gpu_options.visible_device_list = ",".join(map(str, towers.cores))
        config.gpu_options.allow_growth = True
    # Some ops have CPU kernels only. This hides no missing device, since `_find` saw them all.
    config.allow_soft_placement = towers.kind != "CPU"
    return config


def resolve(towers: Towers | int | None) -> Towers:
    """Turns the `towers` argument of the public functions into Towers.

    Given a count or None, it uses only devices that a Session with default options has.
    """
    if isinstance(towers, Towers):
        return towers
    if found := _on_tpu(towers):
        return found
    # A default Session has the GPUs that are visible, busy or not.
    present = tf.config.list_physical_devices("GPU")
    visible = tuple(sorted(map(present.index, tf.config.get_visible_devices("GPU"))))
    return Towers(towers or len(visible) or 1, "GPU" if visible else "CPU", visible or (0,))


def device(name: str, towers: Towers | None = None) -> AbstractContextManager[Any]:
    """Like `tf.device`, but `/gpu:1` or `/tpu:1` means the second of whatever cores exist.

    Indices wrap around. Any `/cpu:n` is the host.
    """
    match = _NAME.fullmatch(name)
    if not match:
        raise ValueError(f"{name!r} is no device name such as '/gpu:0' or '/cpu:0'")
    if match[1].lower() == "cpu":
        return tf.device("/device:CPU:0")
    return tf.device(device_of(resolve(towers), int(match[2])))


def _on_tpu(count: int | None) -> Towers | None:
    """Returns towers on the local TPU's cores, or None if there are none.

    Only the public API uses this. runner's own sessions use a TPU through `tpu.replicas`.
    """
    if count is not None and count < 1:
        raise ValueError(f"there must be at least one tower, not {count}")
    tpus = len(tf.config.list_physical_devices("TPU"))
    return Towers(count or tpus, "TPU", tuple(range(tpus))) if tpus else None


def _find(count: int | None, system: System) -> Towers:
    """Returns towers on the GPUs that `system` allows, or else on the CPU."""
    if system.device == "cpu":
        return on_cpu(count or 1)
    if chosen := gpus.of_process().take(count, system):
        return Towers(count or len(chosen), "GPU", chosen)
    obstacle = None if tf.config.list_physical_devices("GPU") else nvidia.obstacle()
    if system.device == "gpu":
        remedy = obstacle or "Check nvidia-smi, CUDA_VISIBLE_DEVICES and system.visible_gpus."
        raise UserError(f"system.device is gpu, and TensorFlow finds none to use. {remedy}")
    if obstacle:
        log.warning("running on the CPU. %s If the CPU is meant, set system.device=cpu.", obstacle)
    return on_cpu(count or 1)
