"""Actions, such as `train` and `eval`, and their registry.

A "line" is one command line. Its actions run from left to right, and each may leave a "state" (an
in-memory or saved `Checkpoint`) for the next one to continue from.
"""

from __future__ import annotations

import enum
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from runner.checkpoint import writer
from runner.checkpoint.best import warn_unless_best
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.stored import Author, Checkpoint
from runner.config.registry import claim
from runner.engine.engine import completed
from runner.experiment.experiment import Experiment
from runner.overriders.site import HostValues
from runner.tasks import Scores

log = logging.getLogger(__name__)


class Asset(enum.Flag):
    """Something that an action needs, or makes for the actions after it."""

    NOTHING = 0
    NETWORK = enum.auto()
    DATASET = enum.auto()
    CONVERSION = enum.auto()
    TRAINING_DATA = enum.auto()
    VALIDATION_DATA = enum.auto()
    TEST_IMAGES = enum.auto()
    WEIGHTS = enum.auto()
    EPOCH_CHECKPOINTS = enum.auto()
    DATA = TRAINING_DATA | VALIDATION_DATA | TEST_IMAGES


@dataclass
class Line:
    """An action's argument: the configuration at its position, and earlier actions' results.

    Attributes:
        state: The state that later actions continue from, in place of `system.checkpoint.load`.
        scores: The last evaluation of that state.
        is_chief: Whether this is the worker that writes files.
    """

    experiment: Experiment
    state: Checkpoint | None = None
    scores: Scores | None = None
    is_chief: bool = True

    def current(self) -> Checkpoint | None:
        """Returns the state that an earlier action left, or else the configured checkpoint."""
        warn_unless_best(state := self.state or self.experiment.checkpoint())
        return state

    def whole_state(self) -> Checkpoint:
        """Returns the current state, with initial values for the variables that it lacks."""
        return completed(self.experiment, self.current())

    def values(self) -> HostValues:
        """Returns `whole_state` as the NumPy store that overriders read and write."""
        return HostValues(self.whole_state().read)

    def change(self, state: Checkpoint) -> None:
        """Makes later actions continue from `state`, and drops the scores of the old one."""
        self.state, self.scores = state, None

    def store(self, name: str, state: Checkpoint) -> None:
        """Saves `state` as the latest checkpoint, and has later actions go on from it."""
        experiment = self.experiment.under(state.metadata.conventions)
        metadata = replace(
            state.metadata, author=experiment.author, config=experiment.config.to_yaml()
        )
        self.state = writer.store(experiment.run_folder, name, replace(state, metadata=metadata))
        log.info("Saved %s.", self.state)


class Sequel(NamedTuple):
    """How an action that makes a new network changes the line for the actions after it.

    Attributes:
        settings: Keys with their new values, which are known beforehand and give a new run folder.
        file: The name of the network's file, which the action writes into that folder.
    """

    settings: Mapping[str, Any]
    file: str


Workers = Literal["chief", "each", "together"]
Function = Callable[[Line], Any]


@dataclass(frozen=True)
class Action:
    """A word of the command line that does something. Its function's docstring is its help.

    Attributes:
        also_needs: Returns the needs that depend on the settings. It may raise a UserError.
        needs_classes: Whether its network must have the data's number of classes.
        resumes: Whether it saves before it is done, and goes on from there when run again.
        workers: Who runs it in a cluster: the chief alone, each worker separately, or all jointly.
        sequel: For an action after which the line goes on with another network, tells how.
        looks_ahead: Keys that it takes from later on the line, if none is set before it.
    """

    name: str
    function: Function
    needs: Asset = Asset.NOTHING
    makes: Asset = Asset.NOTHING
    also_needs: Callable[[Experiment], Asset] | None = None
    resumes: bool = False
    workers: Workers = "chief"
    needs_classes: bool = True
    sequel: Callable[[Experiment], Sequel] | None = None
    looks_ahead: tuple[str, ...] = ()


@dataclass(frozen=True)
class PlannedAction:
    """An action, with the configuration as it stands at its place in the line.

    Attributes:
        continues: Whether it goes on from the state that the actions before it left.
        start: The state to resume from, saved by an interrupted run of the same command line.
        folder: Where it saves, which after its own `Sequel` is not the experiment's run folder.
        reread: After a `Sequel`, returns the experiment once the new network's file is written.
            Until then, `experiment` has the old network's layers, which is enough to check it.
    """

    action: Action
    experiment: Experiment
    author: Author
    continues: bool
    folder: RunFolder
    start: Checkpoint | None = None
    reread: Callable[[], Experiment] | None = None

    def final_experiment(self) -> Experiment:
        """Returns the experiment to run the action with, once those before it are done."""
        return self.reread() if self.reread else self.experiment


class Actions(dict[str, Action]):
    """The actions, by name."""

    def register(
        self,
        name: str,
        needs: Asset = Asset.NOTHING,
        makes: Asset = Asset.NOTHING,
        *,
        also_needs: Callable[[Experiment], Asset] | None = None,
        resumes: bool = False,
        workers: Workers = "chief",
        needs_classes: bool = True,
        sequel: Callable[[Experiment], Sequel] | None = None,
        looks_ahead: tuple[str, ...] = (),
    ) -> Callable[[Function], Function]:
        """Returns a decorator that registers a function under a name not yet taken."""

        def add(function: Function) -> Function:
            options = resumes, workers, needs_classes, sequel, looks_ahead
            action = Action(name, function, needs, makes, also_needs, *options)
            claim(self, "action", name, action)
            return function

        return add


ACTIONS = Actions()
