import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest

from runner import Config, Evaluate, Train
from runner.checkpoint import best
from runner.checkpoint.formats import hdf5
from runner.experiment.experiment import Experiment
from runner.report.metrics import AMOUNT, FRACTION, Ranking
from runner.tasks import Scores
from runner.training.hooks.validation import resuming_point
from runner.training.trainer import Trainer
from tests.tools import arrays_of, assert_same_arrays, latest, names_in, once

pytestmark = pytest.mark.grappler(False)

WEIGHTS = "tiny/conv/weights"
AVERAGE = f"{WEIGHTS}/ExponentialMovingAverage"


@pytest.fixture
def scripted(monkeypatch):
    """Has the validation after epoch n score the n-th of these values."""
    values = [0.3, 0.6, 0.5, 0.6, 0.55, 0.9]

    def validate(trainer, between_batches):
        between_batches()
        ranking = Ranking("top1", {"top1": FRACTION, "loss": AMOUNT})
        return Scores({"top1": values[round(trainer.progress.epoch) - 1]}, 1, 0.0, ranking)

    monkeypatch.setattr(Trainer, "validate", validate)


def test_best_is_the_best_that_eval_all_finds(cli, tiny):
    rows = cli(
        "tiny.yaml train.eval_interval=1 system.max_epochs=4 train eval-all"
    ).out.splitlines()
    scores = [row.split(", ", 1)[1] for row in rows[:-1]]
    best = max(scores, key=lambda text: float(text[6 : text.index("%")]))
    assert cli("tiny.yaml system.checkpoint.load=best eval").out.splitlines()[0] == best
    assert hdf5.read_metadata(tiny / "best.hdf5").progress.epoch == scores.index(best) + 1


def test_patience_and_the_best_score_survive_a_stop(cli, tiny, scripted, at_step):
    line = "tiny.yaml train.early_stopping=3 system.max_epochs=6 train"
    at_step(15, lambda: signal.raise_signal(signal.SIGINT))  # Just as a validation is due.
    cli(line, status=130)
    error = cli(line).err
    assert "Stopping early" in error and f"uses the best state: {tiny}/best.hdf5" in error
    assert latest(tiny).metadata.progress.epoch == 5
    assert_same_arrays(arrays_of(tiny / "best.hdf5"), arrays_of(tiny / "checkpoint-2.hdf5"))
    assert "raise train.early_stopping" in cli(line).err
    assert "checkpoint-5.hdf5, at epoch 5" in cli(f"{line} train.early_stopping=4 train").err
    assert hdf5.read_metadata(tiny / "best.hdf5").progress.epoch == 6


def test_what_follows_an_early_stop_uses_the_best_state(cli, tiny, scripted):
    line = "tiny.yaml train.early_stopping=1 system.max_epochs=6"
    with Train(Config(*line.split(), "system.checkpoint.save=false")) as session:
        session.train()
        unsaved = session.state()
    assert unsaved.metadata.progress.epoch == 2

    cli(f"{line} train")
    assert "system.checkpoint.load=best" in cli(f"{line} reset-num-epochs").err
    (tiny / "best.hdf5").unlink()  # An epoch's checkpoint has the same state.
    assert "warning" not in cli(f"{line} train save").err
    assert_same_arrays(arrays_of(tiny / "saved.hdf5"), dict(unsaved.arrays()))
    assert best.has_stopped_early(latest(tiny).metadata)

    experiment = Experiment(Config(*line.split()))
    in_memory = replace(latest(tiny), path=None)  # As a worker other than the chief has it.
    assert {resuming_point(experiment, each).path.stem for each in (None, in_memory)} == {
        "checkpoint-3"
    }
    edited = in_memory.changed({"tiny/conv/biases": np.ones(4, "f4")})
    assert resuming_point(experiment, edited) is edited


