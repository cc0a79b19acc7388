"""Chooses how many training steps go into one `Session.run`, by timing. Results do not change."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager

from runner.training.trainer import MOST_STEPS

_RUN_SECONDS = 0.25
"""Signals and commands wait for the end of a run, so it is kept this short."""


class Pace:
    """Finds how many `steps` fit into one short `Session.run`, well within any `timeout`."""

    def __init__(self, timeout: float | None) -> None:
        self._seconds = min(_RUN_SECONDS, (timeout or 1) / 4)
        self.steps = 1

    @contextmanager
    def timing(self, steps: int) -> Iterator[None]:
        """Times a block that makes `steps` steps, and adjusts `self.steps`, at most doubling it."""
        start = time.perf_counter()
        yield
        fitting = int(steps * self._seconds / (time.perf_counter() - start))
        self.steps = max(1, min(fitting, 2 * self.steps, MOST_STEPS))
