"""The result of an evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from runner.net.estimates import Activity
from runner.report.metrics import LOSS, Ranking
from runner.tasks.measures.intervals import Interval

ByClass = Mapping[str, Mapping[str, float]]
"""Scores from 0 to 1, by their own name and then by that of the class."""


class ClassScore(NamedTuple):
    """How one class fared.

    Attributes:
        name: Its name, or its label as text.
        value: Its recall, average precision or IoU, from 0 to 1. None if the data lacks the class.
        examples: Its images, its boxes or its pixels.
    """

    name: str
    value: float | None
    examples: int


def as_columns(scores: Sequence[ClassScore]) -> dict[str, list[Any]]:
    """Returns the scores of all classes under the keys that eval.json has for them."""
    columns = map(list, zip(*scores, strict=True))
    return dict(zip(("classes", "per_class", "counts"), columns, strict=True))


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation.

    Attributes:
        metrics: By name, such as `top1`. They have `loss`, or one of the `further` metrics, only if
            `eval.metric` asks for it.
        count: The examples scored.
        loss: The mean of the objective over those, without label smoothing or regularizers.
        ranking: The metric that evaluations are compared by, and the scales of all.
        verdicts: What the task made of each example, by its index. Their form may change.
        activity: How often gated channels were on. Its form may change too.
        further: The task's other metrics by name, such as `macro_f1`.
        interval: That of the first of the `metrics`, if the task has one.
        worst_classes: All the classes that the data has, from the worst to the best.
        further_by_class: For each further score that classes have, its value by their names.
        has_loss: False for an exported file that the loss cannot be told from. Then that is NaN.
    """

    metrics: Mapping[str, float]
    count: int
    loss: float = field(compare=False)  # Its last bits depend on the batch size.
    ranking: Ranking = field(repr=False, compare=False)
    verdicts: Mapping[int, Any] = field(default_factory=dict, repr=False, compare=False)
    activity: Activity = field(default_factory=Activity, repr=False, compare=False)
    further: Mapping[str, float] = field(default_factory=dict, repr=False, compare=False)
    interval: Interval | None = field(default=None, repr=False, compare=False)
    worst_classes: Sequence[ClassScore] = field(default=(), repr=False, compare=False)
    has_loss: bool = field(default=True, repr=False, compare=False)
    further_by_class: ByClass = field(default_factory=dict, repr=False, compare=False)

    @property
    def with_loss(self) -> dict[str, float]:
        """The metrics, and then the loss, unless the task has a metric of that name."""
        loss = {LOSS: self.metrics.get(LOSS, self.loss)} if self.has_loss else {}
        return {**self.metrics, **loss}

    @property
    def with_further(self) -> dict[str, float]:
        """The metrics, the loss, and then the further metrics."""
        return {**self.with_loss, **self.further}

    @property
    def merit(self) -> float:
        """The metric that `eval.metric` chooses, with the sign that makes higher better."""
        return self.ranking.merit(self.metrics)

    def __str__(self) -> str:
        return f"{self.ranking.format_all(self.metrics)} [{self.count} images]"
