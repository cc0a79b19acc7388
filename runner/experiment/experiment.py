"""A configuration as typed settings, with the data and checkpoints that they name."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, Generic, TypeVar

from runner.checkpoint import folder
from runner.checkpoint.convert.rules import Conversion
from runner.checkpoint.stored import Author, Checkpoint
from runner.compress.range_settings import RangeSettings
from runner.compress.search_settings import SearchSettings
from runner.config.config import Config, reader_of
from runner.config.language.reader import DanglingReference, Reader, Section
from runner.config.language.tree import from_python
from runner.config.settings import Settings
from runner.config.system import System
from runner.data.catalog import Catalog
from runner.data.classes import Classes
from runner.data.dataset import Dataset, Paths
from runner.data.inventory import Inventory
from runner.data.prepare.sharding import RecordsSettings
from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.data.sources.images import ImageFiles, images_at
from runner.data.sources.layouts import name_from
from runner.errors import UserError, listing
from runner.experiment.evaluation import EvalSettings
from runner.experiment.sections import SECTIONS, ExplainSettings, ReportSettings
from runner.export.settings import ExportSettings
from runner.net.compression import Compression
from runner.net.context import Parameter
from runner.net.forward import declare
from runner.net.layers import LAYERS
from runner.net.modules import Model, flatten
from runner.net.network import Network
from runner.overriders.chains import read_entries
from runner.overriders.updating import Attachment
from runner.sweep.settings import SweepSettings
from runner.tasks import TASKS, Task
from runner.training.settings import TrainSettings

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
    """

    system = _Section(System)
    trainer = _Section(TrainSettings)
    evaluation = _Section(EvalSettings)
    compression = _Section(Compression)
    searching = _Section(SearchSettings)
    exporting = _Section(ExportSettings)
    sweeping = _Section(SweepSettings)
    explaining = _Section(ExplainSettings)
    reporting = _Section(ReportSettings)
    conversion = _Section(Conversion)
    sharding = _Section(RecordsSettings)

    def __init__(self, config: Config) -> None:
        self.config = config.copy()
        self.readers: list[Reader] = []
        self.author = Author()
        self._root = self._read()
        self._sections: dict[type, Any] = {}

    def check(self) -> None:
        """Reads every setting that is there, without touching data."""
        for key, cls in SECTIONS.items():
            if key not in _EXAMPLES and self._root.child(key):
                self.section(cls)
        has_model = _has("model", self._root)
        if _has("dataset", self._root):
            _ = self.dataset, self.task
            if has_model:
                # Where only the data can tell the classes, any number will do for a check.
                network = self._wire(2) if self.catalog.known_count is None else self.network
                self.trainer.frozen(network)
                self.trainer.segments(network)
            return
        # A model can be exported on its own, and is checked as far as that allows.
        if "dataset" in self._root:
            self._root.excuse("dataset")
        if has_model:
            try:
                for placement in flatten(self._model(outputs=2)):
                    if section := LAYERS.read(placement.definition).overrider:
                        read_entries(section)
            except DanglingReference:
                self._root.excuse("model")

    def as_trained(self, checkpoint: Checkpoint | None) -> Experiment:
        """Returns this experiment under the class map that `checkpoint` was trained with."""
        if checkpoint is None or not checkpoint.metadata.classes:
            return self
        trained = Experiment(self.config)
        trained.catalog = self.catalog.as_trained(checkpoint.metadata.classes)
        return trained

    def has(self, section: str) -> bool:
        """Tells whether there is a `model`, or a `dataset`."""
        return _has(section, self._root)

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
            key = next(key for key, each in SECTIONS.items() if each is cls)
            self._sections[cls] = cls.read(self._root.child(key))
        return self._sections[cls]

    @property
    def ranging(self) -> RangeSettings | None:
        """The `profile` section, if there is one."""
        return self.section(RangeSettings) if self._root.child("profile") else None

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
        paths = Paths.read(section.child("path"))
        return next(map(name_from, (*paths.train, *paths.validation)), "data")

    @cached_property
    def task(self) -> Task:
        """`dataset.task`. Without a `type`, it classifies."""
        section = self.require("dataset").child("task")
        return TASKS.read(section, None if "type" in section else "classify")

    @cached_property
    def catalog(self) -> Catalog:
        """The dataset's classes and examples."""
        task, folders = self.task, self.system.search_path.dataset
        has_background = int(task.background_class.has)
        known = task.num_classes, has_background, task.channels, task.learns
        return Catalog(Inventory(self.dataset, folders, *known))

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
        self.task.check(network := self._wire(classes.count), classes)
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

    def has_split(self, split: Split) -> bool:
        """Tells whether the configuration says where `split` comes from."""
        return self.catalog.has_split(split)

    def source(self, split: Split) -> Source:
        """Returns the examples of `split`."""
        return self.catalog.source(split)

    def test_images(self) -> ImageFiles:
        """Returns the images that `test` reads, sorted."""
        paths = self.system.search_path.run
        return images_at(paths.inputs[0], self.task.channels, paths.origin("inputs"))

    def checkpoint(self, *, required: bool = False) -> Checkpoint | None:
        """Returns what `system.checkpoint.load` names.

        With `required`, finding nothing is an error unless loading is turned off.
        """
        settings, folders = self.system.checkpoint, self.system.search_path.checkpoint.load
        found = folder.find(settings.load, folders, settings.origin("load"))
        if found is None and required and settings.load is not None:
            raise UserError(
                f"there is no checkpoint in {listing(folders)}. Run train first, or set "
                "system.checkpoint.load to a checkpoint's path, or to null for untrained weights."
            )
        return found

    def epoch_checkpoints(self) -> Iterator[tuple[float, Checkpoint]]:
        """Yields the sound checkpoints in `eval.range`, each with its epoch."""
        return self.evaluation.range.read_all(self.system.search_path.checkpoint.load)

    def _read(self, **given: Any) -> Section:
        """Returns a new view, in which references get what the configuration leaves to be found."""
        values = {f"dataset.task.{key}": value for key, value in given.items()}
        if self.name is not None:
            values["dataset.name"] = self.name
        self.readers.append(reader_of(self.config, values))
        return self.readers[-1].root

    def _model(self, outputs: int) -> Model:
        return Model.read(self._read(num_classes=outputs).child("model"))

    def _wire(self, classes: int) -> Network:
        model = self._model(classes + self.task.background_class.offset)
        return self.compression.attach(Network.of(model, self.task.recipe("validate").shape))


def _has(key: str, root: Section) -> bool:
    # A model's file gives part of `dataset.task`, so that alone is no dataset.
    return bool(set(root.child(key)) - {"task"})
