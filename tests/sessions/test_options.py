"""Options that change how a step is computed, and not what it computes."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from benchmarks.depth import SETTINGS, chain
from runner import Config, Evaluate, Profile
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.net import segments
from runner.net.components.activations import Relu
from runner.net.layers.simple import Dropout
from runner.training.settings import TrainSettings
from tests.net.test_registry import every_gradient
from tests.tools import assert_same_arrays, once, trained

BRANCHING = """
model:
    layers:
        conv: {normalizer_fn: batch_norm, weights_regularizer: {type: l2, scale: 0.1}}
        drop: {keep_prob: 0.7}
        block: &block
            type: module
            layers:
                a: {type: convolution, kernel_size: 3, num_outputs: 4, normalizer_fn: batch_norm}
                drop: {type: dropout, keep_prob: 0.8}
                add: {type: add}
            graph:
                - {from: input, with: [a, drop], to: branch}
                - {from: [branch, input], with: add, to: output}
        block2: *block
        block3: *block
    graph: {with: [conv, block, block2, block3, pool, flat, drop, logits]}
"""
OPTIONS = {
    "towers": ["system.num_gpus=2"],
    "accumulate": ["train.accumulate=2"],
    "recompute": ["train.recompute=conv"],
    "xla": ["system.xla=true"],
    "bfloat16": ["system.precision=bfloat16"],
    "float16": ["system.precision=float16"],
}
SHORT = ["system.max_steps=3", "model.layers.conv.weights_regularizer={type: l2, scale: 0.1}"]


@pytest.fixture
def branching(tiny):
    Path("branching.yaml").write_text(BRANCHING)
    return "branching.yaml"


@pytest.mark.parametrize(
    "pair",
    [pair for pair in itertools.combinations(OPTIONS, 2) if pair != ("bfloat16", "float16")],
    ids="-".join,
)
def test_options_compose(tiny, pair):
    size = 8 // 2 ** len({"towers", "accumulate"} & set(pair))
    words = [word for name in pair for word in OPTIONS[name]]
    state = trained(*SHORT, *words, f"system.batch_size_per_gpu={size}", "train.ema=true")
    state = {name: array for name, array in state.items() if not name.startswith("loss_scale/")}
    tolerance = {"bfloat16": 0.05, "float16": 0.02}.get(pair[1], 1e-5)
    assert_same_arrays(state, once(trained, *SHORT, "train.ema=true"), tolerance)


@pytest.mark.parametrize("cuts", ["auto", "[block*]", "[block/a, block2/drop]"])
def test_recomputing_changes_no_gradient_weight_or_statistic(branching, cuts):
    plain = once(trained, branching, *SHORT)
    assert_same_arrays(trained(branching, *SHORT, f"train.recompute={cuts}"), plain, 1e-6)


def test_accumulating_is_like_towers_with_batch_norm_and_dropout(branching):
    words = [branching, *SHORT, "system.batch_size_per_gpu=4", "train.recompute=auto"]
    assert_same_arrays(
        trained(*words, "train.accumulate=2"), trained(*words, "system.num_gpus=2"), 1e-5
    )


def test_only_bottlenecks_are_cut_unasked(branching):
    experiment = Experiment(Config("tiny.yaml", branching, "train.recompute=block*"))
    network = experiment.network
    names = [network.nodes[index].name[5:] for index in segments.bottlenecks(network)]
    assert names == ["conv", "block/add", "block2/add", "block3/add", "pool", "flat", "drop"]
    assert [
        nodes[-1].name[5:] for nodes in experiment.section(TrainSettings).segments(network, network)
    ] == [
        *names[1:4],
        "logits",
    ]


@pytest.mark.parametrize("words", [[], ["train.accumulate=2"]])
def test_recomputing_lowers_the_peak(words):
    def peak(*more):
        with Profile(Config(*SETTINGS, *chain(25), *words, *more)) as session:
            return session._trace(1).peak()

    assert peak("train.recompute=auto") < 0.6 * peak()


def test_lanes_and_early_pooling_change_nothing(tiny, monkeypatch):
    words = [*SHORT, "system.batch_size_per_gpu=32", "model.layers.conv.biases_initializer=ones"]
    fast = trained(*words, "system.threads=2")
    monkeypatch.setattr(Relu, "is_rectifier", False)
    assert_same_arrays(fast, trained(*words, "system.threads=1"), 1e-5)


@pytest.mark.parametrize(
    ("normalizer", "layout"), [("null", "2 x CPU of 1"), ("batch_norm", "1 x CPU of 2")]
)
@pytest.mark.grappler(False)
def test_a_batch_is_not_split_under_batch_norm(cli, tiny, normalizer, layout):
    line = f"tiny.yaml model.layers.conv.normalizer_fn={normalizer} system.batch_size_per_gpu=32"
    cli(f"{line} system.threads=2 train")
    assert f"It ran on {layout}" in cli(f"{line} system.threads=1 system.max_epochs=3 train").err


@pytest.mark.grappler(False)
def test_the_steps_in_a_run_change_nothing(branching, monkeypatch):
    several = trained(branching, "train.optimizer=adam", "train.learning_rate=")
    monkeypatch.setattr("runner.training.pace._RUN_SECONDS", 0)
    assert_same_arrays(trained(branching, "train.optimizer=adam", "train.learning_rate="), several)


def test_an_overflow_skips_the_step_and_halves_the_scale(tiny, monkeypatch):
    monkeypatch.setattr("runner.training.optimization.scaling._FIRST", 2.0**24)
    state = trained("system.precision=float16", "system.max_steps=2")
    assert state["loss_scale/factor"] == 2.0**22
    assert not state["tiny/conv/weights/Momentum"].any()
    assert {array.dtype for name, array in state.items() if "tiny" in name} == {np.dtype("f4")}


@pytest.mark.parametrize("word", ["system.xla=true", "system.precision=bfloat16"])
def test_evaluation_takes_the_options(cli, branching, word):
    once(cli, f"tiny.yaml {branching} train")

    def top1(*words):
        with Evaluate(Config("tiny.yaml", branching, *words)) as session:
            return session.evaluate().metrics["top1"]

    assert top1(word) == pytest.approx(once(top1), abs=0.05)


def test_what_cannot_run_well_names_its_setting(cli, tiny, monkeypatch):
    monkeypatch.setattr("runner.tflex.precision._cpu_flags", set)
    assert "Set system.precision=float32" in cli("tiny.yaml system.precision=bfloat16 train").err

    def opaque(layer, context, x):
        return x + tf.ensure_shape(tf.numpy_function(np.zeros_like, [x], x.dtype), x.shape)

    monkeypatch.setattr(Dropout, "apply", opaque)
    error = cli("tiny.yaml system.xla=true eval", status=2).err
    assert "cannot compile the op PyFunc, at tiny/drop/PyFunc. Set system.xla=false" in error


def test_running_out_of_memory_names_the_remedies(cli, tiny, monkeypatch):
    def vast(layer, context, x):
        # So many bytes are refused at once. For fewer, the allocator would wait 10 s for room.
        return x + tf.reduce_sum(tf.fill([tf.cast(x[0, 0] * 0, tf.int64) + 2**62], x[0, 0]))

    monkeypatch.setattr(Dropout, "apply", vast)
    error = cli("tiny.yaml train", status=1).err
    assert all(each in error for each in ("batch of 8", "train.accumulate", "train.recompute"))


def test_the_profile_is_by_layer(cli, tiny):
    result = cli("tiny.yaml train.recompute=pool profile profile-timeline")
    found = json.loads(Path("profile.json").read_text())
    conv, pool = found["layers"][:2]
    assert (conv["layer"], conv["macs"]) == ("tiny/conv", 6 * 6 * 9 * 4)
    assert (
        min(conv["forward_ms"], conv["backward_ms"], pool["backward_ms"], found["peak_bytes"]) > 0
    )
    assert conv["forward_bytes"] >= 8 * 6 * 6 * 4 * 4
    assert 0 < found["input_wait"] < 1
    assert "tiny/logits" in result.out
    assert "tiny/conv backward: " in Path("timeline.json").read_text()
    assert not tiny.exists()
    assert found["float32_ops"] == []
    assert "FusedMatMul" in Path("timeline.json").read_text()


def test_the_profile_shows_what_stays_in_float32(cli, tiny):
    depthwise = "model.layers.pool={type: depthwise_convolution, kernel_size: 2, stride: 2}"
    result = cli("tiny.yaml system.precision=bfloat16", depthwise, "profile")
    ops = {
        x["op"]: x["layers"] for x in json.loads(Path("profile.json").read_text())["float32_ops"]
    }
    assert ops["DepthwiseConv2dNativeBackpropFilter"] == ["tiny/pool"]
    assert not any(op.startswith(("Conv2D", "MatMul")) for op in ops)
    assert "stays in float32" in result.out


def test_the_layers_without_onednn(tiny):
    # Unlike a pattern, a name that matches no test is an error.
    names = [
        "test_registry.py::test_every_layer_passes_a_gradient",
        "test_reference.py::test_logits_and_every_layers_output",
    ]
    tests = [f"{Path(__file__).parents[1]}/net/{name}" for name in names]
    command = [sys.executable, "-m", "pytest", "-x", "--basetemp=plain", *tests]
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "0", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    (path,) = {path.resolve() for path in Path("plain").glob("*/gradients.npz")}
    with np.load(path) as found:
        assert_same_arrays(dict(found), every_gradient(), 1e-4)
