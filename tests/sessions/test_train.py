import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from runner import Config, Evaluate, Train, UserError
from runner.checkpoint.formats import hdf5
from tests.tools import arrays_of, assert_same_arrays, once, trained

RUINOUS_LAST_STEP = (
    "train.learning_rate=3e38 system.max_steps=6 "
    "model.layers.conv.weights_regularizer.type=l2 model.layers.conv.weights_regularizer.scale=1e3"
)


def after_one_step_and_three(*words):
    decay = "model.layers.conv.weights_regularizer={type: l2, scale: 0.1}"
    saves = "system.checkpoint={load: null, save.interval: 0.2}"
    with tempfile.TemporaryDirectory() as folder:
        words = decay, saves, f"system.search_path.checkpoint={folder}", *words
        with Train(Config("tiny.yaml", "system.max_steps=3", *words)) as session:
            session.train()
        return [arrays_of(f"{folder}/step-{step}.hdf5") for step in (1, 3)]


@pytest.mark.parametrize("towers", [2, 4])
def test_towers_equal_one_big_batch(tiny, towers):
    words = f"system.num_gpus={towers}", f"system.batch_size_per_gpu={8 // towers}"
    pairs = zip(after_one_step_and_three(*words), once(after_one_step_and_three), strict=True)
    for split, whole in pairs:
        # After one step, the momentum is the gradient.
        assert np.abs(split["tiny/conv/weights/Momentum"]).max() > 0.01
        assert_same_arrays(split, whole, 1e-5)


def test_eval_counts_each_example_once_in_any_layout(tiny):
    scores = []
    for size, towers in [(1, 1), (23, 1), (7, 1), (5, 2), (64, 3)]:
        words = [f"system.batch_size_per_gpu={size}", f"system.num_gpus={towers}"]
        with Evaluate(Config("tiny.yaml", "system.checkpoint.load=", *words)) as session:
            scores.append(session.evaluate())
    assert scores[0].count == 23
    assert 0 < scores[0].metrics["top1"] < 1
    assert all(each == scores[0] for each in scores)


def test_the_seed_fixes_the_weights(tiny):
    words = ["model.layers.drop.keep_prob=0.7", "dataset.task.preprocess.train=random_flip"]
    first = trained(*words)
    assert_same_arrays(trained(*words), first)
    assert (
        trained(*words, "system.seed=1")["tiny/conv/weights"] != first["tiny/conv/weights"]
    ).all()


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("system.max_epochs=0.5", ["step-3"]),
        ("system.max_epochs=3 system.checkpoint.save.interval=5", ["checkpoint-3"]),
        (
            "system.max_epochs=5 system.checkpoint.save.interval=2",
            ["checkpoint-2", "checkpoint-4", "checkpoint-5"],
        ),
        ("system.max_steps=7", ["checkpoint-1", "step-7"]),
    ],
)
@pytest.mark.grappler(False)
def test_training_always_saves_at_its_end(cli, tiny, words, names):
    cli(f"tiny.yaml {words} train")
    assert sorted(path.stem for path in tiny.glob("*.hdf5")) == names


@pytest.mark.grappler(False)
def test_a_second_run_goes_on_and_a_finished_one_does_nothing(cli, tiny):
    whole = trained()
    cli("tiny.yaml system.max_steps=7 train")
    cli("tiny.yaml train")
    assert_same_arrays(arrays_of(tiny / "checkpoint-2.hdf5"), whole)
    before = (tiny / "checkpoint-2.hdf5").stat().st_mtime_ns
    assert "already finished" in cli("tiny.yaml train").err
    assert (tiny / "checkpoint-2.hdf5").stat().st_mtime_ns == before


@pytest.mark.grappler(False)
def test_latest_is_the_most_recent_save_even_in_a_copy(cli, tiny):
    cli("tiny.yaml train system.checkpoint.load=1 save")
    shutil.copytree(tiny, "copy")
    os.utime("copy/saved.hdf5", (0, 0))
    with Train(Config("tiny.yaml", "system.search_path.checkpoint=copy")) as session:
        assert session.state().metadata.progress.epoch == 1


@pytest.mark.parametrize(
    "words",
    [
        "train.learning_rate=1e30",
        RUINOUS_LAST_STEP,
    ],
)
def test_divergence_fails_and_replaces_nothing(cli, tiny, words):
    once(cli, "tiny.yaml system.max_epochs=1 train")
    before = {path: path.read_bytes() for path in tiny.glob("*.hdf5")}
    assert "diverged" in cli(f"tiny.yaml {words} train", status=1).err
    assert {path: path.read_bytes() for path in tiny.glob("*.hdf5")} == before


@pytest.mark.grappler(False)
def test_weights_of_another_shape_start_afresh_only_from_a_named_checkpoint(cli, tiny):
    once(cli, "tiny.yaml train")
    wider = "tiny.yaml model.layers.conv.num_outputs=5 system.max_epochs=3"
    assert "tiny/conv/biases is stored as float32 [4]" in cli(f"{wider} train", status=2).err
    assert "does not fit" in cli(f"{wider} system.checkpoint.load=2 eval", status=2).err
    assert "start afresh: tiny/conv/weights" in cli(f"{wider} system.checkpoint.load=2 train").err
    assert hdf5.read(tiny / "checkpoint-3.hdf5").entries["tiny/conv/biases"].shape == (5,)


@pytest.mark.grappler(False)
def test_resuming_with_other_classes_is_refused(cli, tiny):
    for name in ("abc", "acb"):
        Path(name).write_text("\n".join(name))
    cli("tiny.yaml dataset.path.labels=abc train")
    assert (
        "a, b, c, and the data has a, c, b"
        in cli("tiny.yaml dataset.path.labels=acb train", status=2).err
    )


def test_clipping_bounds_the_joint_norm(tiny):
    state = trained("system.max_steps=1", "train.clip_norm=0.01")
    squares = [(array**2).sum() for name, array in state.items() if name.endswith("Momentum")]
    assert np.sqrt(sum(squares)) == pytest.approx(0.01, rel=1e-4)


def test_python_users_get_the_same_checks(tiny):
    with pytest.raises(UserError, match="nothing reads 'sytem'"):
        Train(Config("tiny.yaml", "sytem.seed=1"))
