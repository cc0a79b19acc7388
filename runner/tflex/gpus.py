"""Chooses among a machine's GPUs."""

from __future__ import annotations

import functools
import os
import subprocess
from collections.abc import Sequence

from runner.errors import UserError


def choose(present: int, wanted: Sequence[int] | str, memory_bound: float) -> tuple[int, ...]:
    """Returns the indices of the GPUs to use.

    Args:
        present: How many GPUs CUDA shows this process.
        wanted: Their indices, or "auto" for the idle ones.
        memory_bound: The most MiB in use on a GPU that counts as idle.
    """
    if not isinstance(wanted, str):
        if len(set(wanted)) < len(wanted) or any(index >= present for index in wanted):
            raise UserError(
                f"system.visible_gpus is {list(wanted)}, and this process sees {present} GPUs. "
                "Name each once, counting from 0 within CUDA_VISIBLE_DEVICES."
            )
        return tuple(wanted)
    used = () if "CUDA_VISIBLE_DEVICES" in os.environ else _memory_used()
    if len(used) != present:  # A scheduler has chosen already, or nvidia-smi cannot tell.
        return tuple(range(present))
    idle = tuple(index for index, mebibytes in enumerate(used) if mebibytes <= memory_bound)
    if not idle:
        raise UserError(
            f"every GPU is busy: they use {list(used)} MiB. Name one in system.visible_gpus, "
            "raise system.gpu_memory_bound, or set system.device=cpu."
        )
    return idle


# Asked once: later the memory in use would be our own, and TensorFlow cannot change its GPUs.
@functools.cache
def _memory_used() -> tuple[float, ...]:
    """Returns the MiB in use on each GPU, or an empty tuple if nvidia-smi cannot tell."""
    command = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
        return tuple(map(float, answer.stdout.split()))
    except (OSError, ValueError, subprocess.SubprocessError):
        return ()
