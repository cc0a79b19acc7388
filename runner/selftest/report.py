"""The `devices` section, and the self-test's course and tables."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.config.settings import Settings, setting
from runner.errors import RunError, UserError, listing
from runner.experiment.experiment import Experiment
from runner.experiment.sections import section
from runner.lazy import tf
from runner.report.tables import Table
from runner.selftest import speed
from runner.selftest.checks import CHECKS
from runner.selftest.probe import Probe
from runner.tflex.choice import describe, layout_for
from runner.tflex.workers.cluster import Cluster
from runner.tflex.workers.team import Team

log = logging.getLogger(__name__)

_PASSED = "ok"
_MOST_CPU_MACS = 5e9
"""The largest forward pass of a batch that a CPU is timed on, so that a minute is enough."""


@section("devices")
class DevicesSettings(Settings):
    """The `devices` action."""

    check: bool = setting(False, "Also test that the devices train correctly, and time them.")


def self_test(experiment: Experiment) -> None:
    """Prints each check's result and then the speeds, or raises a RunError if a check fails."""
    system = experiment.system
    layout = layout_for(system, Team(), is_separable=False)
    log.info("Checking %s.", describe(layout))
    if system.num_workers > 1 or len(Cluster.find(system)) > 1:
        log.info("This checks one process's devices, and not the links between workers.")
    with tempfile.TemporaryDirectory(prefix="runner-") as folder:
        probe = Probe(system, layout.towers, Path(folder))
        with _quiet():
            rows = [_row(name, probe) for name in CHECKS]
        Table(("check", "difference", "allowed", "result"), rows).show()
        if failed := [name for name, *_, result in rows if result != _PASSED]:
            raise RunError(
                f"these checks failed, so do not train this way: {listing(failed)}. To find the "
                "cause, try other system.visible_gpus, system.num_gpus=1, system.xla=false or "
                "system.precision=float32."
            )
        timed = _to_time(experiment, probe)
        with _quiet():
            speeds = {"step": speed.of_step(timed), "input": speed.of_input(timed)}
    subjects = {"step": timed.network.name, "input": timed.name}
    rows = [(part, subjects[part], round(each)) for part, each in speeds.items()]
    Table(("alone", "of", "images a second"), rows).show()


def _row(name: str, probe: Probe) -> tuple[Any, ...]:
    """Runs one check. An error fails that check, and the others still run."""
    try:
        found = CHECKS[name](probe)
    except (UserError, RunError, tf.errors.OpError) as error:
        log.error("%s: %s", name, error)
        return name, None, None, "FAILED"
    return name, *found, _PASSED if found.passes else "FAILED"


def _to_time(experiment: Experiment, probe: Probe) -> Experiment:
    """Returns the line's own network and data if they can be timed, and otherwise the probe's."""
    if not (experiment.has("model") and experiment.has("dataset")):
        log.info("To time your own network and data, name their files.")
    elif not experiment.catalog.is_present("train"):
        log.info("The training data is not there, so a small network is timed on noise.")
    elif probe.towers.kind == "CPU" and _macs(experiment) > _MOST_CPU_MACS:
        log.info("This network is slow on a CPU, so a small one is timed. `profile` times any.")
    else:
        return experiment
    return Experiment.of(probe.config({"system.batch_size_per_gpu": 64}))


def _macs(experiment: Experiment) -> int:
    return experiment.system.batch_size * experiment.network.macs


@contextmanager
def _quiet() -> Iterator[None]:
    """Hides the messages and progress bars of the runs inside, other than errors."""
    logger = logging.getLogger("runner")
    level = logger.level
    logger.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        logger.setLevel(level)
