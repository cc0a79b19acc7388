"""Metrics that `dataset.task.metrics` adds to the task's own, in evaluation."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

from runner.config.registry import Registry
from runner.data.fields import NamedArrays
from runner.lazy import np
from runner.report.metrics import AMOUNT, Scale
from runner.tasks.comparison import Comparison


class Metric(Comparison):
    """A number that sums up all the validation examples. Subclasses write `scale` and `judge`."""

    @property
    def scale(self) -> Scale:
        """Which way it improves, and how it is shown."""
        raise NotImplementedError

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Any]:
        """Returns a verdict on each example of a batch: plain data, which workers can exchange."""
        raise NotImplementedError

    def score(self, verdicts: Sequence[Any]) -> float:
        """Returns the metric, given the verdicts on all examples. By default, it is their mean."""
        return fmean(verdicts)


METRICS = Registry("metric", Metric)


@METRICS.register("mae")
class MeanAbsoluteError(Metric):
    """The mean absolute difference between an output and a field. Lower is better."""

    needs_equal_shapes: ClassVar[bool] = True

    @property
    def scale(self) -> Scale:
        return AMOUNT

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[float]:
        assert self.target is not None  # `check_shapes` has seen to that.
        found, truth = predictions[self.output], fields[self.target]
        self.check_shapes(found.shape[1:], truth.shape[1:])  # `predict` may change the shape.
        errors = np.abs(found - truth)
        return errors.mean(tuple(range(1, errors.ndim))).tolist()
