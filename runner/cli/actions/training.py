"""Actions that change a run's state."""

from __future__ import annotations

from dataclasses import replace

from runner.cli.action import ACTIONS, Asset, Line
from runner.errors import Stopped
from runner.experiment.experiment import Experiment
from runner.sessions.train import Train
from runner.training.settings import TrainSettings


def _training_needs(experiment: Experiment) -> Asset:
    settings = experiment.section(TrainSettings)
    settings.check_hooks()
    return Asset.VALIDATION_DATA if settings.validation_interval else Asset.NOTHING


@ACTIONS.register(
    "train",
    needs=Asset.NETWORK | Asset.TRAINING_DATA,
    makes=Asset.WEIGHTS | Asset.EPOCH_CHECKPOINTS,
    also_needs=_training_needs,
    resumes=True,
    workers="together",
)
def train(line: Line) -> None:
    """Train up to system.max_epochs, going on from the latest checkpoint."""
    with Train(line.experiment, line.state) as session:
        if not session.train():
            raise Stopped(0)
        line.change(session.state())


@ACTIONS.register("save", needs=Asset.NETWORK, makes=Asset.WEIGHTS)
def save(line: Line) -> None:
    """Write the current state to saved.hdf5 in the run folder, as the latest checkpoint."""
    line.store("saved", line.whole_state())


@ACTIONS.register("reset-num-epochs", needs=Asset.NETWORK, workers="each")
def reset_num_epochs(line: Line) -> None:
    """Count epochs and steps from 0 again, keeping the weights. It saves nothing."""
    if state := line.current():
        line.state = replace(state, metadata=state.metadata.restarted())
