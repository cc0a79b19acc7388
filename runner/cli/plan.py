"""Turns the words of a command line into actions, and checks them all before the first one runs."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from runner import shipped
from runner.checkpoint.stored import Author
from runner.cli import mistakes
from runner.cli.action import Action, Asset, PlannedAction
from runner.cli.actions import ACTIONS
from runner.cli.renamed import warn_if_renamed
from runner.config.audit import audit
from runner.config.config import Config, names_file, reader_of
from runner.config.language.reader import DanglingReference
from runner.config.system import System
from runner.errors import Findings, UserError, brief, nearest, redacted, suggest
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS
from runner.tflex.workers.cluster import Cluster

log = logging.getLogger(__name__)


def plan(words: Sequence[str], *, allow_code: bool) -> list[PlannedAction]:
    """Returns the actions of a line, or raises a UserError with all its independent mistakes."""
    line = _Reading(words, allow_code)
    if line.errors:
        mistakes.raise_all(words, line.errors, lambda rest: _Reading(rest, allow_code).errors)
    pairs = line.pairs
    if not pairs:
        raise UserError(f"there is no action to run. End the line with one. {suggest('', ACTIONS)}")
    if _configures(words[-1]):
        log.warning("%s comes after the last action, so it has no effect.", brief(words[-1]))
    for each in dict.fromkeys(each for action, each in pairs if Asset.NETWORK in action.needs):
        warn_if_renamed(each)
    after = [line.sequels.get(index, each) for index, (_, each) in enumerate(pairs)]
    return [
        PlannedAction(
            action,
            experiment,
            Author(tuple(map(redacted, words)), index, action.name),
            continues=index > 0 and _run_of(experiment) == _run_of(after[index - 1]),
            folder=after[index].run_folder,
            reread=line.replays[index].experiment if index in line.replays else None,
        )
        for index, (action, experiment) in enumerate(pairs)
    ]


class _Reading(Findings):
    """One pass over the words of a line, which goes on after a mistake.

    Attributes:
        pairs: Each action, with the configuration as it stands at its place.
        sequels: By the index of an action that has one, the configuration that it leaves.
        replays: By the index of an action that comes after one of those, its configuration.
    """

    def __init__(self, words: Sequence[str], allow_code: bool) -> None:
        super().__init__()
        self.pairs: list[tuple[Action, Experiment]] = []
        self.sequels: dict[int, Experiment] = {}
        self.replays: dict[int, _Replay] = {}
        self._config = Config(allow_code=allow_code)
        self._replay: _Replay | None = None
        self._experiments: list[Experiment] = []
        self._is_current = self._lacks_a_file = False
        is_split = False  # Spaces may have cut the last word short, as in `key 2` or `key=[a, b]`.
        for word in words:
            try:
                self._take(word)
                is_split = False
            except UserError as error:
                if not is_split or _configures(word) or nearest(word, ACTIONS):
                    self.add(error)
                    is_split = "." in word and not names_file(word)
                self._lacks_a_file |= names_file(word) or ("=" not in word and _is_stem(word))
        if self._lacks_a_file:  # Any other section may be right once that file is there.
            with self.gathering(), suppress(DanglingReference):
                System.read(reader_of(self._config).root.child("system"))
        else:
            with self.gathering():
                self._experiment()
            with self.gathering():
                self._look_ahead()
            self._check()

    def _take(self, word: str) -> None:
        if _configures(word):
            self._is_current = False
            _apply(self._config, word)
            self._replay = self._replay and self._replay.then(word)
            return
        action, index = _action(word), len(self.pairs)
        if self._lacks_a_file:
            return
        self.pairs.append((action, experiment := self._experiment()))
        if self._replay:
            self.replays[index] = self._replay
        if action.sequel and experiment.has("model") and experiment.has("dataset"):
            sequel, self._is_current = action.sequel(experiment), False
            _apply(self._config, sequel.settings)
            path = self._experiment().run_folder.path / sequel.file
            replay = self._replay or _Replay(experiment.config)
            self._replay = replay.then(path, sequel.settings)
            self.sequels[index] = self._experiment()

    def _experiment(self) -> Experiment:
        """Returns the configuration as it stands. Actions in a row share one."""
        if not self._is_current:
            self._experiments.append(Experiment(self._config))
            self._is_current = True
        return self._experiments[-1]

    def _look_ahead(self) -> None:
        """Gives each action the values of its `looks_ahead` from the first action that has some."""
        for index, (action, own) in enumerate(self.pairs):
            configs = (each.config for _, each in self.pairs[index:])
            values = ({k: each[k] for k in action.looks_ahead if k in each} for each in configs)
            if action.looks_ahead and (found := next(filter(None, values), None)):
                _apply(config := own.config.copy(), found)
                self._experiments.insert(0, Experiment(config))
                self.pairs[index] = action, self._experiments[0]
                if index in self.replays:
                    self.replays[index] = self.replays[index].then(found)

    def _check(self) -> None:
        for action, each in self.pairs:
            with self.gathering():
                if action.needs & (Asset.NETWORK | Asset.DATASET):
                    each.require("dataset")
            with self.gathering():
                if Asset.NETWORK in action.needs:
                    each.require("model")
        are_read = self._is_current
        for each in self._experiments:
            try:
                each.check()
                Cluster.find(each.system)
            except UserError as error:
                are_read = False
                self.add(error)
                mistakes.check_parts(each, self)
        with self.gathering():
            readers = [reader for each in self._experiments for reader in each.readers]
            audit(readers, SECTIONS, top_only=not are_read)


_Change = str | Path | Mapping[str, Any]
"""A word that configures, the path of a file, or values by their dotted keys."""


@dataclass(frozen=True)
class _Replay:
    """A configuration, and the `changes` to make to it once all of their files are there."""

    config: Config
    changes: tuple[_Change, ...] = ()

    def then(self, *changes: _Change) -> _Replay:
        return _Replay(self.config, self.changes + changes)

    def experiment(self) -> Experiment:
        config = self.config.copy()
        for each in self.changes:
            _apply(config, each)
        return Experiment(config)


def _apply(config: Config, change: _Change) -> None:
    if isinstance(change, Mapping):
        for key, value in change.items():
            config[key] = value
    elif isinstance(change, Path) or names_file(change):
        config.load(change)
    else:
        config.override(change)


def _configures(word: str) -> bool:
    return names_file(word) or "=" in word


def _is_stem(word: str) -> bool:
    """Tells whether a word that is no action may be a file's name with a wrong suffix, or none."""
    return "." in word or bool(shipped.find(f"{word}.yaml")) or os.path.isfile(f"{word}.yaml")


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
    fold = root.child("dataset").get("fold")
    return loads, root.child("model").get("name"), experiment.name, fold
