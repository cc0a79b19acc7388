"""Actions that make many runs, or compare them."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

from runner import atomic
from runner.cli.action import ACTIONS, Asset, Line
from runner.experiment.experiment import Experiment
from runner.report import runs
from runner.report.page import page
from runner.sweep.study import require_optuna
from runner.sweep.trials import Sweep, check_space, folder_of

log = logging.getLogger(__name__)


def _to_sweep(experiment: Experiment) -> Asset:
    require_optuna()
    experiment.require("model")
    check_space(experiment)
    return Asset.NOTHING


@ACTIONS.register("sweep", Asset.DATASET, also_needs=_to_sweep)
def sweep(line: Line) -> dict[str, Any]:
    """Train and score values from sweep.space, and write the best to a YAML file."""
    trials = Sweep(line.experiment)
    trials.run()
    trials.table().show()
    best = trials.best()
    log.info("The best values are in %s/best.yaml.", trials.folder)
    return best


@ACTIONS.register("runs")
def list_runs(line: Line) -> list[dict[str, Any]]:
    """Print a table of the runs below report.folder, with the settings that differ."""
    table = runs.compare(runs.find(_root(line.experiment)))
    runs.abridged(table).show()
    return table.as_data()["items"]


@ACTIONS.register("report")
def report(line: Line) -> None:
    """Write report.html, with the curves and results of those runs, and their table as CSV."""
    root, path = _root(line.experiment), Path(os.path.expanduser(line.experiment.reporting.path))
    found = runs.find(root)
    atomic.write_text(path, page(str(root) if root.name else root.absolute().name, found))
    atomic.write_text(
        table := path.with_name(f"{path.stem}.runs.csv"), runs.compare(found).as_csv()
    )
    log.info("Wrote %s and %s.", path, table)


def _root(experiment: Experiment) -> Path:
    if experiment.reporting.folder is not None:
        return Path(os.path.expanduser(experiment.reporting.folder))
    if experiment.has("model") and experiment.has("dataset"):
        return folder_of(experiment) if experiment.sweeping.space else experiment.run_folder.path
    return Path()
