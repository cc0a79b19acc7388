"""Settings and actions that each work alone, and must also work together."""

import json
import math
import shutil
from types import SimpleNamespace

import pytest

import runner
from runner import Config
from runner.compress.search_settings import Cursor
from runner.experiment.experiment import Experiment
from runner.overriders.chains import Chain
from runner.training.hooks import advice
from runner.training.settings import TrainSettings
from tests.tools import once

pytestmark = pytest.mark.grappler(False)


def test_a_large_batch_a_slow_decay_and_a_forgotten_convert_are_warned_of(cli, tiny):
    line = "tiny.yaml model.layers.conv.normalizer_fn=batch_norm convert.from=theirs.pth"
    error = cli(f"{line} system.batch_size_per_gpu=64 quantize.yaml train").err
    assert "batch of 64 is larger than the 40 training examples, so 2 epochs end at step 2" in error
    assert "keep 100% of their first values after 2 steps" in error
    assert "normalizer_params.decay to 0.1 in tiny/conv" in error
    assert "nothing updates the overriders" in error
    assert "random weights, and not from those of theirs.pth" in error
    error = cli(f"{line} quantize.yaml system.max_steps=1 reset-num-epochs train").err
    assert "batch" not in error and "nothing updates" not in error and "random" not in error


@pytest.mark.parametrize(("batch", "layer"), [(1, "logits"), (1, "conv"), (2, "logits")])
def test_batch_norm_of_one_value_is_warned_of(tiny, caplog, batch, layer):
    words = f"model.layers.{layer}.normalizer_fn=batch_norm", f"system.batch_size_per_gpu={batch}"
    experiment = Experiment(Config("tiny.yaml", *words))
    settings = experiment.section(TrainSettings)
    advice.warn_of_single_values(SimpleNamespace(experiment=experiment, settings=settings))
    assert ("one value for each channel" in caplog.text) == ((batch, layer) == (1, "logits"))


@pytest.mark.parametrize(
    ("overrider", "update", "epoch"),
    [
        ("{type: magnitude_pruner, density: 0.5}", "{interval: 1, end: 4}", 4),
        ("{type: magnitude_pruner, density: 0.5}", "{interval: 2, start: 1}", 3),
        ("{type: magnitude_pruner, density: 0.5}", "null", 0),
        ("{type: magnitude_pruner, density: 0.5, enable: false}", "{interval: 1, end: 4}", 0),
        ("{type: incremental, interval: 1, quantizer: shift}", "{interval: 1, end: 4}", 4),
        ("{type: kmeans}", "{interval: 1, end: 4}", 1),
        ("{type: fixed_point}", "{interval: 1, end: 4}", 0),
        ("{type: mixed, interval: 0.4, quantizers: {a: {type: shift}}}", "{interval: 2}", 6),
        ("{type: network_slimmer, density: 0.9, incremental: true}", "{interval: 1}", math.inf),
    ],
)
def test_when_overriders_are_complete(overrider, update, epoch):
    config = Config(f"compress.rules.a.overrider.weights={overrider}", f"compress.update={update}")
    compression = Experiment(config).compression
    chain = Chain.of(compression.rules[0].entries["weights"])
    assert compression.settled_epoch([SimpleNamespace(chain=chain)]) == epoch


def test_a_side_evaluation_keeps_the_score_of_the_run(cli, tiny):
    def after(words):
        error = cli(f"tiny.yaml {words} eval").err
        return error, json.loads((tiny / "eval.json").read_text())

    once(cli, "tiny.yaml train")
    error, early = after("system.checkpoint.load=1")
    assert "of an earlier checkpoint" in error
    assert (early["epoch"], early["run_results"]) == (1, {})
    _, own = after("")
    assert "run_results" not in own
    error, part = after("dataset.num_examples_per_epoch.validate=9")
    assert "on other data" in error
    assert (part["count"], part["run_results"]) == (9, own)
    assert after("fixed_point.yaml")[1]["run_results"] == own
    assert runner.run("runs")["runs"][0]["val_loss"] == own["loss"]
    shutil.copy("blobs.npz", "moved.npz")
    assert (
        "run_results"
        not in after("dataset.path.train=moved.npz dataset.path.validate=moved.npz")[1]
    )


def test_a_search_does_not_repeat_a_trial_that_failed():
    cursor = Cursor("layer", value=4, to=2, step=-4, min_step=1, is_whole=True)
    assert cursor.proposal() == 2
    assert cursor.after_failure().proposal() == 3
    assert cursor.after_failure().after_failure().proposal() is None
