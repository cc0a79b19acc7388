"""Turns the words of a command line into actions, and checks them all before the first one runs."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner import shipped
from runner.checkpoint import lock
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.stored import Author
from runner.cli import resuming
from runner.cli.action import Action, Asset, PlannedAction
from runner.cli.actions import ACTIONS
from runner.config.audit import audit
from runner.config.config import Config, names_file, reader_of
from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.errors import UserError, brief, redacted, suggest
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS
from runner.tflex.workers.cluster import Cluster

log = logging.getLogger(__name__)


def plan(words: Sequence[str], *, allow_code: bool) -> list[PlannedAction]:
    """Returns the actions of a line, or raises a UserError for its first mistake."""
    config = Config(allow_code=allow_code)
    pairs: list[tuple[Action, Experiment]] = []
    experiment = None
    for word in words:
        if names_file(word) or "=" in word:
            (config.load if names_file(word) else config.override)(word)
            experiment = None
        else:
            experiment = experiment or Experiment(config)
            pairs.append((_action(word), experiment))
    final = experiment or Experiment(config)
    experiments = list(dict.fromkeys([*(each for _, each in pairs), final]))
    for action, each in pairs:
        if action.needs & (Asset.NETWORK | Asset.DATASET):
            each.require("dataset")
        if Asset.NETWORK in action.needs:
            each.require("model")
    for each in experiments:
        each.check()
        Cluster.find(each.system)
    audit([reader for each in experiments for reader in each.readers], SECTIONS)
    if not pairs:
        raise UserError(f"there is no action to run. End the line with one. {suggest('', ACTIONS)}")
    if final is not pairs[-1][1]:
        log.warning("%s comes after the last action, so it has no effect.", brief(words[-1]))
    runs = [_run_of(each) for _, each in pairs]
    return [
        PlannedAction(
            action,
            experiment,
            Author(tuple(map(redacted, words)), index, action.name),
            continues=index > 0 and runs[index] == runs[index - 1],
        )
        for index, (action, experiment) in enumerate(pairs)
    ]


def prepare(actions: Sequence[PlannedAction], *, is_chief: bool) -> list[PlannedAction]:
    """Returns the actions still to run, after checking that their data and weights exist.

    Actions that an interrupted run of the same command line completed are left out.
    """
    for planned in actions if is_chief else ():
        if Asset.WEIGHTS in planned.action.makes and planned.experiment.system.checkpoint.save:
            lock.check_free(planned.experiment.run_folder.path)
    left = resuming.remaining(actions)
    _check_assets(left)
    return left


def _action(word: str) -> Action:
    name = word.lower().replace("_", "-")
    if name in ACTIONS:
        return ACTIONS[name]
    if shipped.find(f"{word}.yaml") or os.path.isfile(f"{word}.yaml"):
        hint = f"Did you mean '{word}.yaml'?"
    elif "." in word:
        hint = "A file's name ends in .yaml, and an override is key=value with no spaces."
    else:
        hint = suggest(name, ACTIONS)
    raise UserError(f"unknown action {brief(word)}. {hint}")


def _run_of(experiment: Experiment) -> tuple[Any, ...]:
    """Identifies a run. One action's state is passed to the next only if this is unchanged."""
    root = reader_of(experiment.config).root
    loads = root.child("system").child("checkpoint").table.history.get("load")
    return loads, root.child("model").get("name"), experiment.name


def _check_assets(actions: Sequence[PlannedAction]) -> None:
    """Raises a UserError if an action needs something that is missing and no earlier one makes."""
    # Earlier actions hand weights on (`carried`), download data (`fetched`) or write to a folder.
    carried = fetched = Asset.NOTHING
    saved: dict[Path, Asset] = defaultdict(lambda: Asset.NOTHING)
    networks: list[Experiment] = []
    inputs: list[tuple[Experiment, Source, Split]] = []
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
            if Asset.WEIGHTS in needs:
                experiment = experiment.as_trained(checkpoint)
        if Asset.TRAINING_DATA in needs:
            inputs.append((experiment, experiment.source("train"), "train"))
        if Asset.VALIDATION_DATA in needs:
            inputs.append((experiment, experiment.source("validate"), "validate"))
        if Asset.TEST_IMAGES in needs:
            inputs.append((experiment, experiment.source("test"), "test"))
        if Asset.EPOCH_CHECKPOINTS in needs:
            next(experiment.epoch_checkpoints())
        if Asset.NETWORK in needs and (needs & Asset.DATA or experiment.compression.rules):
            networks.append(experiment)
        fetched |= action.makes & Asset.DATA
        carried |= action.makes & Asset.WEIGHTS
        if experiment.system.checkpoint.save is not None:
            saved[experiment.run_folder.path.absolute()] |= action.makes
    # Last of all, since these import TensorFlow.
    for experiment, source, split in inputs:
        experiment.task.recipe(split).rehearse(source)
    for experiment in networks:
        _ = experiment.attachments
