"""Frozen layers: running the leading ones once, and keeping nothing of them for gradients."""

import json
from pathlib import Path

import pytest

from runner import Config, Train
from runner.data.pipeline.loader import Loader
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.net import segments
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.net.passes.frozen import without_frozen_front
from tests.tools import assert_same_arrays, latest, once, trained

pytestmark = pytest.mark.grappler(False)
WORDS = ("train.freeze=conv", "model.layers.drop.keep_prob=0.8", "system.max_epochs=3")
PLAIN = (*WORDS, "train.feature_cache=0")


@pytest.fixture
def reads(monkeypatch):
    """The index of each example that has been read from the data."""
    found, read = [], Loader.in_stretches
    monkeypatch.setattr(Loader, "in_stretches", lambda x, at: found.extend(at) or read(x, at))
    return found


def validations(folder):
    rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
    return [row["val_loss"] for row in rows if "val_loss" in row]


def test_each_image_is_read_once_and_the_results_are_those_of_plain_training(cli, tiny, reads):
    cli("tiny.yaml train.eval_interval=1 train.recompute=conv", *WORDS, "train")
    assert sorted(reads) == sorted([*range(40), *range(23)])  # Once to train, and once to validate.
    assert_same_arrays(dict(latest(tiny).arrays()), once(trained, *PLAIN), 1e-6)
    assert len(validations(tiny)) == 3


def test_cached_validation_scores_what_eval_does_after_an_exact_resume(cli, tiny):
    cli("tiny.yaml system.max_steps=7", *WORDS, "train")
    cli("tiny.yaml train.eval_interval=1", *WORDS, "train", "eval")
    assert_same_arrays(dict(latest(tiny).arrays()), trained(*WORDS))
    loss = json.loads(Path(tiny, "eval.json").read_text())["loss"]
    assert validations(tiny)[-1] == pytest.approx(loss, abs=1e-6)


def test_two_towers_equal_one(tiny):
    words = "train.freeze=conv", "system={num_gpus: 2, batch_size_per_gpu: 4}"
    assert_same_arrays(trained(*words), trained(words[0], "train.feature_cache=0"), 1e-5)


@pytest.mark.parametrize(
    "word",
    [
        "dataset.task.preprocess.train=random_flip",
        "train.cutmix=1",
        "train.feature_cache=0.001",
        "system.max_steps=2",
        "model.layers.conv.overrider.weights.cut={type: mayo.override.MeanStdPruner, alpha: 0}",
    ],
)
def test_nothing_is_cached_that_would_differ_or_not_pay(tiny, word):
    with Train(Config("tiny.yaml", *WORDS, word)) as session:
        assert session._trainer._features is None


def test_the_cut_keeps_what_a_shortcut_needs():
    network = Experiment(Config("resnet20.yaml", "cifar10.yaml")).network
    first, second = (node.name for node in network.nodes[:2])
    assert set(without_frozen_front(network, {first, second}, ()).inputs) >= {second}
    assert len(without_frozen_front(network, {first, second}, ()).inputs) == 2


def test_no_gradient_is_built_or_recomputed_before_the_first_layer_that_learns(tiny):
    network = Experiment(Config("tiny.yaml")).network
    with tf.Graph().as_default() as graph:
        mode, cuts = Mode(lambda p: tf.ones(p.shape), True), ["tiny/conv", "tiny/pool"]
        fields = {"input": tf.ones([2, 6, 6, 1])}
        tape = Tape(network, segments.cut_after(network, cuts), fields, mode)
        found = tape.gradients(tf.reduce_sum(tape.outputs["output"]), ["tiny/logits/weights"], 1.0)
    types = [op.type for op in graph.get_operations()]
    assert list(found) == ["tiny/logits/weights"]
    assert (types.count("Conv2D"), types.count("MaxPool"), types.count("MaxPoolGrad")) == (1, 1, 0)


@pytest.mark.parametrize("files", ["vit_base finetune", "finetune vit_base"])
def test_a_transformer_keeps_its_own_rate_for_fine_tuning_in_either_order(files):
    config = Config(*(f"{name}.yaml" for name in files.split()))
    assert (
        config["train.learning_rate.learning_rate"]
        == Config("vit_base.yaml")["train._finetune_rate"]
    )
