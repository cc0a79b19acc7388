"""Checks, before the first action runs, that the data and weights of all of them are there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from runner.checkpoint import lock
from runner.checkpoint.folder import RunFolder
from runner.cli import auditing, resuming
from runner.cli.action import Asset, PlannedAction
from runner.cli.scored_exports import check_scored_exports
from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.experiment import whitening
from runner.experiment.experiment import Experiment
from runner.training.settings import TrainSettings

_SPLITS: dict[Asset, Split] = {Asset.TRAINING_DATA: "train", Asset.VALIDATION_DATA: "validate"}


def prepare(actions: Sequence[PlannedAction], *, is_chief: bool) -> list[PlannedAction]:
    """Returns the actions still to run, after checking that their data and weights exist.

    Actions that an interrupted run of the same command line completed are left out. The chief
    also says what data it found, and checks any that is trained on.
    """
    for planned in actions if is_chief else ():
        if Asset.WEIGHTS in planned.action.makes and planned.experiment.system.checkpoint.save:
            lock.check_free(planned.folder.path)
    left = resuming.remaining(actions, actions)
    uses = _check_assets(left)
    if not is_chief:
        return left
    check_scored_exports(left)
    return auditing.audit(uses)


def _check_assets(actions: Sequence[PlannedAction]) -> list[auditing.DataUse]:
    """Raises a UserError if an action needs something that is missing and no earlier one makes.

    Returns the data that each action uses.
    """
    # Earlier actions hand weights on (`carried`), download data (`fetched`) or write to a folder.
    carried = fetched = Asset.NOTHING
    saved: dict[Path, Asset] = defaultdict(lambda: Asset.NOTHING)
    networks: list[Experiment] = []
    trainings: list[Experiment] = []
    inputs: list[tuple[Experiment, Source, Split]] = []
    uses: list[auditing.DataUse] = []
    for planned in actions:
        experiment, action = planned.experiment, planned.action
        if not planned.continues:
            carried = Asset.WEIGHTS if planned.start else Asset.NOTHING
        made = carried
        for place in experiment.system.search_path.checkpoint.load:
            made |= saved[RunFolder(place).path.absolute()]
        more = action.also_needs(experiment) if action.also_needs else Asset.NOTHING
        needs = (action.needs | more) & ~made & ~fetched
        if Asset.CONVERSION in needs:
            experiment.conversion.check()
        if (
            Asset.NETWORK in action.needs
            and Asset.WEIGHTS not in made
            and Asset.CONVERSION not in needs
        ):
            checkpoint = experiment.checkpoint(required=Asset.WEIGHTS in needs)
            adapt = experiment.as_trained if Asset.WEIGHTS in needs else experiment.as_resumed
            experiment = adapt(checkpoint)
        if not action.needs_classes:
            experiment = experiment.with_any_classes()
        splits = {
            split: experiment.source(split) if asset in needs else None
            for asset, split in _SPLITS.items()
            if asset in action.needs | more
        }
        uses.append(auditing.DataUse(planned, experiment, splits))
        inputs += ((experiment, source, split) for split, source in splits.items() if source)
        if Asset.TEST_IMAGES in needs:
            inputs.append((experiment, experiment.source("test"), "test"))
        if Asset.EPOCH_CHECKPOINTS in needs:
            next(experiment.epoch_checkpoints())
        if Asset.NETWORK in needs and (needs & Asset.DATA or experiment.compression.rules):
            networks.append(experiment)
            if Asset.TRAINING_DATA in needs and Asset.WEIGHTS in action.makes:
                trainings.append(experiment)
        fetched |= action.makes & Asset.DATA
        carried |= action.makes & Asset.WEIGHTS
        if experiment.system.checkpoint.save is not None:
            saved[planned.folder.path.absolute()] |= action.makes
    # Last of all, since these import TensorFlow.
    for experiment, source, split in inputs:
        experiment.task.recipe(split).rehearse(source)
    for experiment in networks:
        _ = experiment.attachments
    for experiment in trainings:
        _check_variables(experiment)
    return uses


def _check_variables(experiment: Experiment) -> None:
    """Raises a UserError if a setting of training does not fit the network's variables."""
    whitening.initializers(experiment)
    settings = experiment.section(TrainSettings)
    settings.rate_factors(experiment.network, experiment.parameters.values())