def test_only_a_state_that_is_fully_pruned_is_the_best(cli, tiny, scripted):
    first = "tiny.yaml train.early_stopping=1 system.max_epochs=2 train"
    error = cli(f"{first} system.max_epochs=6 prune.yaml compress.update.end=5 train").err
    assert error.count("not yet fully compressed") == 2
    assert "epoch 5, validation top1: 55.00% [1 images], loss 0.000, the best" in error
    assert hdf5.read_metadata(tiny / "earlier-1/best.hdf5").progress.epoch == 2
    masks = [x.ravel() for name, x in arrays_of(tiny / "best.hdf5").items() if "mask" in name]
    assert np.concatenate(masks).mean() == pytest.approx(0.06, abs=0.01)


def test_a_gain_below_min_delta_is_none(cli, tiny, scripted):
    stopping = "train.early_stopping={patience: 1, min_delta: 0.4}"
    assert "Stopping early" in cli("tiny.yaml system.max_epochs=6", stopping, "train").err
    assert latest(tiny).metadata.progress.epoch == 2


@pytest.mark.parametrize("scale", [FRACTION, AMOUNT])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, None])
def test_a_score_that_is_no_number_is_the_worst(scale, value):
    assert scale.merit(value) < min(scale.merit(-1e30), scale.merit(1e30))


def test_best_is_never_the_latest(cli, tiny, killed, scripted):
    killed(
        12,
        "tiny.yaml train.eval_interval=1 system.max_epochs=3 "
        "system.checkpoint.save.interval=0 train",
    )
    assert names_in(tiny) == ["best"]
    assert latest(tiny) is None


def test_validating_leaves_training_as_it_is(cli, tiny):
    once(cli, "tiny.yaml train")
    plain = dict(latest(tiny).arrays())
    shutil.rmtree(tiny)
    cli("tiny.yaml train.eval_interval=0.4 train")
    assert_same_arrays(dict(latest(tiny).arrays()), plain)


def test_validation_data_is_looked_for_before_training(cli, tiny):
    line = "tiny.yaml train.eval_interval=1 dataset.path.validate=none.npz train"
    assert "none.npz" in cli(line, status=2).err
    assert not tiny.exists()


def test_the_average_follows_its_definition(cli, tiny):
    line = "tiny.yaml model.layers.conv.normalizer_fn=batch_norm train.ema=0.2"
    cli(f"{line} system.checkpoint.save.interval=0.2 system.max_steps=4 train")
    for name in (WEIGHTS, "tiny/conv/BatchNorm/moving_mean"):
        expected = 0
        for step in range(4):
            state, decay = arrays_of(tiny / f"step-{step + 1}.hdf5"), min(0.2, step / (step + 9))
            expected = decay * expected + (1 - decay) * state[name]
            average = state[f"{name}/ExponentialMovingAverage"]
            np.testing.assert_allclose(average, expected, atol=1e-6)


@pytest.mark.parametrize(("words", "name"), [((), AVERAGE), (("eval.ema=false",), WEIGHTS)])
def test_evaluation_uses_the_average_unless_told_not_to(cli, tiny, words, name):
    once(cli, "tiny.yaml train.ema=true train")
    assert ("moving average" in cli("tiny.yaml", *words, "eval").err) == (not words)
    stored = dict(latest(tiny).arrays())
    assert (stored[AVERAGE] != stored[WEIGHTS]).any()
    with Evaluate(Config("tiny.yaml", *words)) as session:
        assert (session.state().read(WEIGHTS) == stored[name]).all()


def test_a_new_run_starts_its_average_afresh(cli, tiny):
    once(cli, "tiny.yaml train.ema=true train")
    cli("tiny.yaml train.ema=true system.max_steps=1 reset-num-epochs train")
    np.testing.assert_allclose(latest(tiny).read(AVERAGE), latest(tiny).read(WEIGHTS), atol=1e-6)


def test_training_without_the_average_leaves_no_stale_one(cli, tiny):
    once(cli, "tiny.yaml train.ema=true train")
    with Train(Config("tiny.yaml", "system.max_epochs=3", "system.checkpoint.save=false")) as run:
        run.train()
        assert AVERAGE not in run.state().entries
