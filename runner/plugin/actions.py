"""The action that plug-ins subclass, what it is handed, and its adapter."""

from __future__ import annotations

from typing import Any, ClassVar

from runner.checkpoint.stored import Checkpoint
from runner.cli import action
from runner.cli.describe.declared import summary
from runner.experiment.experiment import Experiment
from runner.plugin.base import Adapter, Plugin
from runner.tflex.workers.cluster import Cluster


class Line:
    """The command line, as it stands at an action's place.

    Attributes:
        config: A copy of the configuration.
    """

    def __init__(self, given: action.Line) -> None:
        self._line, self.config = given, given.experiment.config.copy()
        if len(Cluster.find(given.experiment.system)) > 1:  # The other workers take no part.
            self.config["system"] = {"cluster": False, "num_workers": 1}

    def state(self) -> Checkpoint:
        """Returns the state that earlier actions left, or else the configured checkpoint."""
        found = self._line.state or self._line.experiment.checkpoint(required=True)
        return found or self._line.whole_state()


class Action(Plugin):
    """Subclasses write `run`. Their settings are the top-level section of the action's name."""

    writes_data: ClassVar[bool] = False
    """If so, the data of later actions is looked for only when they need it."""

    def run(self, line: Line) -> Any:
        """Does the work. `runner.run` returns the result under the action's name."""
        raise NotImplementedError


class ActionAdapter(Adapter):
    """The section of a plug-in's action."""

    public, required = Action, ("run",)

    @classmethod
    def entry(cls, name: str) -> action.Action:
        """Returns the action as the command line knows it."""

        def read(experiment: Experiment) -> ActionAdapter:
            return experiment.section(cls)

        def check(experiment: Experiment) -> action.Asset:
            read(experiment)
            return action.Asset.NOTHING

        def perform(line: action.Line) -> Any:
            return read(line.experiment).plugin.run(Line(line))

        perform.__doc__ = summary(cls)
        makes = action.Asset.DATA if cls.plugin_class.writes_data else action.Asset.NOTHING
        return action.Action(name, perform, makes=makes, also_needs=check)
