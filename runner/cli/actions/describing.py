"""Actions that describe an experiment, and leave it as it is."""

from __future__ import annotations

import json
import logging
from contextlib import closing
from pathlib import Path
from typing import Any

from runner import outputs
from runner.checkpoint import listing
from runner.cli.action import ACTIONS, Asset, Line
from runner.compress import ranges
from runner.compress.range_settings import RangeSettings
from runner.config.language import syntax
from runner.experiment import hardware
from runner.experiment.info import overrider_tables, tables
from runner.net.estimates import Activity
from runner.report import profiles
from runner.report.tables import Table
from runner.selftest.report import DevicesSettings, self_test
from runner.sessions.profile import Profile
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


@ACTIONS.register("export")
def export(line: Line) -> None:
    """Write the merged configuration to export.yaml, which alone repeats the run."""
    _write("export.yaml", line.experiment.config.to_yaml())


@ACTIONS.register("info", needs=Asset.NETWORK)
def info(line: Line) -> None:
    """Print the variables, each layer's shape and cost, and the overriders. It needs no data."""
    experiment, activity = line.experiment, line.scores.activity if line.scores else Activity()
    values = line.values() if experiment.attachments else None
    found = tables(experiment, values, activity)
    overriders = overrider_tables(experiment, values, activity) if values else {}
    if experiment.system.info.plumbing:
        data: dict[str, Any] = {name: table.as_data() for name, table in found.items()}
        data["overriders"] = {name: table.as_data() for name, table in overriders.items()}
        accuracies = {"accuracies": dict(line.scores.metrics)} if line.scores else {}
        _write("info.yaml", syntax.dump({**data, **accuracies}))
        return
    for table in (*found.values(), *overriders.values()):
        if table.rows:
            table.show()


@ACTIONS.register("checkpoints")
def checkpoints(line: Line) -> None:
    """List the run's checkpoints with epoch, step, size and metric, and check each one."""
    folders = line.experiment.checkpoint_folders()
    found = {folder.path: table for folder in folders if (table := listing.table(folder)).rows}
    for path, table in found.items():
        print(path)
        table.show()
    if not found:
        log.info("There is no checkpoint in %s.", " or ".join(str(each.path) for each in folders))


@ACTIONS.register("devices")
def devices(line: Line) -> None:
    """Print the devices, and where each tower would run. devices.check=true tests and times them,
    and system.tpu.topology plans for a TPU."""
    for table in hardware.tables(line.experiment.system):
        if table.rows:
            table.show()
    if line.experiment.section(DevicesSettings).check:
        self_test(line.experiment)


@ACTIONS.register("profile", needs=Asset.NETWORK | Asset.TRAINING_DATA)
def profile(line: Line) -> dict[str, Any]:
    """Print each layer's time and memory in a training step, and write them to profile.json. With
    a profile section, also suggest quantizers' ranges."""
    with Profile(line.experiment, line.state) as session:
        found = session.profile()
    profiles.show(found)
    _write("profile.json", json.dumps(found, indent=2) + "\n")
    if line.experiment.has("profile"):
        _suggest_ranges(line, line.experiment.section(RangeSettings))
    return found


def _suggest_ranges(line: Line, settings: RangeSettings) -> None:
    with closing(Trainer(line.experiment, line.state, is_shared=False)) as trainer:
        found = ranges.suggest(trainer, settings)
        rows = [(*name.rsplit(".", 1), value) for name, value in found.items()]
        Table(("variable", "name", "suggested value"), rows).show()
        if settings.export_ckpt:
            line.change(state := trainer.engine.state())
            line.store(f"{line.experiment.network.name}_profiled", state)


@ACTIONS.register("profile-timeline", needs=Asset.NETWORK | Asset.TRAINING_DATA)
def profile_timeline(line: Line) -> None:
    """Trace one training step into timeline.json, for chrome://tracing or Perfetto."""
    with Profile(line.experiment, line.state) as session:
        _write("timeline.json", session.timeline())


def _write(name: str, text: str) -> None:
    outputs.write_text(Path(name), text)
    log.info("Wrote %s.", name)
