"""`train.distill`: learning from a trained network's outputs too. Hinton et al. 2015."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from runner.checkpoint import folder
from runner.checkpoint.stored import CONVERT, Checkpoint
from runner.config.changes import restored
from runner.config.config import Config, names_file, with_section_of
from runner.config.settings import Settings, setting
from runner.config.types import Before, Many, NonNegative, Positive
from runner.data.reader import Part
from runner.engine.inference import arrays_for_inference
from runner.errors import UserError, listing
from runner.experiment import computation
from runner.experiment.experiment import Experiment
from runner.experiment.teaching import Teaching
from runner.lazy import Tensor, Tensors, tf
from runner.net import passes
from runner.net.components.activations import Sigmoid, Softmax
from runner.net.context import Mode
from runner.net.forward import forward, outputs_of
from runner.net.network import Network
from runner.net.shapes import show
from runner.tasks import Task, heads
from runner.tasks.terms import Term

log = logging.getLogger(__name__)

NAME = "distillation"
"""What logs call the term."""
_PREFIX = "teacher:"
"""Sets the teacher's variables apart from the student's, and its outputs from the fields."""
_HINT = "hint:"
_HINT_WEIGHT = 30
"""Multiplies the hints' mean relative error, which is about 0.1, within the term."""
_MOST_BYTES = 3 << 29
"""The teacher's weights are constants, and a graph holds under 2 GiB."""


class DistillSettings(Settings):
    """`train.distill`."""

    files: Many[str] = setting((), "The teacher's model. By default, the one in its checkpoint.")
    checkpoint: str = setting(folder.LATEST, "The teacher's, as `system.checkpoint.load` names it.")
    weight: NonNegative = setting(1, "Multiplies the term. The task's own loss has a weight of 1.")
    temperature: Positive = setting(4, "Divides a classifier's logits, to soften them.")

    def find_teacher(self, student: Experiment) -> Teaching:
        """Returns the teacher's experiment on the `student`'s data, and its checkpoint."""
        config, origin = self._config(student), self.origin("checkpoint")
        own = Experiment(config)
        places = own.system.search_path.checkpoint.load
        if self.checkpoint.lower() == folder.LATEST and (
            not self.files or student.run_folder.path in (folder.RunFolder(x).path for x in places)
        ):
            raise UserError(
                "train.distill would take the student's own latest checkpoint for the teacher's. "
                "Set its 'checkpoint' to a path, or its 'files' to a model with another name.",
                origin,
            )
        if (checkpoint := folder.find(self.checkpoint, places, origin)) is None:
            raise UserError(
                f"the teacher has no checkpoint in {listing(places)}. Train it first, or set "
                "train.distill.checkpoint to a path.",
                origin,
            )
        metadata = checkpoint.metadata
        if not self.files:
            if not metadata.config:
                message = f"{checkpoint} holds no model. Name that in train.distill.files."
                raise UserError(message, origin)
            config = restored(metadata.config)
        elif metadata.author.action == CONVERT or not metadata.config:  # Else loading compares.
            for note in computation.preprocessing_differences(own, student, "validate"):
                log.warning("the teacher gets the student's preprocessing: %s.", note)
        for key in ("dataset", "system"):
            config = with_section_of(config, key, student.config)
        teacher = Experiment(config)
        teacher.catalog = student.catalog
        return Teaching(teacher, checkpoint)

    def _config(self, student: Experiment) -> Config:
        """Returns the student's configuration, with the `files` in place of its model."""
        config = student.config.copy()
        if self.files:
            config["model"] = config["compress"] = None
        for word in self.files:
            try:
                (config.load if names_file(word) or "=" not in word else config.override)(word)
            except UserError as error:
                raise UserError(error.message, error.origin or self.origin("files")) from None
        return config


def _short_form(value: Any) -> Any:
    """Reads plain text as the teacher's file or checkpoint, and false as no teacher."""
    if value is True:
        raise ValueError("it should name the teacher: its .yaml file, or its checkpoint")
    if isinstance(value, str):
        return {"files" if names_file(value) else "checkpoint": value}
    return None if value is False else value


OptionalDistill = Annotated[DistillSettings | None, Before(_short_form)]


