"""What NVIDIA's driver says of a machine's GPUs, and why TensorFlow may find none of them."""

from __future__ import annotations

import functools
import os
import subprocess
from importlib import metadata
from typing import NamedTuple

from runner.lazy import tf

_QUERY = ("nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits")
_INSTALL = "pip install 'tensorflow[and-cuda]'"


class Report(NamedTuple):
    """The answer of nvidia-smi. On a machine without it, all is empty.

    Attributes:
        gpus: How many it lists.
        memory_used: The MiB in use on each, unless it cannot tell.
        failure: What it said, if it failed.
    """

    gpus: int = 0
    memory_used: tuple[float, ...] = ()
    failure: str = ""


@functools.cache  # Asked once, since later the memory in use would be our own.
def report() -> Report:
    """Asks nvidia-smi."""
    try:
        answer = subprocess.run(_QUERY, capture_output=True, text=True, timeout=30)
    except subprocess.TimeoutExpired:
        return Report(failure="no answer in 30 s")
    except (OSError, UnicodeError):
        return Report()
    if answer.returncode:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0].rstrip(".")
        return Report() if "No devices" in said else Report(failure=said or "no reason given")
    lines = answer.stdout.strip().splitlines()
    try:
        return Report(len(lines), tuple(map(float, lines)))
    except ValueError:  # A partitioned GPU gives [N/A].
        return Report(len(lines))


def obstacle() -> str | None:
    """Given that TensorFlow finds no GPU, returns the cause and the remedy.

    Returns None if the machine has no GPU, or CUDA_VISIBLE_DEVICES hides them on purpose.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and visible.strip() in ("", "-1", "NoDevFiles"):  # The last is Slurm's.
        return None
    gpus, _, failure = report()
    if failure:
        return (
            f"NVIDIA's driver does not work (nvidia-smi: {failure}). Reboot if it was just "
            "updated, or else install it again."
        )
    if not gpus:
        return None
    found = f"nvidia-smi lists {gpus} GPU{'s' * (gpus > 1)}, but"
    if not tf.test.is_built_with_cuda():
        return (
            f"{found} this TensorFlow is built without CUDA. Uninstall it, which is usually "
            f"tensorflow-cpu, and run: {_INSTALL}."
        )
    first = (visible or "").partition(",")[0].strip()
    if first.isdecimal() and int(first) >= gpus:
        return f"{found} CUDA_VISIBLE_DEVICES is {visible}. Count from 0, or unset it."
    if not _has_cuda_libraries():
        return f"{found} TensorFlow lacks CUDA's libraries. Run: {_INSTALL}."
    return (
        f"{found} TensorFlow cannot load CUDA's libraries, though they are installed. Update "
        "NVIDIA's driver, and take any other CUDA out of LD_LIBRARY_PATH. For TensorFlow's own "
        "account, set TF_CPP_MIN_LOG_LEVEL=0."
    )


def _has_cuda_libraries() -> bool:
    """Tells whether pip has installed cuDNN, whose package is named after CUDA's version."""
    return any((each.name or "").startswith("nvidia-cudnn") for each in metadata.distributions())
