"""What must hold for everything that is registered."""

import functools
import re
from pathlib import Path

import numpy as np
import pytest

from runner import Config, Evaluate, Train
from runner.config import aliases
from runner.experiment.experiment import Experiment
from runner.export.formats import EXPORTERS
from runner.lazy import tf, v1
from runner.net.components.activations import ACTIVATIONS
from runner.net.components.initializers import INITIALIZERS
from runner.net.components.normalizers import NORMALIZERS
from runner.net.components.regularizers import REGULARIZERS
from runner.net.context import Mode
from runner.net.forward import forward
from runner.net.layers import LAYERS
from runner.net.passes.early_pooling import pool_early
from runner.training.optimization.optimizers import OPTIMIZERS
from runner.training.optimization.schedules import SCHEDULES
from tests.tools import arrays_of, assert_same_arrays, network_of, once, trained

EVERY_LAYER = """
model:
    name: every
    layers:
        conv: {type: convolution, kernel_size: 3, num_outputs: 4, activation_fn: gelu}
        grouped: {type: convolution, kernel_size: 1, num_groups: 2, num_outputs: 2}
        batch: {type: batch_normalization, decay: 0.5}
        depthwise: {type: depthwise_convolution, kernel_size: 3, activation_fn: silu}
        gated:
            type: gated_convolution
            kernel_size: 1
            num_outputs: 4
            gate_params: {policy: squeeze, density: 1}
        lrn: {type: local_response_normalization}
        pad: {type: pad, padding: 2}
        crop: {type: crop, cropping: 1}
        grow: {type: transposed_convolution, kernel_size: 3, num_outputs: 4}
        back: {type: upsample}
        cells: {type: flatten_pixels}
        max: {type: max_pool, kernel_size: 2}
        fold: {type: space_to_depth, block_size: 2}
        mix: {type: hadamard, variable_scales: true, activation_fn: tanh}
        wide:
            type: hadamard_convolution
            kernel_size: 1
            num_outputs: 32
            normalizer_fn: layer_norm
        group: {type: group_normalization, groups: 2}
        positions: {type: position_embedding}
        layer: {type: layer_normalization}
        attention: {type: attention, num_heads: 2, keep_prob: 0.9}
        scale: {type: layer_scale, initial_value: 0.5}
        excite: {type: squeeze_excitation, activation_fn: hard_swish, gate_fn: hard_sigmoid}
        front: {type: position_embedding, grid: 3, class_token: true}
        first: {type: slice, axis: 1, stop: 3}
        depth: {type: stochastic_depth}
        add: {type: add}
        gate: {type: softmax}
        mul: {type: mul}
        zipf: {type: zipf}
        average: {type: average_pool, kernel_size: global}
        squeeze: {type: squeeze}
        mean: {type: reduce_mean, axis: 1}
        last: {type: reduce_mean, axis: 1}
        flatten: {type: flatten}
        concat: {type: concat, axis: 1}
        bend: {type: activation, mode: elu}
        drop: {type: dropout, keep_prob: 0.9}
        logits: {type: fully_connected, num_outputs: 3, activation_fn: null}
        end: {type: identity}
    graph:
        - from: input
          with: [conv, grouped, batch, depthwise, gated, lrn, pad, crop, grow]
          to: grown
        - {from: [grown, crop], with: [back, max, fold, mix, wide, group, excite], to: tokens}
        - {from: tokens, with: [positions, layer, attention, scale, depth], to: branch}
        - {from: [tokens, branch], with: [add, gate], to: gates}
        - {from: [add, gates], with: [mul, zipf, average, squeeze], to: pooled}
        - {from: add, with: [front, first, mean, flatten], to: rows}
        - {from: add, with: [cells, last], to: columns}
        - {from: [pooled, rows, columns], with: [concat, bend, drop, logits, end], to: output}
"""


def test_every_layer_is_built_trained_saved_loaded_and_exported(cli, tiny):
    Path("every.yaml").write_text(EVERY_LAYER)
    line = "tiny.yaml model= every.yaml system.max_epochs=1"
    config = Config(*line.split())
    assert {node.layer.type for node in Experiment(config).network.nodes} == set(LAYERS)
    with Train(config) as session:
        first = dict(session.state().arrays())
        session.train()
        last = session.state()
    saved = arrays_of("checkpoints/every/blobs/checkpoint-1.hdf5")
    assert [name for name in first if (saved[name] == first[name]).all()] == []
    with Evaluate(config) as loaded, Evaluate(config, last) as handed_over:
        assert_same_arrays(dict(loaded.state().arrays()), dict(last.arrays()))
        scores = loaded.evaluate()
        assert (scores.count, scores.metrics) == (23, handed_over.evaluate().metrics)

    # Each file is run in its format's own runtime, here with half the gates off and a quantizer on.
    line += " model.layers.gated.gate_params.density=0.5 fixed_point.yaml overriders-update"
    report = cli(
        line, *(w for each in EXPORTERS for w in (f"export.format={each}", "export-model"))
    ).out
    differences = list(map(float, re.findall(r"within (\S+) of", report)))
    assert len(differences) == len(EXPORTERS)
    assert max(differences) < 1e-4
    files = {f"every{each.suffix}{end}" for each in EXPORTERS.values() for end in ("", ".json")}
    assert {path.name for path in Path("exports").iterdir()} == files


