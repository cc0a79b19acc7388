"""The result of an evaluation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.net.estimates import Activity
from runner.report.metrics import spelt


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation.

    Attributes:
        metrics: By name, such as `top1`. The first is the one to judge by.
        count: The examples scored.
        verdicts: What the task made of each, by its index. Their form may change.
        activity: How often gated channels were on. Its form may change too.
    """

    metrics: Mapping[str, float]
    count: int
    verdicts: Mapping[int, Any] = field(default_factory=dict, repr=False, compare=False)
    activity: Activity = field(default_factory=Activity, repr=False, compare=False)

    def __str__(self) -> str:
        metrics = ", ".join(f"{name}: {spelt(name, value)}" for name, value in self.metrics.items())
        return f"{metrics} [{self.count} images]"
