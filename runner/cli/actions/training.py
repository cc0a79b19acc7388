"""Actions that change a run's state."""

from __future__ import annotations

import logging
from dataclasses import replace

from runner.checkpoint.stored import Progress
from runner.cli.run import ACTIONS, Asset, Run
from runner.sessions.base import Session
from runner.sessions.train import Train

log = logging.getLogger(__name__)


@ACTIONS.register(
    "train",
    needs=Asset.NETWORK | Asset.TRAINING_DATA,
    makes=Asset.WEIGHTS | Asset.EPOCH_CHECKPOINTS,
)
def train(run: Run) -> None:
    """Train up to system.max_epochs, going on from the latest checkpoint."""
    with Train(run.experiment, run.state) as session:
        session.train()
        run.change(session.state())


@ACTIONS.register("save", needs=Asset.NETWORK, makes=Asset.WEIGHTS)
def save(run: Run) -> None:
    """Write the current state to saved.hdf5 in the run folder, as the latest checkpoint."""
    with Session(run.experiment, run.state) as session:
        state = session.state()
    path = run.experiment.run_folder.write("saved", state.entries, state.arrays(), state.record)
    run.state = state
    log.info("Saved %s.", path)


@ACTIONS.register("reset-num-epochs", needs=Asset.NETWORK)
def reset_num_epochs(run: Run) -> None:
    """Count epochs and steps from 0 again, keeping the weights. It saves nothing."""
    if state := run.current():
        run.state = replace(state, record=replace(state.record, progress=Progress()))
