"""The result of an evaluation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from runner.net.estimates import Activity
from runner.report.metrics import LOSS, Ranking


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation.

    Attributes:
        metrics: By name, such as `top1`. They have `loss` only if `eval.metric` asks for it.
        count: The examples scored.
        loss: The mean of the objective over those, without label smoothing or regularizers.
        ranking: The metric that evaluations are compared by, and the scales of all.
        verdicts: What the task made of each example, by its index. Their form may change.
        activity: How often gated channels were on. Its form may change too.
    """

    metrics: Mapping[str, float]
    count: int
    loss: float = field(compare=False)  # Its last bits depend on the batch size.
    ranking: Ranking = field(repr=False, compare=False)
    verdicts: Mapping[int, Any] = field(default_factory=dict, repr=False, compare=False)
    activity: Activity = field(default_factory=Activity, repr=False, compare=False)

    @property
    def with_loss(self) -> dict[str, float]:
        """The metrics, and then the loss, unless the task has a metric of that name."""
        return {**self.metrics, LOSS: self.metrics.get(LOSS, self.loss)}

    @property
    def merit(self) -> float:
        """The metric that `eval.metric` chooses, with the sign that makes higher better."""
        return self.ranking.merit(self.metrics)

    def __str__(self) -> str:
        scales, shown = self.ranking.scales, self.ranking.shown(self.metrics)
        metrics = (f"{name}: {scales[name].format(x)}" for name, x in shown.items())
        return f"{', '.join(metrics)} [{self.count} images]"
