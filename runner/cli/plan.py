"""Turns the words of a command line into actions, and checks them all before the first one runs."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

from runner import shipped
from runner.checkpoint.stored import Author
from runner.cli.action import Action, Asset, PlannedAction
from runner.cli.actions import ACTIONS
from runner.config.audit import audit
from runner.config.config import Config, names_file, reader_of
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
