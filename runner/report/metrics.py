"""How metrics are shown. A metric's name tells its unit, so logs can be read without the task."""

from __future__ import annotations

from collections.abc import Mapping

_AMOUNTS = ("loss", "error", "threshold")


def is_fraction(name: str) -> bool:
    """Tells a metric that is shown as a percentage from one that is a plain number."""
    return not name.endswith(_AMOUNTS)


def spelt(metrics: Mapping[str, float], *, decimals: int) -> dict[str, str]:
    """Returns each value as people read it, with so many `decimals` to a percentage."""
    return {
        name: f"{value:.{decimals}%}" if is_fraction(name) else f"{value:#.4g}"
        for name, value in metrics.items()
    }