class Teacher:
    """A trained network that runs as in evaluation, on the very batches of a `student`."""

    def __init__(self, student: Experiment, settings: DistillSettings) -> None:
        experiment, checkpoint, self._hints = student.teacher or settings.find_teacher(student)
        _check_fit(experiment, checkpoint, student, settings)
        self._arrays = arrays_for_inference(experiment, checkpoint)
        self._settings, self._parameters = settings, experiment.parameters
        self._network, self._system = (
            passes.for_inference(self.with_hints(experiment.network)),
            student.system,
        )

    def check_size(self, replicas: int) -> None:
        """Raises a UserError if a graph cannot hold a copy of its weights for each replica."""
        if (size := replicas * sum(x.nbytes for x in self._arrays.values())) > _MOST_BYTES:
            raise UserError(
                f"the teacher's weights take {size / 2**30:.1f} GiB on {replicas} devices, past "
                f"the limit of {_MOST_BYTES / 2**30} GiB. Use a smaller teacher, or more workers "
                "with fewer devices each.",
                self._settings.origin(),
            )

    def constants(self) -> Tensors:
        """Adds its weights to the default graph, under names that no student's variable has."""
        return {
            _PREFIX + name: tf.constant(self._arrays[name], each.graph_dtype)
            for name, each in self._parameters.items()
        }

    def with_hints(self, network: Network) -> Network:
        """Returns the student's or its own `network`, with the layers of the hints as outputs."""
        hints = {_HINT + name: f"{network.name}/{name}" for name in self._hints}
        return replace(network, outputs={**network.outputs, **hints})

    def taught(self, task: Task) -> Task:
        """Returns `task` with one more term, which reads the fields that `annotate` adds."""
        if NAME in task.scales:
            message = f"the logs have a {NAME!r} already. Give that term or metric another 'name'."
            raise UserError(message, self._settings.origin())
        weight, temperature = self._settings.weight, self._settings.temperature
        term = _Distillation(name=NAME, weight=weight, temperature=temperature).changed(
            divergence=task.divergence
        )
        return task.changed(objective=(*task.objective, term))

    def annotate(self, weights: Mapping[str, Tensor], batches: Sequence[Part]) -> list[Part]:
        """Adds its outputs to the fields of `batches`, which all have the same inputs.

        Args:
            weights: They include its `constants`.
        """
        system, batch = self._system, batches[0]
        mode = Mode(lambda each: weights[_PREFIX + each.name], False, system.seed, batch.position)
        mode = replace(mode, dtype=system.precision)
        outputs = outputs_of(self._network, forward(self._network, batch.fields, mode)[0])
        for name, channels in self._hints.items():
            outputs[_HINT + name] = tf.gather(outputs[_HINT + name], channels, axis=-1)
        fields = {_PREFIX + name: tf.stop_gradient(each) for name, each in outputs.items()}
        return [each._replace(fields={**each.fields, **fields}) for each in batches]


class _Distillation(Term):
    divergence: Callable[[Tensors, Tensors, float], Tensor]
    temperature: Positive = setting(..., "As in `train.distill`.")

    def losses(self, outputs: Tensors, fields: Tensors) -> Tensor:
        teacher = {k.removeprefix(_PREFIX): x for k, x in fields.items() if k.startswith(_PREFIX)}
        errors = [_relative_error(outputs[k], x) for k, x in teacher.items() if k.startswith(_HINT)]
        hints = _HINT_WEIGHT * tf.add_n(errors) / len(errors) if errors else 0
        return self.divergence(outputs, teacher, self.temperature) + hints


def _relative_error(found: Tensor, wanted: Tensor) -> Tensor:
    """Returns each example's squared error over the mean square of both sides, as [N]."""
    axes = list(range(1, wanted.shape.rank))
    power = tf.reduce_mean(wanted**2 + tf.stop_gradient(found) ** 2, axes) / 2
    return tf.reduce_mean((found - wanted) ** 2, axes) / (power + 1e-6)


def _check_fit(
    teacher: Experiment, checkpoint: Checkpoint, student: Experiment, settings: DistillSettings
) -> None:
    """Raises a UserError unless the teacher's outputs mean what the student's do."""
    names, own = checkpoint.metadata.classes, student.classes.names
    if names and own and names != own:
        raise UserError(
            f"the teacher {checkpoint} knows the classes {listing(names, 5)}, and the data has "
            f"{listing(own, 5)}. Train it on this data first.",
            settings.origin("checkpoint"),
        )
    for name in set(teacher.network.inputs) - set(student.network.inputs):
        message = f"the teacher needs the input {name!r}, which the student's batches lack."
        raise UserError(f"{message} Use a teacher without it.", settings.origin())
    for name in student.task.output_shapes(student.classes):
        shape = student.network.output_shape(name)
        if name not in teacher.network.outputs or teacher.network.output_shape(name) != shape:
            message = f"the teacher gives no output {name!r} of {show(shape)}, as the student does."
            raise UserError(f"{message} Use a teacher for the same task.", settings.origin())
        also, last = (
            heads.ending_in(x.network, name, Softmax, Sigmoid) for x in (student, teacher)
        )
        if last and not also:
            raise UserError(
                f"the teacher's layer {last.name!r} gives probabilities, and distilling needs "
                "logits, as the student gives. Name a file without it in train.distill.files.",
                settings.origin(),
            )
