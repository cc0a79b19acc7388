"""The CPU cores that this process may use, which the defaults for threads follow."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from pathlib import Path


def usable_cores(quota: Path = Path("/sys/fs/cgroup/cpu.max")) -> int:
    """Returns the cores that this process may run on, or fewer if a container limits its time.

    Args:
        quota: Holds the microseconds of CPU allowed in each period, or `max`, and then the period.
    """
    is_pinnable = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if is_pinnable else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        allowed, period = map(int, quota.read_text("ascii").split())
        return min(cores, math.ceil(allowed / period))
    return cores
