"""A configuration as typed settings, with the data and checkpoints that they name."""

from __future__ import annotations

import copy
import logging
from collections.abc import Collection, Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from runner.checkpoint import folder
from runner.checkpoint.convert.rules import Conversion
from runner.checkpoint.stored import CONVENTIONS, Author, Checkpoint
from runner.config.audit import audit
from runner.config.changes import as_formerly_shipped
from runner.config.config import Config, reader_of
from runner.config.language.reader import DanglingReference, Reader, Section
from runner.config.language.tree import Table, from_python
from runner.config.settings import Settings
from runner.config.system import System
from runner.data.catalog import Catalog
from runner.data.classes import Classes
from runner.data.dataset import Dataset
from runner.data.fields import IMAGE, TARGETS, Kinds, kinds_of
from runner.data.inventory import Inventory
from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.errors import DEFAULT, Origin, UserError
from runner.experiment import locations
from runner.experiment.evaluation import EvalSettings
from runner.experiment.inputs import open_inputs, shape_of
from runner.experiment.sections import (
    SECTIONS,
    DependsOnTask,
    NamesLayers,
    is_users_own,
    may_be_users_own,
)
from runner.experiment.teaching import Teaching
from runner.net.compression import Compression
from runner.net.context import Parameter
from runner.net.forward import declare
from runner.net.layers import LAYERS
from runner.net.modules import Model, flatten
from runner.net.network import Network
from runner.net.shapes import show
from runner.overriders.chains import read_entries
from runner.overriders.updating import Attachment
from runner.tasks import TASKS, Task
from runner.tflex.choice import prepare_process

log = logging.getLogger(__name__)

_EXAMPLES = {"model": "lenet5.yaml", "dataset": "digits.yaml"}

S = TypeVar("S", bound=Settings)


class _Section(Generic[S]):
    """An attribute that stands for `Experiment.section`."""

    def __init__(self, cls: type[S]) -> None:
        self._cls = cls

    def __get__(self, experiment: Experiment, owner: type) -> S:
        return experiment.section(self._cls)


