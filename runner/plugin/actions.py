"""The action that plug-ins subclass, and what it is handed."""

from __future__ import annotations

from typing import Any, ClassVar

from runner.checkpoint.stored import Checkpoint
from runner.cli import action
from runner.cli.describe.declared import summary
from runner.config.settings import Settings
from runner.experiment.experiment import Experiment
from runner.tflex.cluster import Cluster


class Line:
    """The command line, as it stands at an action's place.

    Attributes:
        config: A copy of the configuration.
    """

    def __init__(self, given: action.Line) -> None:
        self._run, self.config = given, given.experiment.config.copy()
        if len(Cluster.find(given.experiment.system)) > 1:  # The other workers take no part.
            self.config["system"] = {"cluster": False, "num_workers": 1}

    def state(self) -> Checkpoint:
        """Returns the state that earlier actions left, or else the configured checkpoint."""
        found = self._run.state or self._run.experiment.checkpoint(required=True)
        return found or self._run.whole_state()


class Action(Settings):
    """Subclasses write `run`. Their settings are the top-level section of the action's name."""

    writes_data: ClassVar[bool] = False
    """If so, the data of later actions is looked for only when they need it."""

    def run(self, line: Line) -> Any:
        """Does the work. `runner.run` returns the result under the action's name."""
        raise NotImplementedError


def entry_for(name: str, cls: type[Action]) -> action.Action:
    """Returns the built-in form of an action."""

    def read(experiment: Experiment) -> Action:
        return experiment.section(cls) if cls.declared() else cls()

    def check(experiment: Experiment) -> action.Asset:
        read(experiment)
        return action.Asset.NOTHING

    def perform(given: action.Line) -> Any:
        return read(given.experiment).run(Line(given))

    perform.__doc__ = summary(cls)
    makes = action.Asset.DATA if cls.writes_data else action.Asset.NOTHING
    return action.Action(name, perform, makes=makes, also_needs=check)
