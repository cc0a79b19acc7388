"""What an action is, and what it is handed."""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass

from runner.checkpoint.stored import Checkpoint
from runner.sessions.experiment import Experiment
from runner.tasks import Scores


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


@dataclass
class Run:
    """The configuration at an action's place in the line, and what earlier actions left.

    Attributes:
        state: What later actions go on from, in place of `system.checkpoint.load`.
        scores: The last evaluation of that state.
    """

    experiment: Experiment
    state: Checkpoint | None = None
    scores: Scores | None = None

    def current(self) -> Checkpoint | None:
        """Returns the state that an earlier action left, or else the configured checkpoint."""
        return self.state or self.experiment.checkpoint()

    def change(self, state: Checkpoint) -> None:
        """Has later actions go on from `state`."""
        self.state, self.scores = state, None


Function = Callable[[Run], None]


@dataclass(frozen=True)
class Action:
    """A word of the command line that does something. Its function's docstring is its help."""

    name: str
    function: Function
    needs: Asset
    makes: Asset
    also_needs: Callable[[Experiment], Asset] | None = None
    """What it needs besides, where that depends on the settings."""


class Actions(dict[str, Action]):
    """The actions, by name."""

    def register(
        self,
        name: str,
        needs: Asset = Asset.NOTHING,
        makes: Asset = Asset.NOTHING,
        also_needs: Callable[[Experiment], Asset] | None = None,
    ) -> Callable[[Function], Function]:
        """Returns a decorator that registers a function under a name not yet taken."""

        def add(function: Function) -> Function:
            if name in self:
                raise ValueError(f"the action {name!r} is registered twice")
            self[name] = Action(name, function, needs, makes, also_needs)
            return function

        return add


ACTIONS = Actions()
