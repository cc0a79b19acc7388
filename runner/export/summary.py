"""What `export-model` prints: how close the export comes to the session, its size and speed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runner.lazy import Array, np


def relative_error(found: Array, expected: Array) -> float:
    """Returns the norm of the error, as a share of that of the `expected` values."""
    return float(np.linalg.norm(found - expected) / np.maximum(np.linalg.norm(expected), 1e-6))


class Difference(NamedTuple):
    """The largest error in an output: in its own unit, and as a share of its largest magnitude."""

    amount: float
    share: float

    @classmethod
    def between(cls, found: Array, expected: Array) -> Difference:
        """Compares the export's values of one output with the session's."""
        amount = float(abs(found - expected).max())
        return cls(amount, amount / max(float(abs(expected).max()), 1e-6))

    @property
    def percentage(self) -> str:
        """The share, as text."""
        return f"{self.share:.2%}" if self.share >= 1e-4 else "under 0.01%"


class Latency(NamedTuple):
    """The time of one example, and the name of the runtime that took it.

    Attributes:
        image: The height and width of that example, if the file preprocesses it.
    """

    seconds: float
    runtime: str
    image: tuple[int, int] | None = None

    def __str__(self) -> str:
        milliseconds = 1000 * self.seconds
        figure = f"{milliseconds:.3g}" if milliseconds < 100 else f"{milliseconds:,.0f}"
        image = ", from an image of {} x {} pixels".format(*self.image) if self.image else ""
        return f"{figure} ms in {self.runtime} (one thread, batch 1){image}"


@dataclass(frozen=True)
class Summary:
    """What an export came to. `ideal` counts only the bits of the weights that are kept."""

    path: Path
    weights: int
    density: float
    ideal: int
    size: int
    differences: Mapping[str, Difference]
    latency: Latency | None = None

    def __str__(self) -> str:
        worst = max(self.differences.values())
        detail = f", which is {worst.percentage} of their largest value" if worst.amount else ""
        if len(self.differences) > 1:
            each = (f"{name} {x.amount:.2g}" for name, x in self.differences.items())
            shares = " and ".join(x.percentage for x in self.differences.values())
            detail = f" ({', '.join(each)}), which is {shares} of their largest values"
        return (
            f"{os.path.relpath(self.path)}: its outputs are within {worst.amount:.2g} of the "
            f"session's{detail}\ndensity: {self.density:.2%} of {self.weights:,} weights\n"
            f"theoretical size: {self._compared(self.ideal)}\n"
            f"real size: {self._compared(self.size)}"
        ) + (f"\nlatency: {self.latency}" if self.latency else "")

    def _compared(self, size: int) -> str:
        ratio = 4 * self.weights / max(size, 1) or 1
        factor, side = round(max(ratio, 1 / ratio), 1), "below" if ratio >= 1 else "above"
        relation = "about the same as" if factor == 1 else f"{factor}x {side}"
        return f"{size:,} bytes, {relation} float32"
