"""What the sessions need to know of a task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from runner.config.registry import Registry
from runner.config.settings import Component, Settings, group, setting
from runner.config.types import Count
from runner.data.classes import Classes
from runner.data.pipeline import Batch
from runner.data.preprocess import Moment, Preprocess, Recipe
from runner.data.preprocess.recipe import PartialShape, Purpose
from runner.data.sources.base import Target
from runner.errors import UserError, brief
from runner.lazy import Array, Tensor, tf
from runner.net.network import Network
from runner.net.shapes import Shape, show
from runner.report.marks import Mark

_LOGGED = ("step", "epoch", "rate", "speed", "loss")
"""The names that the log of metrics has taken."""
MOST_MISTAKES = 24
"""The examples that `analyse` picks for the report."""


class Finding(NamedTuple):
    """What `test` makes of one image: plain data, and perhaps a picture as uint8."""

    data: Any
    picture: Array | None = None


class Background(Settings):
    """`dataset.task.background_class`."""

    has: bool = setting(False, "The data's label 0 is the background.")
    use: bool = setting(False, "The model's output 0 is the background.")

    @property
    def offset(self) -> int:
        """What turns a label of the data into an output of the model."""
        return self.use - self.has


class Task(Component):
    """`dataset.task`. A subclass writes `output_shape`, `losses`, `judge` and `score`."""

    learns: ClassVar[Target] = "labels"
    """Which part of the examples the `targets` are."""

    reduction: ClassVar[Literal["mean", "sum"]] = "mean"
    """How the loss combines a batch's examples. Splitting a batch preserves that."""

    running_metric: ClassVar[str] = "accuracy"
    """The one of `metrics` that judges a stretch of training. Higher is better."""
    picture_folder: ClassVar[str] = "pictures"
    """Where `test` puts what `present` draws."""

    num_classes: Count | None = setting(None, "With any background. Counted when absent.")
    background_class: Background = group("Whether the data and the model have a background class.")
    shape: PartialShape = group("Its `channels` is what image files are decoded to.")
    moment: Moment = group("The data's mean and deviation.")
    preprocess: Preprocess = group("The steps from pixels to the network's input.")
    default_preprocess: Preprocess = group("Stands in for what `preprocess` leaves out.")

    def recipe(self, purpose: Purpose) -> Recipe:
        """Returns the preprocessing for training, evaluation or `test`."""
        return self.preprocess.recipe(purpose, self.default_preprocess, self.moment, self.learns)

    @property
    def channels(self) -> int:
        """The channels that image files are decoded to."""
        return self.shape.channels or self.recipe("test").target.channels

    # What a task defines.

    def output_shape(self, classes: Classes) -> Shape:
        """Returns the shape that the network must give for one example."""
        raise NotImplementedError

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Returns each example's loss, as [N]."""
        raise NotImplementedError

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        """Returns what to watch during training, each as [N]."""
        return {}

    def predict(self, outputs: Tensor) -> Tensor:
        """Returns what is judged, described and exported, with a row for each example."""
        return outputs

    def judge(self, predictions: Array, targets: Array) -> Iterable[Any]:
        """Returns all that `score` needs to know of each example: numbers, or lists of them."""
        raise NotImplementedError

    def score(self, verdicts: Sequence[Any]) -> Mapping[str, float]:
        """Turns what `judge` gave into metrics. The first is the one to go by."""
        raise NotImplementedError

    def describe(self, predictions: Array, classes: Classes) -> Iterable[Any]:
        """Returns what `test` writes for each example."""
        return predictions

    # What a built-in task may define besides.

    def check(self, network: Network, classes: Classes) -> None:
        """Raises a UserError unless the network's output suits this task."""
        last, wanted = network.output, self.output_shape(classes)
        if not isinstance(wanted, Sequence):
            raise self._breach("output_shape", wanted, "a tuple")
        if (shape := network.shapes[last.name]) != tuple(wanted):
            raise UserError(
                f"layer {last.name!r} gives {show(shape)}, and the task needs {show(wanted)}. "
                + self.shape_advice(),
                last.origin,
            )

    def shape_advice(self) -> str:
        """Says how to get the `output_shape`."""
        return "Change the last layer, or dataset.task."

    def encode(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Any:
        """Returns the targets as `losses` takes them, under `train.label_smoothing`."""
        if smoothing:
            raise UserError("this task smooths no labels. Set train.label_smoothing=0.")
        return targets

    def analyse(self, verdicts: Mapping[int, Any], classes: Classes) -> dict[str, Any]:
        """Returns more for `report` to show, as JSON data, from the verdicts by example.

        It knows `classes` (names), `per_class` (a fraction or None for each), `confusion` (triples
        of true class, predicted class and count) and `mistakes` (each an `index` and a `caption`).
        """
        return {}

    def present(
        self, predictions: Array, windows: Array, classes: Classes, read: Callable[[int], Array]
    ) -> Iterable[Finding]:
        """Is `describe`, for a task that refers to the original images.

        Args:
            windows: The part of each that the network saw, as `Stage.window` gives it.
            read: Returns the RGB pixels of the image in a row.
        """
        return (Finding(as_data(each)) for each in self.describe(predictions, classes))

    def parts_of(self, predictions: Array) -> list[Array]:
        """Splits predictions into parts of different scales, each of which an export must match."""
        return [predictions]

    def labels_in(self, target: Array) -> list[int]:
        """Returns the label of each thing that one example shows, as the data numbers them."""
        return [int(target)] if self.learns == "labels" else []

    def outline(self, target: Array, classes: Classes) -> list[Mark]:
        """Returns the boxes to draw on one example."""
        return []

    # What the sessions call.

    def loss(self, outputs: Tensor, batch: Batch, *, label_smoothing: float) -> Tensor:
        """Returns the scalar to minimise. Examples of weight 0 add nothing to it."""
        losses = self.losses(outputs, self.encode(outputs, batch.targets, label_smoothing))
        reduce = tf.reduce_sum if self.reduction == "sum" else tf.reduce_mean
        return reduce(self._weighted(losses, batch, "losses"))

    def batch_metrics(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Returns the mean of each of the `metrics`."""
        metrics = self.metrics(outputs, batch.targets)
        if not isinstance(metrics, Mapping) or metrics.keys() & _LOGGED:
            raise self._breach("metrics", metrics, f"a mapping without the names {_LOGGED}")
        return {k: tf.reduce_mean(self._weighted(v, batch, "metrics")) for k, v in metrics.items()}

    def batch_predictions(self, outputs: Tensor) -> Tensor:
        """Returns what `predict` does."""
        if not tf.is_tensor(predictions := self.predict(outputs)):
            raise self._breach("predict", predictions, "one tensor")
        return predictions

    def batch_verdicts(self, predictions: Array, targets: Array) -> list[Any]:
        """Returns what `judge` does, as plain data."""
        found = self.judge(predictions, targets)
        verdicts = as_data(list(found) if isinstance(found, Iterable) else found)
        if not isinstance(verdicts, list) or len(verdicts) != len(targets):
            raise self._breach("judge", verdicts, "a verdict for each example")
        return verdicts

    def final_metrics(self, verdicts: Sequence[Any]) -> dict[str, float]:
        """Returns what `score` does, as plain data."""
        if not (isinstance(metrics := self.score(verdicts), Mapping) and metrics):
            raise self._breach("score", metrics, "a mapping of names to numbers")
        return {name: float(value) for name, value in metrics.items()}

    def names_of(self, outputs: Iterable[int], classes: Classes) -> list[str | int]:
        """Returns the names of classes that are numbered as the network's outputs are."""
        names = ("background",) * self.background_class.use + classes.names if classes.names else ()
        return [names[i] if i < len(names) else i for i in outputs]

    def _weighted(self, values: Tensor, batch: Batch, method: str) -> Tensor:
        # Broadcasting would hide the mistake.
        if (shape := getattr(values, "shape", values)) != batch.weights.shape:
            raise self._breach(method, shape, f"a number for each example: {batch.weights.shape}")
        return tf.cast(values, tf.float32) * batch.weights

    def _breach(self, method: str, found: object, wanted: str) -> UserError:
        message = f"{type(self).__name__}.{method} gives {brief(found)}, and must give {wanted}."
        return UserError(message, self.origin("type"))


TASKS = Registry("task", Task)


def one_hot(labels: Tensor, count: int, smoothing: float) -> Tensor:
    """Returns a row of `count` shares for each label. One outside that range gets zeros."""
    shares = tf.one_hot(labels, count)
    return shares + smoothing * (tf.reduce_mean(shares, -1, keepdims=True) - shares)


def as_data(value: Any) -> Any:
    """Returns what a task gave as plain Python data, which workers can exchange and files hold."""
    if isinstance(value, Mapping):
        return {key: as_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_data, value))
    return value.tolist() if hasattr(value, "tolist") else value
