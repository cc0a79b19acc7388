"""Says what data a line's actions have opened, and checks it if they train on it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from runner.cli.action import Asset, Line, PlannedAction
from runner.data.audit import quick
from runner.data.audit.classes import names_of
from runner.data.audit.overview import announce
from runner.data.sources.base import SPLITS, Source, Split
from runner.errors import UserError
from runner.experiment.experiment import Experiment

_TRAINING_ACTIONS = ("train", "search", "shrink", "sweep")


@dataclass(frozen=True)
class DataUse:
    """The data that one action reads.

    Attributes:
        experiment: The action's, under the class map of any checkpoint that it loads.
        splits: Those that it needs. One is None if it is not open, as before `download` has run.
    """

    planned: PlannedAction
    experiment: Experiment
    splits: dict[Split, Source | None]


def audit(uses: Sequence[DataUse]) -> list[PlannedAction]:
    """Audits the data that is there, given each action's use of it, and returns the actions.

    One that writes data, such as `download`, is extended to audit that for the actions after it.
    """
    actions = [use.planned for use in uses]
    writers = [place for place, each in enumerate(actions) if each.action.makes & Asset.DATA]
    for writer, end in zip([-1, *writers], [*writers, len(uses)], strict=True):
        work = partial(_audit, uses[writer + 1 : end], is_final=end == len(uses))
        if writer < 0:
            work()
        else:
            actions[writer] = _followed_by(actions[writer], work)
    return actions


def _followed_by(planned: PlannedAction, work: Callable[[], None]) -> PlannedAction:
    def function(line: Line) -> Any:
        result = planned.action.function(line)
        work()
        return result

    return replace(planned, action=replace(planned.action, function=function))


def _audit(uses: Sequence[DataUse], *, is_final: bool) -> None:
    """Audits each dataset once. Unless `is_final`, a later action may still write more of it."""
    by_data: dict[object, list[DataUse]] = defaultdict(list)
    for use in map(_opened, uses):
        if use.splits:
            by_data[_identity(use.experiment)].append(use)
    for same in by_data.values():
        experiment = same[0].experiment
        splits = {k: source for use in same for k, source in use.splits.items() if source}
        splits = {split: splits[split] for split in SPLITS if split in splits}
        catalog = experiment.catalog
        names = names_of(catalog, experiment.system.search_path.dataset)
        trains = "train" in splits and any(k.planned.action.name in _TRAINING_ACTIONS for k in same)
        if trains and is_final:
            splits = quick.with_validation(catalog, splits)
        announce(catalog, splits, names)
        if trains:
            quick.check(catalog, splits, names)
        elif "validate" in splits:
            quick.check_validation(catalog, splits["validate"])


def _opened(use: DataUse) -> DataUse:
    """Opens the splits that are not open yet. The action itself reports any that cannot be."""
    experiment, wanted = use.experiment, use.splits
    if use.planned.action.name == "sweep":
        # Its trials warn only in their own logs. A copy lets go of the data before they start.
        experiment, wanted = Experiment(experiment.config), dict.fromkeys(SPLITS)
    splits: dict[Split, Source | None] = {}
    for split, source in wanted.items():
        with suppress(UserError):
            splits[split] = source or experiment.source(split)
    return DataUse(use.planned, experiment, splits)


def _identity(experiment: Experiment) -> object:
    """Returns what is equal for two experiments that read the same examples and labels."""
    dataset, catalog = experiment.dataset, experiment.catalog
    files = tuple(experiment.system.search_path.dataset), *map(dataset.patterns, SPLITS)
    shares = dataset.hold_out, dataset.fold, dataset.select.fraction
    return files, shares, catalog.target, catalog.classes
