"""`train.distill`."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from runner.lazy import tf
from runner.tasks.classify import Classify
from runner.tasks.detection.yolo import Grid, LossWeights
from runner.tasks.multilabel import Multilabel
from tests.tools import arrays_of, assert_same_arrays, latest

pytestmark = pytest.mark.grappler(False)

TEACHER = """
train.norm: batch_norm
model:
    name: wise
    layers:
        conv: {type: convolution, kernel_size: 3, num_outputs: 6, normalizer_fn: $(train.norm)}
        flat: {type: flatten}
        drop: {type: dropout}
        logits: {type: fully_connected, num_outputs: 3, activation_fn: null}
    graph: {from: input, with: [conv, flat, drop, logits], to: output}
"""
AS_TEACHER = "tiny.yaml model=null wise.yaml"
NOISY = "dataset.task.preprocess.train=[random_flip] train.mixup=1 system.max_epochs=1"


@pytest.fixture
def teacher(tiny, cli):
    Path("wise.yaml").write_text(TEACHER)
    cli(f"{AS_TEACHER} system.max_epochs=1 train")
    return Path("checkpoints/wise/blobs/checkpoint-1.hdf5")


def logged(folder, name):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row[name] for row in rows if name in row]


def test_the_divergences_are_those_of_the_papers():
    own, wanted = np.random.default_rng(0).normal(0, 3, (2, 4, 14)).astype("f4")
    pair = {"output": tf.constant(own)}, {"output": tf.constant(wanted)}
    p, q = softmax(wanted / 2, 1), log_softmax(own / 2, 1)
    expected = 4 * (p * (np.log(p) - q)).sum(1)
    np.testing.assert_allclose(Classify().divergence(*pair, 2), expected, rtol=1e-4)
    p, q = expit(wanted / 2), expit(own / 2)
    expected = 4 * (p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))).mean(1)
    np.testing.assert_allclose(Multilabel().divergence(*pair, 2), expected, rtol=1e-4)

    # A detector learns no box where its teacher sees no object.
    grid = Grid(1, [(1, 1), (2, 2)], LossWeights(), 0.6)
    empty = np.where(np.arange(14) % 7 == 4, -50, wanted)
    found = grid.divergence(*(tf.reshape(x, [4, 1, 1, 14]) for x in (own, empty)))
    np.testing.assert_allclose(found, (expit(own[:, 4::7]) ** 2).sum(1), rtol=1e-4)


def test_a_teacher_sees_the_very_batch_and_runs_as_in_evaluation(teacher, cli):
    """A frozen copy of it gives its outputs, despite flips, blends, dropout and batch norm."""
    student = f"{AS_TEACHER} {NOISY} system.checkpoint.load={teacher} train.learning_rate=0"
    line = f"{student} train.distill={teacher} reset-num-epochs"
    cli(f"{line} system.search_path.checkpoint=same train.freeze=[conv,drop] train")
    cli(f"{line} system.search_path.checkpoint=other train")
    assert max(logged(Path("same"), "distillation")) < 1e-6
    assert min(logged(Path("other"), "distillation")) > 1e-3


def test_distilling_resumes_and_splits_over_towers_like_any_training(teacher, tiny, cli, killed):
    before, line = teacher.read_bytes(), f"tiny.yaml {NOISY} train.distill=wise.yaml"
    cli(f"{line} system.search_path.checkpoint=whole train.distill={teacher} train")
    whole = arrays_of(latest(Path("whole")).path)
    assert not any("wise" in name for name in whole)

    killed(3, f"{line} system.checkpoint.save.interval=0.4 train")
    cli(f"{line} system.checkpoint.save.interval=0.4 train")
    assert_same_arrays(arrays_of(latest(tiny).path), whole)
    cli(f"{line} system.num_gpus=2 system.batch_size_per_gpu=4 system.checkpoint.load=null train")
    assert_same_arrays(arrays_of(latest(tiny).path), whole, tolerance=1e-5)

    cli(f"tiny.yaml {NOISY} system.checkpoint.load=null train")
    plain = arrays_of(latest(tiny).path)
    assert abs(plain["tiny/logits/weights"] - whole["tiny/logits/weights"]).max() > 1e-3
    weightless = "train.distill.files=wise.yaml train.distill.weight=0"
    cli(f"tiny.yaml {NOISY} system.checkpoint.load=null {weightless} train")
    assert_same_arrays(arrays_of(latest(tiny).path), plain, tolerance=1e-6)
    assert teacher.read_bytes() == before


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("train.distill=wise.yaml", "the teacher has no checkpoint in checkpoints/wise/blobs"),
        ("train.distill=tiny.yaml", "the student's own latest checkpoint"),
        ("train.distill.weight=2", "the student's own latest checkpoint"),
        ("train.distill=wize.yaml", "Did you mean 'wise.yaml'?"),
        ("train.distill.temperature=0", "greater than 0"),
    ],
)
def test_a_teacher_that_cannot_teach_is_refused(tiny, cli, words, cause):
    Path("wise.yaml").write_text(TEACHER)
    assert cause in cli(f"tiny.yaml {words} train", status=2).err
    assert not list(tiny.glob("*.hdf5"))


def test_a_teacher_that_gives_probabilities_is_refused(teacher, cli):
    Path("wise.yaml").write_text(TEACHER.replace("activation_fn: null", "activation_fn: softmax"))
    assert "needs logits" in cli("tiny.yaml train.distill=wise.yaml train", status=2).err
