"""A metric's course over a run, summarised in a fixed amount of memory however long the log is."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from runner.report.journal import Row, is_number

MOST_BINS = 400


class Bin(NamedTuple):
    """Consecutive values of a metric. `epoch` is that of the last one."""

    epoch: float
    mean: float
    low: float
    high: float


class Curve:
    """Gathers values into about `MOST_BINS` bins at most, which double in width as they fill up.

    A bin keeps its lowest and highest value, so that a spike of one step is not averaged away.
    """

    def __init__(self) -> None:
        self._full: list[Bin] = []
        self._width, self._epoch, self._pending = 1, 0.0, list[float]()

    def add(self, epoch: float, value: float) -> None:
        """Appends a value, unless it is NaN or infinite."""
        if not math.isfinite(value):
            return
        self._epoch = epoch
        self._pending.append(value)
        if len(self._pending) < self._width:
            return
        self._full.append(self._last_bin())
        self._pending = []
        if len(self._full) == MOST_BINS:
            self._full = list(map(_merged, self._full[::2], self._full[1::2]))
            self._width *= 2

    def bins(self) -> Sequence[Bin]:
        """Returns the bins in order. The last one may hold fewer values than the others."""
        return [*self._full, self._last_bin()] if self._pending else self._full

    def _last_bin(self) -> Bin:
        values = self._pending
        return Bin(self._epoch, sum(values) / len(values), min(values), max(values))


def curves_of(rows: Iterable[Row]) -> dict[str, Sequence[Bin]]:
    """Returns the course of each metric in the `rows` of a log, by its name."""
    curves: dict[str, Curve] = defaultdict(Curve)
    for row in rows:
        if is_number(epoch := row.get("epoch")) and math.isfinite(epoch):
            for name, value in row.items():
                if name not in ("step", "epoch") and is_number(value):
                    curves[name].add(epoch, value)
    return {name: curve.bins() for name, curve in curves.items()}


def _merged(a: Bin, b: Bin) -> Bin:
    return Bin(b.epoch, (a.mean + b.mean) / 2, min(a.low, b.low), max(a.high, b.high))
