"""A configuration as typed settings, with the data and checkpoints that they name."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from runner.checkpoint import folder
from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.config.reader import DanglingReference, Section
from runner.config.settings import Settings, group, setting
from runner.config.system import System
from runner.config.types import Count, Index
from runner.convert.rules import Conversion
from runner.data.dataset import Dataset
from runner.data.draws import Draws
from runner.data.images import ImageFiles, is_image
from runner.data.preprocess.recipe import Purpose
from runner.data.sharding import Sharding
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import Split
from runner.errors import UserError, listing
from runner.lazy import tf, v1
from runner.net.context import Parameter
from runner.net.forward import declare
from runner.net.layers import LAYERS
from runner.net.modules import Model, flatten
from runner.net.network import Network
from runner.optimize.trainer import Trainer
from runner.tasks import TASKS, Classes, Task

log = logging.getLogger(__name__)

SECTIONS = ("system", "dataset", "model", "train", "eval", "convert", "records")
_EXAMPLES = {"model": "lenet5.yaml", "dataset": "digits.yaml"}


class EpochRange(Settings):
    """`eval.range`."""

    first: Index = setting(0, "The first epoch.", key="from")
    to: int | None = setting(0, "The last epoch. 0 or less is no bound.")
    step: Count = setting(1, "Take every n-th of all the checkpoints, before the bounds apply.")

    def pick(self, epochs: Sequence[float]) -> list[float]:
        """Returns those of the ascending `epochs` that are in the range."""
        last = self.to if self.to and self.to > 0 else float("inf")
        return [epoch for epoch in epochs[:: self.step] if self.first <= epoch <= last]


class Evaluation(Settings):
    """The `eval` section."""

    range: EpochRange = group("The checkpoints that `eval-all` scores.")


class Experiment:
    """A copy of a configuration, whose sections are read and checked when first asked for.

    Attributes:
        readers: They know which keys have been read so far.
    """

    def __init__(self, config: Config) -> None:
        self.config = config.copy()
        self.readers = [self.config.reader()]
        self._root = self.readers[0].root
        self._sources: dict[Split, Source] = {}

    def check(self) -> None:
        """Reads every setting that is there, without touching data."""
        _ = self.system, self.trainer, self.evaluation, self.conversion, self.sharding
        if _has("dataset", self._root):
            _ = self.dataset, self.task
            if _has("model", self._root):
                _ = self.network
            return
        # A model can be exported on its own, and is checked as far as that allows.
        if "dataset" in self._root:
            self._root.excuse("dataset")
        if _has("model", self._root):
            try:
                for placement in flatten(self._model(outputs=2)):
                    LAYERS.read(placement.definition)
            except DanglingReference:
                self._root.excuse("model")

    def rehearse(self, source: Source, purpose: Purpose) -> None:
        """Builds the preprocessing of `source` in a spare graph, to find its mistakes early."""
        with tf.Graph().as_default():
            images = v1.placeholder(source.dtype, [None, *source.image_shape])
            positions = v1.placeholder(tf.int64, [None])
            self.task.recipe(purpose).apply(images, Draws(0, positions), positions)

    @cached_property
    def system(self) -> System:
        """The `system` section."""
        return System.read(self._root.child("system"))

    @cached_property
    def trainer(self) -> Trainer:
        """The `train` section."""
        return Trainer.read(self._root.child("train"))

    @cached_property
    def evaluation(self) -> Evaluation:
        """The `eval` section."""
        return Evaluation.read(self._root.child("eval"))

    @cached_property
    def conversion(self) -> Conversion:
        """The `convert` section."""
        return Conversion.read(self._root.child("convert"))

    @cached_property
    def sharding(self) -> Sharding:
        """The `records` section."""
        return Sharding.read(self._root.child("records"))

    @cached_property
    def dataset(self) -> Dataset:
        """The `dataset` section."""
        return Dataset.read(self._required("dataset"))

    @cached_property
    def task(self) -> Task:
        """`dataset.task`. Without a `type`, it classifies."""
        section = self._required("dataset").child("task")
        return TASKS.read(section, None if "type" in section else "classify")

    @cached_property
    def classes(self) -> Classes:
        """The classes of the data."""
        return Classes(
            self.task.num_classes, self.dataset.class_names(self.system.search_path.dataset)
        )

    @cached_property
    def network(self) -> Network:
        """The `model` section, wired for this dataset."""
        self._required("model")
        model = self._model(self.classes.count + self.task.background_class.offset)
        network = Network.of(model, self.task.recipe("validate").shape)
        self.task.check(network, self.classes)
        return network

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The network's variables by name. Finding them imports TensorFlow."""
        return declare(self.network)

    @property
    def run_folder(self) -> folder.RunFolder:
        """Where checkpoints are saved."""
        return folder.RunFolder(self.system.search_path.checkpoint.save[0])

    def source(self, split: Split) -> Source:
        """Opens the data of `split`, once."""
        if split not in self._sources:
            paths = self.dataset.locate(split, self.system.search_path.dataset)
            if self.dataset.path.labels and not self.classes.names:
                origin, name = self.dataset.path.origin("labels"), self.dataset.path.labels
                log.warning("%s: found no class names in %r.", origin, name)
            request = Request(paths, split, self.task.channels, self.classes.count)
            self._sources[split] = open_source(request)
        return self._sources[split]

    def test_images(self) -> ImageFiles:
        """Returns the images that `test` reads, sorted."""
        paths = self.system.search_path.run
        place = Path(paths.inputs[0]).expanduser()
        files = sorted(place.iterdir()) if place.is_dir() else [place]
        images = [str(path) for path in files if is_image(path.name) and path.is_file()]
        if not images:
            raise UserError(
                f"there are no images to test in {place}. Put some there, or set "
                "system.search_path.run.inputs.",
                paths.origin("inputs"),
            )
        return ImageFiles(images, [-1] * len(images), self.task.channels)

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

    def epoch_checkpoints(self) -> dict[float, Path]:
        """Returns the checkpoints in `eval.range`, from the first folder that has any."""
        folders = self.system.search_path.checkpoint.load
        paths = next(filter(None, (folder.RunFolder(each).by_epoch() for each in folders)), {})
        if not paths:
            raise UserError(
                f"there is no checkpoint-<epoch> in {listing(folders)}. Run train first."
            )
        if not (epochs := self.evaluation.range.pick(list(paths))):
            raise UserError(
                f"eval.range leaves out every checkpoint. The epochs are {listing(paths, 20)}.",
                self.evaluation.origin("range"),
            )
        return {epoch: paths[epoch] for epoch in epochs}

    def _model(self, outputs: int) -> Model:
        self.readers.append(self.config.reader({"dataset.task.num_classes": outputs}))
        return Model.read(self.readers[-1].root.child("model"))

    def _required(self, key: str) -> Section:
        if not _has(key, self._root):
            raise UserError(
                f"no {key} is given. Name a file that has one, such as {_EXAMPLES[key]}, "
                "before the action."
            )
        return self._root.child(key)


def _has(key: str, root: Section) -> bool:
    # A model's file gives part of `dataset.task`, so that alone is no dataset.
    return bool(set(root.child(key)) - {"task"})
