"""A task: what a network learns from the data, and how its predictions are scored and shown.

Its methods get the network's outputs and the batch's fields, both by name. Evaluation has two
parts, so that workers can share it: `judge` gives a verdict on each example, which is whatever
plain data the task will need, and `score` turns all the verdicts into metrics.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, NamedTuple

from runner.config.registry import Registry
from runner.config.settings import Component, Settings, group, setting
from runner.config.types import Count, Many
from runner.data.classes import Classes
from runner.data.fields import IMAGE, LABELS, Field, Kinds, NamedArrays, kinds_of
from runner.data.preprocess import Moment, Preprocess, Recipe
from runner.data.preprocess.checks import check_unwarped
from runner.data.preprocess.recipe import PartialShape
from runner.data.sources.base import Split
from runner.errors import UserError, listing, suggest
from runner.lazy import Array, Tensor, Tensors, tf
from runner.net.modules import OUTPUT
from runner.net.network import Network
from runner.net.shapes import Shape, show
from runner.report.journal import TAKEN_NAMES, VALIDATION_PREFIX
from runner.report.metrics import AMOUNT, LOSS, Scale
from runner.tasks.measures.intervals import Interval
from runner.tasks.measures.ranks import ScoreTable
from runner.tasks.metrics import METRICS, Metric
from runner.tasks.scores import ByClass, ClassScore
from runner.tasks.terms import TERMS, Term

log = logging.getLogger(__name__)

MOST_MISTAKES = 24
"""The examples that `analyse` picks for the report."""
PROBABILITIES = "probabilities"
"""The output of a classifier's file with `export.preprocess`."""


class Answer(NamedTuple):
    """What `test` makes of one example.

    Attributes:
        data: Plain data, for predictions.yaml.
        pictures: The pixels of a PNG file for each of the task's `picture_folders`.
        probabilities: A classifier's, in the order of the network's outputs. They may be NaN.
        guesses: How many of the most probable classes the `data` names.
    """

    data: Any
    pictures: tuple[Array, ...] = ()
    probabilities: Array | None = None
    guesses: int = 1


class Background(Settings):
    """`dataset.task.background_class`."""

    has: bool = setting(False, "The data's label 0 is the background.")
    use: bool = setting(False, "The model's output 0 is the background.")

    @property
    def offset(self) -> int:
        """What to add to a label of the data, to get the index of the model's output for it."""
        return self.use - self.has


