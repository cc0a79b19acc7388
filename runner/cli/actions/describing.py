"""Actions that describe an experiment, and leave it as it is."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Any

from runner import atomic
from runner.checkpoint import listing
from runner.cli.run import ACTIONS, Asset, Run
from runner.config import syntax
from runner.report import profiles
from runner.sessions import hardware
from runner.sessions.info import tables
from runner.sessions.profile import Profile

log = logging.getLogger(__name__)


@ACTIONS.register("export")
def export(run: Run) -> None:
    """Write the merged configuration to export.yaml, which alone repeats the run."""
    _write("export.yaml", run.experiment.config.to_yaml())


@ACTIONS.register("info", needs=Asset.NETWORK)
def info(run: Run) -> None:
    """Print the variables, and each layer's shape and cost. It needs no data."""
    found = tables(run.experiment)
    if run.experiment.system.info.plumbing:
        data: dict[str, Any] = {name: table.as_data() for name, table in found.items()}
        accuracies = {"accuracies": dict(run.scores.metrics)} if run.scores else {}
        _write("info.yaml", syntax.dump({**data, "overriders": {}, **accuracies}))
        return
    for table in found.values():
        if table.rows:
            table.show()


@ACTIONS.register("checkpoints")
def checkpoints(run: Run) -> None:
    """List the run's checkpoints with epoch, step, size and metric, and check each one."""
    folders = run.experiment.checkpoint_folders()
    found = {folder.path: table for folder in folders if (table := listing.table(folder)).rows}
    for path, table in found.items():
        print(path)
        table.show()
    if not found:
        log.info("There is no checkpoint in %s.", " or ".join(str(each.path) for each in folders))


@ACTIONS.register("devices")
def devices(run: Run) -> None:
    """Print the devices, and where each tower would run. system.tpu.topology plans for a TPU."""
    for table in hardware.tables(run.experiment.system):
        if table.rows:
            table.show()


@ACTIONS.register("profile", needs=Asset.NETWORK | Asset.TRAINING_DATA)
def profile(run: Run) -> None:
    """Print each layer's time and memory in a training step, and write them to profile.json."""
    with Profile(run.experiment, run.state) as session:
        found = session.profile()
    profiles.show(found)
    _write("profile.json", json.dumps(found, indent=2) + "\n")


@ACTIONS.register("profile-timeline", needs=Asset.NETWORK | Asset.TRAINING_DATA)
def profile_timeline(run: Run) -> None:
    """Trace one training step into timeline.json, for chrome://tracing or Perfetto."""
    with Profile(run.experiment, run.state) as session:
        _write("timeline.json", session.timeline())


def _write(name: str, text: str) -> None:
    atomic.write_text(Path(name), text)
    log.info("Wrote %s.", name)
