"""A dataset's splits and labels, for the actions that go through all of its data."""

from __future__ import annotations

from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.errors import UserError
from runner.experiment.experiment import Experiment

SPLITS: tuple[Split, ...] = ("train", "validate")


def open_splits(experiment: Experiment) -> dict[Split, Source]:
    """Opens the splits that are configured, of which there must be one."""
    sources = {split: experiment.source(split) for split in SPLITS if experiment.has_split(split)}
    if not sources:
        dataset = experiment.dataset
        raise UserError(
            f"neither dataset.path.train nor dataset.path.validate is set. {dataset.advice}",
            dataset.path.origin(),
        )
    return sources


def label_names(experiment: Experiment) -> dict[int, str]:
    """Returns the name of every label of the data. One with no name goes by its number."""
    count, names = experiment.classes.count, experiment.classes.names
    if names and experiment.task.background_class.has:
        names = ("background", *names)
    return {label: names[label] if label < len(names) else str(label) for label in range(count)}
