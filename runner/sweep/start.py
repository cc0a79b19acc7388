"""The state that all of a sweep's trials start from, which the sweep's folder keeps.

It is what an earlier action of the line left. Failing that, trials start from the checkpoint that
`system.checkpoint.load` names, or from the latest if that is at step 0, or else afresh.
"""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from pathlib import Path

from runner.checkpoint.best import has_stopped_early
from runner.checkpoint.folder import LATEST
from runner.checkpoint.formats import hdf5
from runner.checkpoint.stored import Author, Checkpoint, checksum
from runner.engine.engine import completed
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.sweep.settings import SweepSettings

log = logging.getLogger(__name__)

_START = f"start{hdf5.SUFFIX}"


def keep_start(experiment: Experiment, state: Checkpoint | None, folder: Path) -> Path | None:
    """Returns the file in `folder` that trials load, which it writes when the sweep begins.

    With None, they load what `system.checkpoint.load` names, or else start afresh.

    Args:
        state: What the actions before the sweep have left.

    Raises:
        UserError: The sweep began from another state.
    """
    path, has_begun = folder / _START, (folder / "trial-0").exists()
    load = experiment.system.checkpoint.load
    is_latest = load is not None and load.lower() == LATEST
    if state is not None and _is_finished(experiment, state):
        log.warning(
            "training has finished, so the trials do not go on from it. To start them from its "
            "weights, put reset-num-epochs before sweep."
        )
        state = None
    elif state is None and is_latest and not (has_begun or path.exists()):
        state = _untrained_latest(experiment)
    if state is None:
        return path if is_latest and path.exists() else None
    state = state if state.keeps_dtypes else completed(experiment, state)
    if not (has_begun or path.exists()):
        # With its author, a trial could take it for a save by its own line.
        metadata = replace(state.metadata, author=Author())
        hdf5.write(path, state.entries, state.arrays(), metadata)
        log.info("Each trial starts from %s, which is kept as %s.", state, path)
    elif not path.exists():
        log.warning(
            "the sweep in %s began without %s, so its trials go on without. To begin a new one "
            "from it, set another sweep.folder.",
            *(folder, state),
        )
        return None
    elif _identity(hdf5.read(path)) != _identity(state):
        raise UserError(
            f"the sweep in {folder} began from other weights than {state}. To begin a new one, set "
            "another sweep.folder."
        )
    return path


def _is_finished(experiment: Experiment, state: Checkpoint) -> bool:
    """Tells whether no trial would make a step from `state`."""
    system, progress = experiment.system, state.metadata.progress
    if experiment.section(SweepSettings).space.keys() & {"system.max_epochs", "system.max_steps"}:
        return False
    return (
        progress.epoch >= (system.max_epochs or math.inf)
        or progress.step >= (math.inf if system.max_steps is None else system.max_steps)
        or has_stopped_early(state.metadata)
    )


def _untrained_latest(experiment: Experiment) -> Checkpoint | None:
    """Returns the latest checkpoint if its run has yet to make a step, as after `convert`."""
    latest = experiment.checkpoint()
    if latest is None or not latest.metadata.progress.step:
        return latest
    log.info("Trials start afresh. To start from %s, put reset-num-epochs before sweep.", latest)
    return None


def _identity(state: Checkpoint) -> tuple[int, int]:
    return state.metadata.progress.step, checksum(map(state.read, sorted(state.entries)))
