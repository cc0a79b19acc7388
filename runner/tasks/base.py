"""What the sessions need to know of a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from runner.config.registry import Registry
from runner.config.settings import Component, Settings, group, setting
from runner.config.types import Count
from runner.data.batches import Batch
from runner.data.classes import Classes
from runner.data.preprocess import Moment, Preprocess, Recipe
from runner.data.preprocess.recipe import PartialShape, Purpose
from runner.lazy import Array, Tensor
from runner.net.estimates import Activity
from runner.net.network import Network


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation.

    Attributes:
        metrics: Fractions by name, such as `top1`. The first is the one to judge by.
        count: The examples scored.
        verdicts: What the task made of each, by its index. Their form may change.
        activity: How often gated channels were on. Its form may change too.
    """

    metrics: Mapping[str, float]
    count: int
    verdicts: Mapping[int, Any] = field(default_factory=dict, repr=False, compare=False)
    activity: Activity = field(default_factory=Activity, repr=False, compare=False)

    def __str__(self) -> str:
        metrics = ", ".join(f"{name}: {value:.2%}" for name, value in self.metrics.items())
        return f"{metrics} [{self.count} images]"


class Background(Settings):
    """`dataset.task.background_class`."""

    has: bool = setting(False, "The data's label 0 is the background.")
    use: bool = setting(False, "The model's output 0 is the background.")

    @property
    def offset(self) -> int:
        """What turns a label of the data into an output of the model."""
        return self.use - self.has


class Task(Component):
    """`dataset.task`."""

    reduction: ClassVar[Literal["mean", "sum"]] = "mean"
    """How `loss` combines a batch's examples. Splitting a batch preserves that."""

    running_metric: ClassVar[str] = "accuracy"
    """The one of `metrics` that judges a stretch of training. Higher is better."""

    num_classes: Count | None = setting(None, "With any background. Counted when absent.")
    background_class: Background = group("Whether the data and the model have a background class.")
    shape: PartialShape = group("Its `channels` is what image files are decoded to.")
    moment: Moment = group("The data's mean and deviation.")
    preprocess: Preprocess = group("The steps from pixels to the network's input.")
    default_preprocess: Preprocess = group("Stands in for what `preprocess` leaves out.")

    def recipe(self, purpose: Purpose) -> Recipe:
        """Returns the preprocessing for training, evaluation or `test`."""
        return self.preprocess.recipe(purpose, self.default_preprocess, self.moment)

    @property
    def channels(self) -> int:
        """The channels that image files are decoded to."""
        return self.shape.channels or self.recipe("test").target.channels

    def check(self, network: Network, classes: Classes) -> None:
        """Raises a UserError unless the network's output suits this task."""
        raise NotImplementedError

    def loss(self, outputs: Tensor, batch: Batch, *, label_smoothing: float) -> Tensor:
        """Returns the scalar to minimise. Examples of weight 0 add nothing to it."""
        raise NotImplementedError

    def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Returns fractions to watch during training, each a mean over the batch."""
        return {}

    def predict(self, outputs: Tensor) -> Any:
        """Returns a tensor, or a nest of them, with a row for each example."""
        return outputs

    def judge(self, predictions: Any, labels: Array) -> Sequence[Any]:
        """Returns all that `score` needs to know of each example, as data that JSON can hold."""
        raise NotImplementedError

    def score(self, verdicts: Sequence[Any]) -> dict[str, float]:
        """Turns what `judge` gave into metrics. The first is the one to go by: higher is better."""
        raise NotImplementedError

    def analyse(self, verdicts: Mapping[int, Any], classes: Classes) -> dict[str, Any]:
        """Returns more for `report` to show, as JSON data, from the verdicts by example.

        It knows `classes` (names), `per_class` (a fraction or None for each), `confusion` (triples
        of true class, predicted class and count) and `mistakes` (each an `index` and a `caption`).
        """
        return {}

    def describe(self, predictions: Any, classes: Classes) -> Sequence[Any]:
        """Turns what `predict` gave into plain data, an item for each example."""
        raise NotImplementedError


TASKS = Registry("task", Task)
