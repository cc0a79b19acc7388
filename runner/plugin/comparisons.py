"""The terms of the objective and the metrics that plug-ins subclass, and their adapters."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from runner.data.fields import NamedArrays
from runner.lazy import Array, Tensor, Tensors, np
from runner.plugin.base import Adapter, Plugin
from runner.report.metrics import Scale
from runner.tasks import metrics, terms


class Term(Plugin):
    """A loss that `dataset.task.objective` adds to the task's own. Subclasses write `losses`."""

    def losses(self, outputs: Tensor, targets: Tensor | None) -> Tensor:
        """Returns each example's loss as [N], from a batch of one output and one field."""
        raise NotImplementedError


class Metric(Plugin):
    """A number that `dataset.task.metrics` adds. Subclasses give `scale`, and write `judge`."""

    scale: Scale | None = None
    """Which way it improves, and how it is shown."""

    def judge(self, predictions: Array, targets: Array | None) -> Iterable[Any]:
        """Returns a verdict on each example of a batch: a number, or lists of them."""
        raise NotImplementedError

    def score(self, verdicts: Sequence[Any]) -> float:
        """Returns the metric, given the verdicts on all examples. By default, it is their mean."""
        return float(np.mean(verdicts))


class TermAdapter(Adapter, terms.Term):
    """Hands a plug-in's term the output and the field that its settings name."""

    public, required, registry = Term, ("losses",), terms.TERMS

    def losses(self, outputs: Tensors, fields: Tensors) -> Tensor:
        losses = self.plugin.losses(outputs[self.output], fields.get(self.target or ""))
        return self.per_example("losses", losses, outputs)


class MetricAdapter(Adapter, metrics.Metric):
    """Hands a plug-in's metric the predictions and the field that its settings name."""

    public, required, registry = Metric, ("judge",), metrics.METRICS

    @classmethod
    def mistakes_in(cls, plugin: Any) -> Iterator[str]:
        yield from super().mistakes_in(plugin)
        if not isinstance(plugin.scale, Scale):
            yield "needs a scale, such as scale = Scale(higher_is_better=False, percentage=False)."

    @property
    def scale(self) -> Scale:
        return self.plugin.scale

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Any]:
        own = copy.deepcopy((predictions[self.output], fields.get(self.target or "")))
        verdicts = self.verdicts(self.plugin.judge(*own), predictions)
        if self.plugin_class.score is Metric.score and np.size(verdicts[0]) != 1:
            shapes = " and ".join(str(each.shape) for each in own if each is not None)
            wanted = f"one number for each example, unless it writes `score`. It got {shapes}"
            raise self.breach("judge", np.shape(verdicts), wanted)  # Often a slip in broadcasting.
        return verdicts

    def score(self, verdicts: Sequence[Any]) -> float:
        value = self.plugin.score(verdicts)
        try:
            return float(value)
        except (TypeError, ValueError):
            raise self.breach("score", value, "a number") from None
