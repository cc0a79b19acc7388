"""Runs the actions of a command line in order, alone or as one worker of a cluster.

In a cluster, every worker runs the same command line. Worker 0, the chief, prints and saves.
"""

from __future__ import annotations

import io
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from runner.cli import resuming
from runner.cli.action import Asset, Line, PlannedAction
from runner.cli.assets import prepare
from runner.control import signals
from runner.errors import Stopped
from runner.report import messages
from runner.tflex.choice import prepare_process
from runner.tflex.workers.cluster import Cluster
from runner.tflex.workers.team import Team


def perform(actions: Sequence[PlannedAction]) -> dict[str, Any]:
    """Runs the actions that an earlier attempt at this command line did not complete.

    Workers other than the chief take part only if some action needs all workers together. Returns
    each action's last result by its name, where it has one.
    """
    shared = next((planned for planned in actions if planned.action.workers == "together"), None)
    system = (shared or actions[0]).experiment.system
    is_chief = Cluster.find(system).index == 0
    messages.set_level(actions[0].experiment.system.log.level if is_chief else "error")
    if not (is_chief or shared):
        return {}
    prepare_process(system)
    left = prepare(actions, is_chief=is_chief)
    team = Team.of(shared.experiment.system) if shared else Team()
    team.gather(None, patient=True)  # The chief may change the run folder once all have read it.
    try:
        with redirect_stdout(sys.stdout if is_chief else io.StringIO()):
            results = _run_all(actions, left, team)
    except Stopped:
        team.leave()
        raise
    if is_chief:
        resuming.mark_finished(actions)
    team.leave()
    return results


def _run_all(
    actions: Sequence[PlannedAction], left: list[PlannedAction], team: Team
) -> dict[str, Any]:
    """Runs those of the `actions` that are `left`. All workers wait for each other after each one.

    A `Line` carries the weights and scores from one action to the next. A worker that skips an
    action loads any weights that the chief made in it from the run folder.
    """
    line, results = None, {}
    while left:
        planned, *left = left
        experiment = planned.final_experiment()
        line = line if line and planned.continues else Line(experiment, planned.start)
        line.experiment, line.is_chief = experiment, team.is_chief
        line.experiment.author = planned.author
        if team.is_chief:
            messages.set_level(planned.experiment.system.log.level)
        takes_part = team.is_chief or planned.action.workers != "chief"
        if takes_part and (result := _call(planned, line)) is not None:
            results[planned.action.name] = result
        team.gather(None, patient=True)
        if not takes_part and Asset.WEIGHTS in planned.action.makes:
            line.state = planned.experiment.run_folder.latest()
        if planned.action.sequel:
            left = resuming.remaining(actions, left)
            team.gather(None, patient=True)
    return results


def _call(planned: PlannedAction, line: Line) -> Any:
    """Runs one action, and opens the debugger on an exception if `system.pdb.use` is set."""
    try:
        return planned.action.function(line)
    except Exception as error:
        if planned.experiment.system.pdb.use and sys.stdin and sys.stdin.isatty():
            import pdb

            traceback.print_exception(error)
            with signals.released():
                debugger = pdb.Pdb(skip=planned.experiment.system.pdb.skip)
                debugger.reset()
                debugger.interaction(None, error.__traceback__)
        raise
