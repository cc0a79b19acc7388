"""How metrics are shown and ranked. Whatever computes a metric declares its `Scale`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

LOSS = "loss"


class Scale(NamedTuple):
    """Which way a metric improves, and whether it is a fraction to be shown as a percentage."""

    higher_is_better: bool
    percentage: bool

    def format(self, value: float, *, decimals: int = 2) -> str:
        """Returns `value` as people read it, with so many `decimals` if it is a percentage."""
        return f"{value:.{decimals}%}" if self.percentage else f"{value:#.4g}".rstrip(".")

    def merit(self, value: float | None) -> float:
        """Returns `value` with the sign that makes higher better. NaN and None are the worst."""
        if value is None or not math.isfinite(value):
            return -math.inf
        return value if self.higher_is_better else -value


FRACTION = Scale(higher_is_better=True, percentage=True)
"""That of an accuracy."""
AMOUNT = Scale(higher_is_better=False, percentage=False)
"""That of a loss or an error."""


def guess_scale(name: str) -> Scale:
    """Applies the rule of the first release, whose plug-ins and stored runs declare no scales."""
    is_amount = name.lower().endswith(("loss", "error", "threshold", "mse", "mae"))
    return AMOUNT if is_amount else FRACTION


@dataclass(frozen=True)
class Ranking:
    """How evaluations are compared and shown.

    Attributes:
        metric: The one that they are compared by.
        scales: Those of all their metrics.
        trivial: The metrics that say nothing about this data. They are stored, and not shown.
    """

    metric: str
    scales: Mapping[str, Scale]
    trivial: tuple[str, ...] = ()

    @classmethod
    def stored(cls, data: Mapping[str, Any], names: Iterable[str]) -> Ranking:
        """Reads what `as_data` wrote into a run's file, for the metrics that have these `names`."""
        declared = {name: Scale(**each) for name, each in data.get("scales", {}).items()}
        scales = {name: declared.get(name) or guess_scale(name) for name in names}
        metric = data.get("metric") or next(iter(scales), "")
        # The first release stored no such list, but its evaluations name the classes.
        guess = ["top5"] if 0 < len(data.get("classes", ())) <= 5 else []
        return cls(metric, scales, tuple(data.get("trivial", guess)))

    def as_data(self) -> dict[str, Any]:
        """Returns JSON data, so that a run's files can be read without its task."""
        scales = {name: scale._asdict() for name, scale in self.scales.items()}
        return {"metric": self.metric, "scales": scales, "trivial": list(self.trivial)}

    def is_shown(self, name: str) -> bool:
        """Tells whether people are shown a metric. The one that they chose always is."""
        return name == self.metric or name not in self.trivial

    def shown(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Returns those of the `metrics` that people are shown."""
        return {name: value for name, value in metrics.items() if self.is_shown(name)}

    def merit(self, metrics: Mapping[str, float]) -> float:
        """Returns the chosen one of the `metrics`, with the sign that makes higher better."""
        return self.scales.get(self.metric, FRACTION).merit(metrics.get(self.metric))

    def format(self, metrics: Mapping[str, float]) -> str:
        """Returns the chosen one of the `metrics` with its name, as in `top1 98.00%`."""
        return f"{self.metric} {self.scales[self.metric].format(metrics[self.metric])}"

    def format_all(self, metrics: Mapping[str, float]) -> str:
        """Returns those of the `metrics` that are shown, as in `top1: 98.00%, loss: 0.1200`."""
        return ", ".join(f"{k}: {self.scales[k].format(x)}" for k, x in self.shown(metrics).items())
