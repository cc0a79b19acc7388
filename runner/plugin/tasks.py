"""The task that plug-ins subclass, and its adapter."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from runner import tasks
from runner.config.settings import Settings
from runner.data.classes import Classes
from runner.data.fields import IMAGE, TARGETS, NamedArrays
from runner.errors import UserError
from runner.lazy import Array, Tensor, Tensors, tf
from runner.net.shapes import Shape
from runner.plugin.base import Adapter, Plugin, as_data
from runner.report.journal import TAKEN_NAMES
from runner.report.metrics import Scale, guess_scale
from runner.tasks.base import Answer


class Task(Plugin):
    """What a network learns. Subclasses write `output_shape`, `losses`, `judge` and `score`.

    A task with several outputs or targets makes `learns` a tuple of fields' names. Then `outputs`,
    `targets` and `predictions` are mappings by name, and so is what `output_shape` returns.

    A class attribute that holds a `Scale` declares the metric of its name.
    """

    learns: ClassVar[str | tuple[str, ...]] = "labels"
    """What the `targets` are: labels, boxes or values; or a tuple of fields' names."""
    reduction: ClassVar[str] = "mean"
    """How the loss combines the examples of a step: mean or sum."""
    running_metric: ClassVar[str] = "accuracy"
    """The one of `metrics` that `search` judges a stretch of training by."""

    def output_shape(self, classes: Classes) -> Shape | Mapping[str, Shape]:
        """Returns the shape that the network must give for one example."""
        raise NotImplementedError

    def losses(self, outputs: Any, targets: Any) -> Tensor:
        """Returns each example's loss, as [N]."""
        raise NotImplementedError

    def metrics(self, outputs: Any, targets: Any) -> dict[str, Tensor]:
        """Returns what to show during training, each as [N]."""
        return {}

    def predict(self, outputs: Any) -> Any:
        """Returns what is judged, described and exported, with a row for each example."""
        return outputs

    def judge(self, predictions: Any, targets: Any) -> Iterable[Any]:
        """Returns all that `score` needs to know of each example: numbers, or lists of them."""
        raise NotImplementedError

    def score(self, verdicts: Sequence[Any]) -> Mapping[str, float]:
        """Turns what `judge` gave into metrics. The first is the one to go by."""
        raise NotImplementedError

    def describe(self, predictions: Any, classes: Classes) -> Iterable[Any]:
        """Returns what `test` writes for each example."""
        if not isinstance(predictions, Mapping):
            return predictions
        rows = zip(*predictions.values(), strict=True)
        return [dict(zip(predictions, row, strict=True)) for row in rows]


class TaskAdapter(Adapter, tasks.Task):
    """Hands a plug-in's task the outputs and fields that it asks for, and checks its results."""

    public, required, registry = Task, ("output_shape", "losses", "judge", "score"), tasks.TASKS

    running_metric = property(lambda self: self.plugin.running_metric)

    @classmethod
    def mistakes_in(cls, plugin: Any) -> Iterator[str]:
        yield from super().mistakes_in(plugin)
        learns = plugin.learns
        are_names = isinstance(learns, tuple) and learns and all(type(x) is str for x in learns)
        if not (are_names or learns in tuple(TARGETS)):
            yield f"has learns = {learns!r}. It must be one of {(*TARGETS,)}, or a tuple of names."
        if are_names and (learns[0] == IMAGE or TARGETS.keys() & set(learns[1:])):
            yield (
                f"has learns = {learns!r}. Only the first can be one of {(*TARGETS,)}, and it "
                f"cannot be {IMAGE!r}. Give further fields names of their own, such as 'size'."
            )
        if plugin.reduction not in (known := ("mean", "sum")):
            yield f"has reduction = {plugin.reduction!r}. It must be one of {known}."

    @classmethod
    def constants_of(cls, plugin: Any) -> dict[str, Any]:
        return {
            "learns": (plugin.learns,) if isinstance(plugin.learns, str) else plugin.learns,
            "reduction": plugin.reduction,
            "score_scales": dict(inspect.getmembers(plugin, lambda x: isinstance(x, Scale))),
        }

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        found = self.plugin.output_shape(classes)
        shapes = self._by_name(found)
        if not (shapes and all(isinstance(each, Sequence) for each in shapes.values())):
            raise self._misfit("output_shape", found, "a tuple")
        return {name: tuple(shape) for name, shape in shapes.items()}

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        if label_smoothing:
            raise UserError("this task smooths no labels. Set train.label_smoothing=0.")
        losses = self.plugin.losses(self._own(outputs), self._targets(fields))
        return self.per_example("losses", losses, outputs)

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        metrics = self.plugin.metrics(self._own(outputs), self._targets(fields))
        taken = (*TAKEN_NAMES, *(term.name for term in self.objective))
        if not isinstance(metrics, Mapping) or metrics.keys() & taken:
            raise self.breach("metrics", metrics, f"a mapping without the names {taken}")
        return {name: self.per_example("metrics", each, outputs) for name, each in metrics.items()}

    def predict(self, outputs: Tensors) -> Tensors:
        found = self.plugin.predict(self._own(outputs))
        named = self._by_name(found)
        if not (
            named and named.keys() <= outputs.keys() and all(map(tf.is_tensor, named.values()))
        ):
            raise self._misfit("predict", found, "one tensor")
        return {**outputs, **named}

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Any]:
        own = copy.deepcopy((self._own(predictions), self._targets(fields)))  # It may change them.
        return self.verdicts(self.plugin.judge(*own), predictions)

    def score(self, verdicts: Sequence[Any]) -> dict[str, float]:
        if not (isinstance(metrics := self.plugin.score(verdicts), Mapping) and metrics):
            raise self.breach("score", metrics, "a mapping of names to numbers")
        return {name: float(value) for name, value in metrics.items()}

    def describe(
        self,
        predictions: NamedArrays,
        windows: Array,
        classes: Classes,
        read: Callable[[int], Array],
    ) -> Iterator[Answer]:
        own = {name: predictions[name] for name in self.output_shapes(classes)}
        found = self.plugin.describe(self._own(own), classes)
        return (Answer(as_data(each)) for each in found)

    def scale_of(self, name: str) -> Scale:
        return self.scales.get(name) or guess_scale(name)

    def check_metric(self, name: str, settings: Settings, known: Sequence[str] = ()) -> None:
        if known:  # A plug-in need not declare its metrics, so only an evaluation can tell.
            super().check_metric(name, settings, known)

    @property
    def _takes_mappings(self) -> bool:
        return not isinstance(self.plugin_class.learns, str)

    def _own(self, outputs: Mapping[str, Any]) -> Any:
        """Returns the network's outputs as the plug-in takes them."""
        return dict(outputs) if self._takes_mappings else outputs[self.output]

    def _targets(self, fields: Mapping[str, Any]) -> Any:
        """Returns the batch's fields as the plug-in takes them."""
        targets = {name: fields[name] for name in self.learns}
        return targets if self._takes_mappings else targets[self.learns[0]]

    def _by_name(self, found: Any) -> Mapping[str, Any]:
        """Returns what the plug-in gave for its outputs by their names, or nothing if it cannot."""
        if not self._takes_mappings:
            return {self.output: found}
        return found if isinstance(found, Mapping) else {}

    def _misfit(self, method: str, found: object, wanted: str) -> UserError:
        each = " for each output, by its name" * self._takes_mappings
        return self.breach(method, found, wanted + each)
