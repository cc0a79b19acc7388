"""A configuration as typed settings: all that can be known before TensorFlow is imported."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from runner.checkpoint import folder
from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.config.reader import Reader, Section
from runner.config.settings import Settings, group, setting
from runner.config.system import System
from runner.config.types import Count, Index
from runner.data.dataset import Dataset
from runner.data.images import ImageFiles, is_image
from runner.data.sources import Request, Source, open_source
from runner.data.sources.base import Split
from runner.errors import UserError, listing
from runner.net.modules import Model
from runner.net.network import Network
from runner.optimize.trainer import Trainer
from runner.tasks import TASKS, Classes, Task

log = logging.getLogger(__name__)

SECTIONS = ("system", "dataset", "model", "train", "eval")
_EXAMPLES = {"model": "lenet5.yaml", "dataset": "digits.yaml"}


class EpochRange(Settings):
    """`eval.range`."""

    first: Index = setting(0, "The first epoch.", key="from")
    to: int | None = setting(0, "The last epoch. 0 or less is no bound.")
    step: Count = setting(1, "Take every n-th of all the checkpoints, before the bounds apply.")

    def pick(self, epochs: Sequence[int]) -> list[int]:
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
        _ = self.system, self.trainer, self.evaluation
        has_model, has_dataset = (self._root.get(key) is not None for key in ("model", "dataset"))
        if has_model and has_dataset and "name" in self._root.child("dataset"):
            _ = self.dataset, self.network
            return
        # Half of an experiment can be exported, but the model and the dataset rely on each other.
        for key in ("model", "dataset"):
            if key in self._root:
                self._root.excuse(key)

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
    def dataset(self) -> Dataset:
        """The `dataset` section."""
        return Dataset.read(self._required("dataset", self.readers[0]))

    @cached_property
    def task(self) -> Task:
        """`dataset.task`. Without a `type`, it classifies."""
        section = self._required("dataset", self.readers[0]).child("task")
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
        self._required("model", self.readers[0])
        outputs = self.classes.count + self.task.background_class.offset
        self.readers.append(self.config.reader({"dataset.task.num_classes": outputs}))
        model = Model.read(self._required("model", self.readers[-1]))
        network = Network.of(model, self.task.recipe("validate").shape)
        self.task.check(network, self.classes)
        return network

    @property
    def run_folder(self) -> folder.RunFolder:
        """Where checkpoints are saved."""
        return folder.RunFolder(self.system.search_path.checkpoint.save[0])

    def source(self, split: Split) -> Source:
        """Opens the data of `split`, once."""
        if split not in self._sources:
            paths = self.dataset.locate(split, self.system.search_path.dataset)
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

    def epoch_checkpoints(self) -> dict[int, Path]:
        """Returns the checkpoints in `eval.range`, from the first folder that has any."""
        folders = self.system.search_path.checkpoint.load
        paths = next(filter(None, (folder.RunFolder(each).by_epoch() for each in folders)), {})
        if not paths:
            raise UserError(
                f"there is no checkpoint-<epoch> in {listing(folders)}. Train an epoch first."
            )
        if not (epochs := self.evaluation.range.pick(list(paths))):
            raise UserError(
                f"eval.range leaves out every checkpoint. The epochs are {listing(paths, 20)}.",
                self.evaluation.origin("range"),
            )
        return {epoch: paths[epoch] for epoch in epochs}

    @staticmethod
    def _required(key: str, reader: Reader) -> Section:
        section = reader.root.child(key)
        # A model's file gives part of `dataset`, so that section is not enough of a sign.
        if not section or (key == "dataset" and not {"name", "path"} & set(section)):
            raise UserError(
                f"no {key} is given. Name a file that has one, such as {_EXAMPLES[key]}, "
                "before the action."
            )
        return section
