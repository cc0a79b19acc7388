"""Chooses among a machine's GPUs, and keeps TensorFlow off the others.

TensorFlow's eager context starts with the first eager op or `Dataset.map`. Unless told otherwise
before that, it opens every GPU and reserves all its memory. The GPUs that a process has opened keep
their numbers for good, so a later Session can add to them but not replace them.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from contextlib import suppress

from runner.config.system import System
from runner.errors import UserError
from runner.lazy import tf
from runner.tflex import nvidia
from runner.tflex.workers import slurm
from runner.tflex.workers.cluster import Cluster


class ProcessGpus:
    """This process's GPUs, by their indices within CUDA_VISIBLE_DEVICES. See `of_process`.

    Attributes:
        offered: Those that a host program has left visible, which is normally all.
        opened: Those that TensorFlow has been given. The n-th is its `/device:GPU:n`.
    """

    def __init__(self) -> None:
        self._present = tf.config.list_physical_devices("GPU")
        self.offered = tuple(sorted(map(self._present.index, tf.config.get_visible_devices("GPU"))))
        self.opened: tuple[int, ...] = ()
        if any(map(tf.config.get_logical_device_configuration, self._present)):
            self.opened = self.offered  # The host program has divided them up.
            return
        try:
            tf.config.set_visible_devices([], "GPU")
        except RuntimeError:  # The host program has started the context, with all that it offers.
            self.opened = self.offered

    def take(self, count: int | None, system: System) -> tuple[int, ...]:
        """Returns at most `count` GPUs that `system` allows, or with None all that it does."""
        if not self._present:
            return ()
        allowed = self._allowed(system)
        # Workers on one machine see the same GPUs, so each starts after those of the one before.
        start = _place_on_machine(system) * (count or 0) % (len(allowed) or 1)
        fresh = [each for each in (*allowed[start:], *allowed[:start]) if each not in self.opened]
        missing = None if count is None else max(0, count - len(self.opened))
        # The context numbers its GPUs in rising order, and Sessions have to agree with it.
        chosen = (*self.opened, *sorted(fresh[:missing]))[:count]
        if system.visible_gpus != "auto":
            chosen = chosen[: len(allowed)]
            if not set(chosen) <= set(allowed):
                raise UserError(
                    f"system.visible_gpus is {list(allowed)}, but TensorFlow has opened the GPUs "
                    f"{list(self.opened)} in this process, and cannot change them. Set it before "
                    "the first action, or choose with CUDA_VISIBLE_DEVICES.",
                    system.origin("visible_gpus"),
                )
        if len(chosen) > len(self.opened):
            self._open(chosen)
        return chosen

    def _allowed(self, system: System) -> Sequence[int]:
        """Returns the GPUs that `system.visible_gpus` names, or else the idle ones."""
        wanted, present = system.visible_gpus, len(self._present)
        if not isinstance(wanted, str):
            if len(set(wanted)) < len(wanted) or any(index >= present for index in wanted):
                raise UserError(
                    f"system.visible_gpus is {list(wanted)}, and this process sees {present} GPUs. "
                    "Name each once, counting from 0 within CUDA_VISIBLE_DEVICES."
                )
            return wanted
        if "CUDA_VISIBLE_DEVICES" in os.environ or slurm.local_id(os.environ) is not None:
            return self.offered  # A scheduler has chosen, and any memory in use may be a peer's.
        used = nvidia.report().memory_used
        if len(used) != present:
            return self.offered
        idle = [each for each in self.offered if used[each] <= system.gpu_memory_bound]
        if self.offered and not idle and not self.opened:
            raise UserError(
                f"every GPU is busy: they use {list(used)} MiB. Name one in system.visible_gpus, "
                "raise system.gpu_memory_bound, or set system.device=cpu."
            )
        return idle

    def _open(self, chosen: tuple[int, ...]) -> None:
        self.opened, devices = chosen, [self._present[index] for index in chosen]
        if list(chosen) == sorted(chosen):
            # Once the context has started, the further GPUs are opened by the Session alone.
            with suppress(RuntimeError):
                tf.config.set_visible_devices(devices, "GPU")
                for device in devices:
                    tf.config.experimental.set_memory_growth(device, True)


@functools.cache  # It mirrors what TensorFlow keeps for the whole process.
def of_process() -> ProcessGpus:
    """Returns the process's GPUs. From the first call on, TensorFlow sees only those taken."""
    return ProcessGpus()


def model_of(index: int) -> str:
    """Returns a GPU's model, such as `NVIDIA A100`."""
    device = tf.config.list_physical_devices("GPU")[index]
    return tf.config.experimental.get_device_details(device).get("device_name", "unknown model")


def _place_on_machine(system: System) -> int:
    """Returns how many of the job's processes on this machine come before this one."""
    place = slurm.local_id(os.environ)
    return Cluster.find(system).local_index if place is None else place