def every_gradient():
    """Returns the gradient of each weight of EVERY_LAYER, which after one step is its momentum."""
    Path("every.yaml").write_text(EVERY_LAYER)
    state = once(trained, "model=", "every.yaml", "system.max_steps=1")
    experiment = Experiment(Config("tiny.yaml", "model=", "every.yaml"))
    assert {node.layer.type for node in experiment.network.nodes} == set(LAYERS)
    parameters = experiment.parameters.items()
    return {name: state[f"{name}/Momentum"] for name, each in parameters if each.trainable}


def test_every_layer_passes_a_gradient(tiny):
    gradients = every_gradient()
    assert [name for name, x in gradients.items() if not (np.isfinite(x).all() and x.any())] == []
    np.savez("gradients.npz", **gradients)  # For test_the_layers_without_onednn.


@pytest.mark.parametrize("word", ["xla=true", "precision=bfloat16", "precision=float16"])
def test_every_layer_trains_under_each_option(tiny, word, monkeypatch):
    monkeypatch.setattr("runner.training.optimization.scaling._FIRST", 128.0)
    Path("every.yaml").write_text(EVERY_LAYER)
    steady = [f"model.layers.{name}.keep_prob=1" for name in ("attention", "depth", "drop")]
    words = ["model=", "every.yaml", *steady, "system.max_steps=1"]
    plain, found = once(trained, *words), trained(*words, f"system.{word}")
    gradient = "every/logits/weights/Momentum"
    assert np.abs(plain[gradient]).max() > 0.1
    np.testing.assert_allclose(
        found[gradient], plain[gradient], atol=1e-4 if "xla" in word else 0.05
    )


@pytest.mark.parametrize(
    "registry",
    [ACTIVATIONS, INITIALIZERS, NORMALIZERS, REGULARIZERS, OPTIMIZERS, SCHEDULES],
    ids=lambda registry: registry.kind,
)
def test_aliases_lead_from_real_names_to_registered_ones(registry):
    assert aliases.of(registry.kind)
    for dotted, short in aliases.of(registry.kind).items():
        assert short in registry
        if not any(gone in dotted for gone in ("mayo", "contrib", "keras", "gelu")):
            assert tensorflows(dotted)


def tensorflows(dotted):
    return functools.reduce(getattr, dotted.split(".")[1:], v1)


def test_other_spellings_of_tensorflow():
    assert aliases.canonical("tf.compat.v1.nn.relu") == "tensorflow.nn.relu"
    assert aliases.canonical("tf.contrib.slim.l1_regularizer") in aliases.of("regularizer")


def test_initializers_agree_with_tensorflows():
    pairs = {}
    with tf.Graph().as_default(), v1.Session() as session:
        for dotted, short in aliases.of("initializer").items():
            if dotted.startswith("tensorflow.initializers."):
                seed = {"seed": 3} if "seed" in INITIALIZERS[short].declared() else {}
                expected = tensorflows(dotted)(**seed)((4, 6), dtype=tf.float32)
                pairs[short] = INITIALIZERS[short]().value((4, 6), 3) - expected
        differences = session.run(pairs)
    assert set(INITIALIZERS) - set(pairs) == {"contrib_variance_scaling", "whitening", "xavier"}
    assert_same_arrays(differences, dict.fromkeys(pairs, 0), 1e-6)


@pytest.mark.parametrize(
    ("name", "settings", "variance"),
    [
        ("contrib_variance_scaling", {}, 1.3 * 2 / 100 * 0.8796**2),
        ("xavier", {}, 1 / 200),
        ("xavier", {"uniform": False}, 1.3 / 200 * 0.8796**2),
    ],
)
def test_contribs_initializers(name, settings, variance):
    values = INITIALIZERS[name](**settings).value((100, 300), 1)
    assert np.var(values) == pytest.approx(variance, rel=0.03)


POOLERS = {
    "convolution": {"kernel_size": 3, "num_outputs": 4},
    "depthwise_convolution": {"kernel_size": 3},
    "fully_connected": {"num_outputs": 4},
    "hadamard_convolution": {"kernel_size": 3},
    "transposed_convolution": {"kernel_size": 3, "num_outputs": 4},
}


def test_every_layer_that_pools_early_is_tested(tiny):
    Path("every.yaml").write_text(EVERY_LAYER.replace("activation_fn: ", "_off: "))
    nodes = Experiment(Config("tiny.yaml", "model=", "every.yaml")).network.nodes
    assert {
        node.layer.type for node in nodes if getattr(node.layer, "commutes_with_max_pool", 0)
    } == set(POOLERS)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("normalizer", [None, "batch_norm"])
@pytest.mark.parametrize("name", POOLERS)
def test_pooling_early_changes_no_output(name, normalizer, training):
    layers = {"a": {"type": name, "normalizer_fn": normalizer, **POOLERS[name]}}
    layers["b"] = {"type": "max_pool", "kernel_size": 2}
    graph = {"from": "input", "with": ["a", "b"], "to": "output"}
    plain = network_of({"layers": layers, "graph": graph}, (6, 6, 4))

    def output(network):
        random = np.random.default_rng(0)
        mode = Mode(
            lambda p: np.float32(random.normal(size=p.shape) ** (1 + ("var" in p.name))), training
        )
        return forward(network, {"input": random.normal(size=(2, 6, 6, 4))}, mode)[0]["net/b"]

    assert pool_early(plain).shapes["net/a"] == plain.shapes["net/b"] != plain.shapes["net/a"]
    np.testing.assert_allclose(output(pool_early(plain)), output(plain), atol=1e-4)