class Experiment:
    """A copy of a configuration, whose sections are read and checked when first asked for.

    Attributes:
        readers: They know which keys have been read so far.
        author: The line and the action that it is being run for, which checkpoints record.
        conventions: The version of CONVENTIONS by which its data is read.
        teacher: The one that training learns from, in place of that which `train.distill` names.
        unsized_layers: Those whose size stands in for an unknown number of classes.
    """

    evaluation = _Section(EvalSettings)
    compression = _Section(Compression)
    conversion = _Section(Conversion)

    def __init__(self, config: Config) -> None:
        self.config = config.copy()
        self.readers: list[Reader] = []
        self.author, self.conventions = Author(), CONVENTIONS
        self.teacher: Teaching | None = None
        self.unsized_layers: Collection[str] = ()
        self._root = self._read()
        self._sections: dict[type, Any] = {}

    @classmethod
    def of(cls, config: Config | Experiment) -> Experiment:
        """Returns an experiment as it is, or a configuration's once it has passed every check."""
        if isinstance(config, Experiment):
            return config
        experiment = cls(config)
        experiment.check()
        audit(experiment.readers, SECTIONS)
        prepare_process(experiment.system)
        return experiment

    def check(self) -> None:
        """Reads every setting that is there, without touching data."""
        for key, cls in SECTIONS.items():
            if key not in _EXAMPLES and (section := self._section_at(key)):
                with suppress(UserError) if may_be_users_own(key, section) else nullcontext():
                    self.section(cls)
        if self.has("dataset"):
            _ = self.dataset, self.task, self.fields
            if self.evaluation.metric is not None:
                self.task.check_metric(self.evaluation.metric, self.evaluation)
        elif "dataset" in self._root:  # It is only the part that a model's file gives.
            self._root.excuse("dataset")
        if not self.has("model"):
            return
        if not self.has("dataset") or self.lacks_input_shapes:
            self._check_layers_alone()
            return
        # Where only the data can tell the classes, any number will do for a check.
        network = self._wire(2) if self.catalog.known_count is None else self.network
        self._check_sections_against(network)

    def as_trained(self, checkpoint: Checkpoint | None) -> Experiment:
        """Returns this experiment under the class map and the conventions of `checkpoint`."""
        if checkpoint is None:
            return self
        own, names = self.under(checkpoint.metadata.conventions), checkpoint.metadata.classes
        return own._with_catalog(own.catalog.as_trained(names)) if names else own

    def as_resumed(self, checkpoint: Checkpoint | None) -> Experiment:
        """Returns this experiment as training from `checkpoint` goes on with it."""
        if checkpoint is None:
            return self
        own = self.under(checkpoint.metadata.conventions)
        names = () if checkpoint.is_named else checkpoint.metadata.classes
        return own._with_catalog(own.catalog.as_resumed(names)) if names else own

    def with_any_classes(self) -> Experiment:
        """Returns this experiment or, if nothing tells its classes, one with `unsized_layers`."""
        try:
            _ = self.classes
        except UserError:
            if self.dataset.patterns("train") or self.catalog.known_count is not None:
                raise
            other, wider = copy.copy(self), self._wire(3).shapes
            other.network = self._wire(2)
            other.unsized_layers = [k for k, x in other.network.shapes.items() if x != wider[k]]
            return other
        return self

    def under(self, conventions: int) -> Experiment:
        """Returns this experiment as it reads data under a version of CONVENTIONS."""
        if conventions == self.conventions:
            return self
        other = Experiment(as_formerly_shipped(self.config, conventions))
        other.author, other.teacher, other.conventions = self.author, self.teacher, conventions
        return other

    def has(self, section: str) -> bool:
        """Tells whether the configuration sets anything in a top-level `section`."""
        return _has(section, self._root)

    @property
    def lacks_input_shapes(self) -> bool:
        """Whether only the data can tell the shape of one of the model's inputs."""
        return bool(self._further_inputs - self.dataset.input_shapes.keys())

    def require(self, section: str) -> Section:
        """Returns `model` or `dataset`, which an action cannot do without."""
        if not _has(section, self._root):
            raise UserError(
                f"no {section} is given. Name a file that has one, such as {_EXAMPLES[section]}, "
                "before the action."
            )
        return self._root.child(section)

    def section(self, cls: type[S]) -> S:
        """Returns the settings of the top-level section that `cls` is declared for."""
        if cls not in self._sections:
            key = next((key for key, each in SECTIONS.items() if each is cls), None)
            self._sections[cls] = cls.read(self._section_at(key))
        return self._sections[cls]

    @cached_property
    def system(self) -> System:
        """The `system` section. Folders that are named after the dataset get one for each fold."""
        system = self.section(System)
        if not (self.has("dataset") and self._root.child("dataset").get("fold")):
            return system
        return locations.for_fold(system, self.config, self.name, str(self.dataset.fold))

    @cached_property
    def dataset(self) -> Dataset:
        """The `dataset` section."""
        section = self.require("dataset")
        named = replace(section, table=from_python({"name": self.name}, section.origin_of("name")))
        return Dataset.read(section.overlaid(named))

    @cached_property
    def name(self) -> Any:
        """`dataset.name`, or else the name of the data's folder."""
        reader = reader_of(self.config)
        self.readers.append(reader)
        section = reader.root.child("dataset")
        if (name := section.get("name")) is not None or not _has("dataset", reader.root):
            return name
        return locations.name_of(section)

    @cached_property
    def task(self) -> Task:
        """`dataset.task`. Without a `type`, it classifies."""
        section = self.require("dataset").child("task")
        task = TASKS.read(section, None if "type" in section else "classify")
        return task.for_model(self._model(2).outputs if self.has("model") else None)

    @cached_property
    def fields(self) -> Kinds:
        """What the data must give besides the image: the task's targets, and the model's inputs."""
        for name in self._further_inputs & {*TARGETS, *self.task.learns}:
            raise UserError(
                f"{name!r} is the name of what a task learns, so it cannot be an input. Give the "
                "input another name.",
                self._model(2).origin("inputs"),
            )
        for name in self.dataset.input_shapes.keys() - self._further_inputs:
            if self.has("model"):
                message = f"dataset.input_shapes: {name!r} is no further input in model.inputs."
                raise UserError(message, self.dataset.origin("input_shapes"))
        wanted = {**self.task.targets, **kinds_of(*sorted(self._further_inputs))}
        return {name: kind for name, kind in wanted.items() if name != IMAGE}

    @cached_property
    def catalog(self) -> Catalog:
        """The dataset's classes and examples."""
        task, folders = self.task, self.system.search_path.dataset
        known = task.num_classes, int(task.background_class.has), task.channels, self.fields
        return Catalog(Inventory(self.dataset, folders, *known, self.conventions))

    @property
    def classes(self) -> Classes:
        """The classes that the network learns."""
        return self.catalog.classes

    @cached_property
    def network(self) -> Network:
        """The `model` section, wired for this dataset."""
        self.require("model")
        count = self.catalog.known_count
        classes = self.classes if count is None else Classes(count)
        network = self._wire(classes.count)
        for name, shape in self.task.output_shapes(classes).items():
            self.task.check_output(network, name, shape)
        self._check_sections_against(network)
        return network

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The network's variables by name. Finding them imports TensorFlow."""
        return declare(self.network, self.system.batch_size_per_gpu)

    @cached_property
    def attachments(self) -> list[Attachment]:
        """The chains of overriders, each on its target. Finding them imports TensorFlow."""
        return self.compression.attachments(self.network, self.parameters)

    @property
    def run_folder(self) -> folder.RunFolder:
        """Where checkpoints are saved."""
        return folder.RunFolder(self.system.search_path.checkpoint.save[0])

    def checkpoint_folders(self) -> list[folder.RunFolder]:
        """Returns the folders that checkpoints are loaded from, which need no model if named."""
        paths = self.system.search_path.checkpoint.load
        if any("$(" in path for path in paths):
            self.require("model")
            self.require("dataset")
        return list(map(folder.RunFolder, paths))

    def source(self, split: Split) -> Source:
        """Returns the examples of `split`, once their fields are seen to fit the network."""
        if split == "test":
            source = open_inputs(self.system, self.task, self._further_inputs)
        else:
            source = self.catalog.source(split)
        for name in sorted(self._further_inputs):
            if (found := source.fields[name].shape) != (wanted := self.network.shapes[name]):
                raise UserError(
                    f"its {name!r} is {show(found)}, and the network's input is {show(wanted)}. "
                    "Make the splits and any dataset.input_shapes agree.",
                    Origin(source.name_of(0)),
                )
        if split != "test" and (self.task.objective or self.task.metrics):
            self.task.check_fields(self.network, source.fields)
        return source

    def checkpoint(self, *, required: bool = False) -> Checkpoint | None:
        """Returns what `system.checkpoint.load` names. If `required`, it must find that."""
        return locations.find_checkpoint(self.system, self.section(System), required=required)

    def epoch_checkpoints(self) -> Iterator[tuple[float, Checkpoint]]:
        """Yields the sound checkpoints in `eval.range`, each with its epoch."""
        return self.evaluation.range.read_all(self.system.search_path.checkpoint.load)

    @cached_property
    def _further_inputs(self) -> set[str]:
        """The names of the model's inputs other than the image."""
        return set(self._model(2).inputs) - {IMAGE} if self.has("model") else set()

    def _section_at(self, key: str | None) -> Section:
        """Returns a top-level section, which is empty if a plug-in or the user has its name."""
        if key is None or is_users_own(key, self._root.get(key)):
            return replace(self._root, table=Table(DEFAULT))
        return self._root.child(key)

    def _with_catalog(self, catalog: Catalog) -> Experiment:
        if catalog is self.catalog:
            return self
        other = Experiment(self.config)
        other.author, other.conventions, other.catalog = self.author, self.conventions, catalog
        other.teacher = self.teacher
        return other

    def _check_layers_alone(self) -> None:
        """Checks a model as far as that is possible without the shapes of its inputs."""
        try:
            for placement in flatten(self._model(2)).placements:
                if section := LAYERS.read(placement.definition).overrider:
                    read_entries(section)
        except DanglingReference:
            self._root.excuse("model")

    def _check_sections_against(self, network: Network) -> None:
        for settings in self._sections.values():
            if isinstance(settings, NamesLayers):
                settings.check_layers(network)
            if isinstance(settings, DependsOnTask):
                settings.check_task(self.task)

    def _read(self, **given: Any) -> Section:
        """Returns a new view of the configuration, in which references find values that it lacks.

        Those are the dataset's name, and the keys of `dataset.task` that are `given`.
        """
        values = {f"dataset.task.{key}": value for key, value in given.items()}
        if self.name is not None:
            values["dataset.name"] = self.name
        self.readers.append(reader_of(self.config, values))
        return self.readers[-1].root

    def _model(self, num_classes: int) -> Model:
        """Reads `model`, in which `$(dataset.task.num_classes)` is `num_classes`."""
        return Model.read(self._read(num_classes=num_classes).child("model"))

    def _wire(self, classes: int) -> Network:
        shapes = {
            name: shape_of(name, self.catalog, self._model(2).origin("inputs"))
            for name in sorted(self._further_inputs)
        }
        shapes[IMAGE] = self.task.recipe("validate").shape
        model = self._model(classes + self.task.background_class.offset)
        return self.compression.attach(Network.of(model, shapes))


def _has(key: str, root: Section) -> bool:
    # A model's file gives part of `dataset.task`, so that alone is no dataset.
    return bool(set(root.child(key)) - {"task"})
