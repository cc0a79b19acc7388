"""Fractions, which should rise, and amounts, which should fall.

A metric's name tells which it is, so logs can be read without the task.
"""

from __future__ import annotations

import math
from collections.abc import Mapping

_AMOUNTS = ("loss", "error", "threshold", "mse", "mae")


def is_fraction(name: str) -> bool:
    """Tells a metric that is shown as a percentage from one that is a plain number."""
    return not name.lower().endswith(_AMOUNTS)


def spelt(name: str, value: float, *, decimals: int = 2) -> str:
    """Returns a metric's value as people read it, with so many `decimals` to a percentage."""
    return f"{value:.{decimals}%}" if is_fraction(name) else f"{value:#.4g}".rstrip(".")


def merit(metrics: Mapping[str, float]) -> float:
    """Returns the first metric, with the sign that makes higher better. NaN is the worst."""
    name, value = next(iter(metrics.items()), ("", -math.inf))
    if not math.isfinite(value):
        return -math.inf
    return value if is_fraction(name) else -value