class Task(Component):
    """`dataset.task`.

    A subclass writes `output_shapes`, `losses`, `judge`, `score` and `describe`.

    Attributes:
        output: The name of the network's output that it learns.
    """

    learns: ClassVar[tuple[str, ...]] = (LABELS,)
    """The names of the fields that it learns. The first decides how data is looked for."""
    reduction: ClassVar[Literal["mean", "sum"]] = "mean"
    """How the loss combines the examples of a step."""
    score_scales: ClassVar[Mapping[str, Scale]] = {}
    """The metrics that `score` gives."""
    further_scales: ClassVar[Mapping[str, Scale]] = {}
    """The metrics that `further_metrics` gives. A user's term or metric may take such a name."""
    class_columns: ClassVar[tuple[str, str]] = ("", "")
    """What the `value`, any `further` ones, and the `examples` of `per_class` are called."""
    lists_every_class: ClassVar[bool] = False
    """Whether `eval` prints the scores of all classes, and not only of the worst."""
    running_scales: ClassVar[Mapping[str, Scale]] = {}
    """The metrics that `running_metrics` gives."""
    running_metric: ClassVar[str] = "accuracy"
    """The one of those that `search` judges a stretch of training by."""
    picture_folders: ClassVar[tuple[str, ...]] = ()
    """Where `test` puts each of the pictures that `describe` gives for an image."""
    final_names: ClassVar[tuple[str, ...]] = ()
    """The outputs that `finalize` gives in the place of its `output`, if it changes that."""

    output = OUTPUT

    num_classes: Count | None = setting(None, "With any background. Counted when absent.")
    background_class: Background = group("Whether the data and the model have a background class.")
    shape: PartialShape = group("Its `channels` is what image files are decoded to.")
    moment: Moment = group("The data's mean and deviation.")
    preprocess: Preprocess = group("The steps from pixels to the network's input.")
    default_preprocess: Preprocess = group("Stands in for what `preprocess` leaves out.")
    objective: Many[Annotated[Term, TERMS.field]] = setting((), "Terms to add to its own loss.")
    metrics: Many[Annotated[Metric, METRICS.field]] = setting((), "Metrics to add to its own.")

    # What a task defines.

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        """Returns the outputs that it reads, each with the shape that `check_output` wants."""
        raise NotImplementedError

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        """Returns each example's loss, as float32 [N]."""
        raise NotImplementedError

    def divergence(self, outputs: Tensors, teacher: Tensors, temperature: float) -> Tensor:
        """Returns how far each example's outputs are from a `teacher`'s, as [N], to distill."""
        errors = tf.square(outputs[self.output] - teacher[self.output])
        return tf.reduce_mean(errors, list(range(1, errors.shape.rank)))

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        """Returns what to show during training, each as [N]."""
        return {}

    def predict(self, outputs: Tensors) -> Tensors:
        """Turns the outputs into what is judged, described and exported, under the same names."""
        return outputs

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Any]:
        """Returns a verdict on each example of a batch, as JSON data.

        The `fields` are its `targets` and WINDOW. One that is resampled is also there `as_stored`.
        """
        raise NotImplementedError

    def score(self, verdicts: Sequence[Any]) -> dict[str, float]:
        """Returns its metrics, given the verdicts on all examples. The first is the main one."""
        raise NotImplementedError

    def class_scores(self, predictions: NamedArrays) -> Array | None:
        """Returns a batch's rows for the table that `further_metrics` gets, if that needs one."""
        return None

    def further_metrics(self, verdicts: Sequence[Any], table: ScoreTable) -> dict[str, float]:
        """Returns the metrics that follow the line of `score`'s. All workers call it together."""
        return {}

    def interval(self, verdicts: Sequence[Any]) -> Interval | None:
        """Returns the 95% interval of the first metric of `score`, if there is a sound one."""
        return None

    def further_by_class(self, verdicts: Sequence[Any], classes: Classes) -> ByClass:
        """Returns any scores of the classes besides that of `per_class`."""
        return {}

    def per_class(self, verdicts: Sequence[Any], classes: Classes) -> list[ClassScore]:
        """Returns how each class fared, in the order of the network's outputs."""
        return []

    def describe(
        self,
        predictions: NamedArrays,
        windows: Array,
        classes: Classes,
        read: Callable[[int], Array],
    ) -> Iterable[Answer]:
        """Returns what `test` writes for each example of a batch.

        Args:
            windows: [N, 4], the part of each original image that the network saw.
            read: Returns the RGB pixels of the original image in a row of the batch.
        """
        raise NotImplementedError

    def analyse(self, verdicts: Mapping[int, Any], classes: Classes) -> dict[str, Any]:
        """Returns more for `report` to show, as JSON data, from the verdicts by example.

        It knows `classes` (names), `per_class` (a fraction or None for each), `counts` (the
        examples of each), `confusion` (triples of true class, predicted class and count) and
        `mistakes` (each an `index`, a `caption` and perhaps a `confidence` from 0 to 1).
        """
        return {}

    def trivial_metrics(self, classes: Classes) -> tuple[str, ...]:
        """Returns its metrics that say nothing with these classes, and so are not shown."""
        return ()

    def note_caveats(self, verdicts: Sequence[Any], classes: Classes) -> None:
        """Logs whatever makes the score of these verdicts mean something else than it seems to."""

    def parts_of(self, predictions: NamedArrays) -> list[Array]:
        """Splits predictions into parts of different scales, each of which an export must match."""
        return [predictions[name] for name in sorted(predictions)]

    def finalize(self, predictions: Tensors, window: Tensor, size: Tensor) -> dict[str, Tensor]:
        """Returns what a file with `export.preprocess` gives, in ops that TFLite and ONNX have.

        Args:
            predictions: Those of a batch of one image. The result has no batch axis.
            window: [4], the part of the original image that the network saw.
            size: int32 [2], the height and width of that image.
        """
        return {name: each[0] for name, each in predictions.items()}

    def from_final(self, final: NamedArrays, size: Sequence[int], classes: Classes) -> NamedArrays:
        """Turns what `finalize` gave into predictions for the original image, to be judged."""
        return {name: each[None] for name, each in final.items()}

    def final_caveat(self) -> str:
        """Says why such a file scores less than its network does, if it must."""
        return ""

    def shape_advice(self) -> str:
        """Says how to get the `output_shapes`."""
        return "Change the last layer, or dataset.task."

    def check_output(self, network: Network, name: str, wanted: Shape) -> None:
        """Raises a UserError unless the output `name` has the shape that is `wanted`."""
        if name not in network.outputs:
            message = f"the task reads the output {name!r}. Add it to model.outputs."
            raise UserError(message, self.origin("type"))
        if (shape := network.output_shape(name)) != wanted:
            last = network.node(network.outputs[name])
            is_one_of_several = name != OUTPUT and len(network.outputs) > 1
            which = f"It learns {name!r} of model.outputs. " if is_one_of_several else ""
            raise UserError(
                f"layer {last.name!r} gives {show(shape)}, and the task needs {show(wanted)}. "
                + which
                + self.shape_advice(),
                last.origin,
            )

    def scale_of(self, name: str) -> Scale:
        """Returns the scale of any metric that the task, its terms or its metrics give."""
        return self.scales[name]

    def definition_of(self, name: str) -> str:
        """Describes the terms or the entry of `metrics` that make up the metric `name`."""
        entries = self.objective if name == LOSS else (m for m in self.metrics if m.name == name)
        return "; ".join(each.definition for each in entries)

    def check_metric(self, name: str, settings: Settings, known: Sequence[str] = ()) -> None:
        """Raises a UserError unless evaluation gives the metric `name`, which `eval.metric` sets.

        Args:
            known: The metrics that an evaluation has given, if there has been one.
        """
        own = (each.name for each in self.metrics)
        known = known or [*self.score_scales, *own, LOSS, *self.further_names]
        if name not in known:
            message = f"eval.metric: evaluation gives no {name!r}. {suggest(name, known)}"
            raise UserError(message, settings.origin("metric"))

    # What follows from that.

    def for_model(self, outputs: Collection[str] | None) -> Task:
        """Returns a copy that knows which of `model.outputs` it and its terms and metrics read."""
        own = OUTPUT if outputs is None or OUTPUT in outputs else next(iter(outputs))
        terms, metrics = (
            tuple(each.completed(outputs, own, self.learns[0]) for each in entries)
            for entries in (self.objective, self.metrics)
        )
        taken = [*TAKEN_NAMES, *self.score_scales, *self.running_scales]
        for each in (*terms, *metrics):
            if each.name.startswith(VALIDATION_PREFIX):
                message = f"the logs keep {VALIDATION_PREFIX} for validation. Set another 'name'."
                raise UserError(message, each.origin())
            if each.name in taken:
                message = f"the logs have a {each.name!r} already. Give this one another 'name'."
                raise UserError(message, each.origin())
            taken.append(each.name)
        return self.changed(output=own, objective=terms, metrics=metrics)

    def for_network(self, network: Network) -> Task:
        """Returns the task that judges and describes what `network` predicts."""
        return self

    @property
    def further_names(self) -> list[str]:
        """The names of its further metrics, but for those that a user's term or metric has."""
        taken = {each.name for each in (*self.objective, *self.metrics)}
        return [name for name in self.further_scales if name not in taken]

    @property
    def targets(self) -> Kinds:
        """The fields that it, its terms and its metrics compare outputs with. Its own are first."""
        others = (each.target for each in (*self.objective, *self.metrics))
        return kinds_of(*self.learns, *filter(None, others))

    @property
    def scales(self) -> dict[str, Scale]:
        """The scales that are declared for its metrics, in training and in evaluation."""
        terms = {each.name: AMOUNT for each in self.objective}
        metrics = {each.name: each.scale for each in self.metrics}
        own = {**self.running_scales, **self.score_scales, **self.further_scales}
        return {LOSS: AMOUNT, **own, **terms, **metrics}

    @property
    def input_size(self) -> tuple[int, int]:
        """The height and width of the network's input."""
        shape = self.preprocess.input_shape(self.default_preprocess)
        return shape.height, shape.width

    @property
    def channels(self) -> int:
        """The channels that image files are decoded to."""
        return self.shape.channels or self.recipe("test").target.channels

    def recipe(self, split: Split) -> Recipe:
        """Returns the preprocessing for training, evaluation or `test`."""
        may_crop = all(kind.survives_cropping for kind in self.targets.values())
        fallback = self.default_preprocess
        recipe = self.preprocess.recipe(split, fallback, self.moment, may_crop=may_crop)
        if split == "validate" and any(kind.is_resampled for kind in self.targets.values()):
            check_unwarped(recipe.steps)
        return recipe

    def check_fields(self, network: Network, fields: Mapping[str, Field]) -> None:
        """Raises a UserError unless its terms and metrics can compare outputs with the `fields`."""
        shapes = {name: each.shape for name, each in fields.items()}
        shapes[IMAGE] = network.shapes[IMAGE]
        for each in (*self.objective, *self.metrics):
            each.check_shapes(network.output_shape(each.output), shapes.get(each.target or ""))

    def outputs_learnt(self, classes: Classes) -> set[str]:
        """Returns the names of the outputs that the objective reads."""
        return {*self.output_shapes(classes), *(term.output for term in self.objective)}

    def names_of(self, indices: Iterable[int], classes: Classes) -> list[str | int]:
        """Returns the names of classes that are numbered as the network's outputs are."""
        names = ("background",) * self.background_class.use + classes.names if classes.names else ()
        return [names[i] if i < len(names) else i for i in indices]

    def class_names(self, classes: Classes, at_least: int = 0) -> list[str]:
        """Returns a name, or else the label as text, for each class that the network learns."""
        count = max(classes.count + self.background_class.offset, at_least)
        return list(map(str, self.names_of(range(count), classes)))

    def note_absent_classes(self, subject: str, present: Collection[int], classes: Classes) -> None:
        """Logs that a mean over classes, the `subject`, leaves out those that are not `present`."""
        labels = range(self.background_class.use, classes.count + self.background_class.offset)
        if absent := [label for label in labels if label not in present]:
            log.info(
                "%s over %d of the %d classes. The validation images have no %s.",
                *(subject, len(labels) - len(absent), len(labels)),
                listing(self.names_of(absent, classes), 4),
                extra={"once": True},
            )


TASKS = Registry("task", Task)


def one_hot(labels: Tensor, count: int, smoothing: float) -> Tensor:
    """Returns a row of `count` shares for each label. One outside that range gets zeros."""
    shares = tf.one_hot(labels, count)
    return shares + smoothing * (tf.reduce_mean(shares, -1, keepdims=True) - shares)
