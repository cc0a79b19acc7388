"""Times exported files, each in its own runtime, on one thread and for one example."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runner.export import runtimes
from runner.export.runtimes import InputSpec
from runner.lazy import Array, np

PHOTOGRAPH = (480, 640)
"""The height and width of the image that a file is timed on, if it takes any size."""
_WARM_UP_CALLS, _ROUNDS = 2, 8
_TURN_SECONDS, _MOST_CALLS_IN_A_TURN = 0.05, 25
_PERCENTILE = 10


def measure(paths: Sequence[Path]) -> list[float]:
    """Returns the seconds that each file's runtime takes for one example, on one thread.

    The files take turns, so that a change in the machine's load touches all alike. Other work can
    only slow a call, so the figure is a low percentile. Each file takes up to about half a second,
    or ten calls if those take longer.
    """
    loaded = [runtimes.load(path, threads=1) for path in paths]
    calls = [x.bound({name: _example(spec) for name, spec in x.inputs.items()}) for x in loaded]
    for call in calls * _WARM_UP_CALLS:
        call()
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, own in zip(calls, times, strict=True):
            own += _turn(call)
    return [float(np.percentile(own, _PERCENTILE)) for own in times]


def _turn(call: Callable[[], Any]) -> list[float]:
    """Returns the seconds of each of some calls in a row.

    They are the processor's, which leave out the time that other programs had it. A clock on the
    wall would hold that against each call that outlasts a time slice, and so against large files.
    """
    times: list[float] = []
    end = time.perf_counter() + _TURN_SECONDS
    while not times or (time.perf_counter() < end and len(times) < _MOST_CALLS_IN_A_TURN):
        wall, used = time.perf_counter(), time.process_time()
        call()
        used, wall = time.process_time() - used, time.perf_counter() - wall
        # Other threads of ours add to `used`, and some sandboxes count it in coarse ticks.
        times.append(used if 0 < used < wall else wall)
    return times


def _example(spec: InputSpec) -> Array:
    random = np.random.RandomState(0)
    if spec.dtype == "uint8":
        return random.randint(0, 256, (*PHOTOGRAPH, spec.shape[-1] or 1), np.uint8)
    return random.standard_normal([side or 1 for side in spec.shape]).astype(np.float32)
