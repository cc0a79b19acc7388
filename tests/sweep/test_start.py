from pathlib import Path

import numpy as np
import pytest

from runner import Config, UserError
from runner.checkpoint import writer
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.stored import Checkpoint, Metadata, Progress
from runner.experiment.experiment import Experiment
from runner.sweep.trials import Sweep

TRIAL = Path("sweeps/tiny/blobs/trial-0")


def state(value, epoch=0):
    progress = Progress(5 * epoch, 40 * epoch, epoch)
    return Checkpoint.in_memory({"w": np.full(2, value, "f4")}, Metadata(progress))


def first_weight(start):
    """Returns what the first trial of a sweep from `start` loads, and lets that trial begin."""
    sweep = Sweep(Experiment(Config("tiny.yaml", "sweep.space.train.learning_rate=[1]")), start)
    TRIAL.mkdir(exist_ok=True)
    loaded = Experiment(sweep._base(TRIAL)).checkpoint()
    return loaded and loaded.read("w")[0]


def test_trials_start_from_the_state_of_the_line_and_keep_to_it(tiny):
    assert [first_weight(each) for each in (state(3), state(3), None)] == [3, 3, 3]
    with pytest.raises(UserError, match="began from other weights"):
        first_weight(state(4))


def test_a_sweep_that_began_afresh_takes_no_state_later(tiny, caplog):
    assert first_weight(None) is None
    writer.store(RunFolder(tiny), "converted", state(3))
    assert first_weight(None) is None
    assert first_weight(state(3)) is None
    assert "began without the state in memory" in caplog.text


@pytest.mark.parametrize(("epoch", "expected"), [(0, 3), (1, None)])
def test_trials_start_from_the_latest_only_if_it_has_made_no_step(tiny, epoch, expected):
    writer.store(RunFolder(tiny), "saved", state(3, epoch))
    assert first_weight(None) == expected


def test_trials_do_not_go_on_from_a_finished_run(tiny, caplog):
    assert first_weight(state(3, epoch=2)) is None
    assert "reset-num-epochs before sweep" in caplog.text


def test_a_key_that_no_trial_reads_is_refused(cli, tiny):
    assert "no effect" in cli("tiny.yaml sweep.space.export.int8=[true,false] sweep", status=2).err
