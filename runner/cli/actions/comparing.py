"""Actions that make many runs, or compare them."""

from __future__ import annotations

import logging
import os
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint.folder import RunFolder
from runner.cli.action import ACTIONS, Asset, Line
from runner.config.settings import Settings, setting
from runner.config.system import System
from runner.experiment.experiment import Experiment
from runner.experiment.sections import section
from runner.report.comparison import overview, replicates, runs
from runner.report.comparison.page import page
from runner.sweep.settings import SweepSettings
from runner.sweep.study import require_optuna
from runner.sweep.trials import Sweep, check_space, folder_of
from runner.training.settings import TrainSettings

log = logging.getLogger(__name__)


@section("report")
class ReportSettings(Settings):
    """What `report` and `runs` cover."""

    folder: str | None = setting(
        None, "A run, or a folder with runs below it. By default the run folder, or else this one."
    )
    path: str = setting("report.html", "The page that `report` writes.")


def _sweep_needs(experiment: Experiment) -> Asset:
    """Checks that a sweep can start. Its trials look for their own data and weights."""
    require_optuna()
    experiment.require("model")
    check_space(experiment)
    experiment.section(TrainSettings).check_hooks()
    return Asset.NOTHING


@ACTIONS.register("sweep", Asset.DATASET, also_needs=_sweep_needs)
def sweep(line: Line) -> dict[str, Any]:
    """Train and score values from sweep.space, and write the best to a YAML file."""
    trials = Sweep(line.experiment, line.state)
    trials.run()
    trials.table().show()
    best = trials.best()
    log.info("The best values are in %s/best.yaml.", trials.folder)
    return best


@ACTIONS.register("runs")
def list_runs(line: Line) -> list[dict[str, Any]]:
    """Print a table of the runs below report.folder, and the means over seeds and folds."""
    found = runs.find(_root(line.experiment), line.experiment.evaluation.metric)
    overview.show(overview.table_of(found))
    if groups := replicates.find(found):
        print(overview.MEANS)
        overview.show(overview.means_of(groups))
    return runs.compare(found).as_data()["items"]


@ACTIONS.register("report")
def report(line: Line) -> None:
    """Write report.html, with the curves and results of those runs, and their table as CSV."""
    root = _root(line.experiment)
    settings = line.experiment.section(ReportSettings)
    path = Path(os.path.expanduser(settings.path))
    is_page = path.suffix.lower() in (".html", ".htm") and not os.path.isdir(path)
    outputs.check_destination(path, settings.origin("path"), resembles_output=is_page)
    found = runs.find(root, line.experiment.evaluation.metric)
    groups, title = replicates.find(found), str(root) if root.name else root.absolute().name
    files = {path: page(title, found, groups)}
    files[path.with_name(f"{path.stem}.runs.csv")] = runs.compare(found).as_csv()
    means = path.with_name(f"{path.stem}.means.csv")
    if groups or means.exists():  # An earlier report's means would be out of date.
        files[means] = replicates.compare(groups).as_csv()
    for each, text in files.items():
        outputs.write_text(each, text)
    *others, last = files
    log.info("Wrote %s and %s.", ", ".join(map(str, others)), last)


def _root(experiment: Experiment) -> Path:
    """Returns the folder whose runs are compared."""
    if (folder := experiment.section(ReportSettings).folder) is not None:
        return Path(os.path.expanduser(folder))
    if experiment.has("model") and experiment.has("dataset"):
        if experiment.section(SweepSettings).space:
            return folder_of(experiment)
        # As the section has it, it is above the folders of all folds.
        return RunFolder(experiment.section(System).search_path.checkpoint.save[0]).path
    return Path()
