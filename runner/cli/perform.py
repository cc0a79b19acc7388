"""Running the stages of a line, alone or as one worker of a cluster."""

from __future__ import annotations

import io
import sys
import traceback
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

from runner.cli import resuming
from runner.cli.plan import prepare
from runner.cli.run import Asset, Run, Stage
from runner.control import signals
from runner.errors import Stopped
from runner.report import messages
from runner.tflex.cluster import Cluster
from runner.tflex.team import Team


def perform(stages: Sequence[Stage]) -> dict[str, Any]:
    """Runs the stages that no earlier try completed. Only shared ones run on every worker.

    Returns each action's last result by its name, where it has one.
    """
    shared = next((stage for stage in stages if stage.action.workers == "together"), None)
    is_chief = Cluster.find((shared or stages[0]).experiment.system).index == 0
    messages.set_level(stages[0].experiment.system.log.level if is_chief else "error")
    if not (is_chief or shared):
        return {}
    left = prepare(stages, is_chief=is_chief)
    team = Team.of(shared.experiment.system) if shared else Team()
    team.gather(None, patient=True)  # The chief may change the run folder once all have read it.
    try:
        with redirect_stdout(sys.stdout if is_chief else io.StringIO()):
            results = _run_all(left, team)
    except Stopped:
        team.leave()
        raise
    if is_chief:
        resuming.mark_finished(stages)
    team.leave()
    return results


def _run_all(stages: Sequence[Stage], team: Team) -> dict[str, Any]:
    run, results = None, {}
    for stage in stages:
        run = run if run and stage.continues else Run(stage.experiment, stage.start)
        run.experiment, run.is_chief = stage.experiment, team.is_chief
        run.experiment.author = stage.author
        if team.is_chief:
            messages.set_level(stage.experiment.system.log.level)
        takes_part = team.is_chief or stage.action.workers != "chief"
        if takes_part and (result := _call(stage, run)) is not None:
            results[stage.action.name] = result
        team.gather(None, patient=True)
        if not takes_part and Asset.WEIGHTS in stage.action.makes:
            run.state = stage.experiment.run_folder.latest()
    return results


def _call(stage: Stage, run: Run) -> Any:
    try:
        return stage.action.function(run)
    except Exception as error:
        if stage.experiment.system.pdb.use and sys.stdin and sys.stdin.isatty():
            import pdb

            traceback.print_exception(error)
            with signals.released():
                debugger = pdb.Pdb(skip=stage.experiment.system.pdb.skip)
                debugger.reset()
                debugger.interaction(None, error.__traceback__)
        raise
