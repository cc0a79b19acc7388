"""Each pass leaves a network's outputs and gradients as they are."""

import numpy as np
import pytest

from runner import Config, Profile
from runner.lazy import tf, v1
from runner.net import passes
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.net.forward import declare
from runner.net.passes import fusion
from runner.net.passes.depthwise import keep_depthwise_exact
from runner.net.passes.early_pooling import pool_early
from runner.net.passes.folding import fold_batch_norm
from runner.net.passes.pointwise import use_matrix_products
from tests.tools import assert_same_arrays, network_of, trained

NORM = {"normalizer_fn": "batch_norm", "normalizer_params": {"scale": True}}
CONV = {"type": "convolution", "kernel_size": 3, "num_outputs": 4}
DEPTHWISE = {"type": "depthwise_convolution", "kernel_size": 3, "stride": 2}
LAYER_NORM = {"type": "layer_normalization"}
POOL = {"type": "max_pool", "kernel_size": 2}


def chain(first, second=POOL, outputs=("output",)):
    layers = {"stem": CONV, "a": first, "b": second}
    graph = {"from": "input", "with": list(layers), "to": "output"}
    return network_of({"layers": layers, "graph": graph, "outputs": list(outputs)})


def results(network, frozen=(), dtype="float32"):
    """Returns the outputs and all gradients in training, and the types of the ops that it took."""
    random, parameters = np.random.default_rng(0), declare(network, 2)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        weights = {
            name: tf.constant(
                random.uniform(0.5 if "variance" in name else -1, 1, p.shape), "float32"
            )
            for name, p in sorted(parameters.items())
        }
        images = tf.constant(random.normal(size=(2, 8, 8, 3)), tf.float32)
        mode = Mode(lambda p: weights[p.name], True, frozen=frozenset(frozen), dtype=dtype)
        tape = Tape(network, [network.nodes], {"input": images}, mode)
        loss = tf.add_n([tf.reduce_mean(tf.sin(each)) for each in tape.outputs.values()])
        learners = [name for name, p in parameters.items() if p.trainable and p.layer not in frozen]
        found = session.run(tape.outputs | tape.gradients(loss, learners, tf.ones([])))
    return found, {op.type for op in graph.get_operations()}


@pytest.mark.parametrize(
    "more", [{}, NORM, {"padding": 2}, {"force_biases": True, **NORM}], ids=str
)
def test_pooling_early(more):
    network = chain(CONV | more)
    moved = pool_early(network)
    assert moved.shapes["net/a"] == network.shapes["net/b"]
    assert_same_arrays(results(moved)[0], results(network)[0], 1e-5)


@pytest.mark.parametrize(
    "network",
    [
        lambda: chain(CONV | {"activation_fn": "gelu"}),
        lambda: chain(CONV, POOL | {"padding": 1}),
        lambda: chain(CONV, POOL | {"type": "average_pool"}),
        lambda: chain(CONV, outputs=["output", "a"]),
    ],
)
def test_no_pool_moves_where_that_would_show(network):
    assert pool_early(given := network()) == given


@pytest.mark.parametrize(
    "more", [{}, {"stride": 2, "padding": 1}, {"activation_fn": None}], ids=str
)
def test_folding_batch_norm(more):
    network, frozen = chain(CONV | NORM | more), ["net/a"]
    plain, ops = results(network, frozen)
    folded = fold_batch_norm(network, frozen)
    for each in (folded, pool_early(folded)):
        found, fewer_ops = results(each, frozen)
        assert_same_arrays(found, plain, 1e-4)
        assert "FusedBatchNormV3" in ops - fewer_ops


@pytest.mark.parametrize(
    ("more", "layers"),
    [
        ({}, []),
        ({"force_biases": True}, ["net/a"]),
        ({"num_groups": 2}, ["net/a"]),
        ({"normalizer_fn": "layer_norm"}, ["net/a"]),
    ],
)
def test_nothing_else_is_folded(more, layers):
    assert fold_batch_norm(network := chain(CONV | NORM | more), layers) == network


@pytest.mark.parametrize("more", [{}, NORM, {"padding": 1}, {"num_groups": 2}], ids=str)
def test_a_pointwise_convolution_as_a_matrix_product(more):
    network = chain(CONV | {"kernel_size": 1} | more)
    (found, ops), (plain, plain_ops) = results(use_matrix_products(network)), results(network)
    assert "MatMul" in ops - plain_ops
    assert_same_arrays(found, plain, 1e-5)


def test_a_strided_depthwise_convolution_in_float32():
    network = chain(DEPTHWISE | {"activation_fn": None}, {"type": "identity"})
    exact = keep_depthwise_exact(network)
    assert exact != network
    assert_same_arrays(results(exact)[0], plain := results(network)[0])
    for name, found in results(exact, dtype="bfloat16")[0].items():
        assert np.abs(found - plain[name]).max() < 0.1 * np.abs(plain[name]).max(), name


@pytest.mark.parametrize(
    "layer",
    [
        CONV | {"activation_fn": "gelu"},
        LAYER_NORM | {"epsilon": 0.1, "activation_fn": "gelu"},
        LAYER_NORM | {"scale": False, "center": False},
    ],
    ids=str,
)
def test_fusing(layer, monkeypatch):
    network = chain(layer)
    plain, ops = results(fusion.fuse(network))
    assert "PartitionedCall" not in ops, "its tensors are too small to be worth compiling"
    monkeypatch.setattr(fusion, "_LEAST_VALUES", 0)
    found, ops = results(fusion.fuse(network))
    assert "PartitionedCall" in ops
    assert_same_arrays(found, plain, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_relu6_is_fused_in_bfloat16_only_and_to_the_last_bit(dtype):
    network = fusion.fuse(chain(CONV | {"activation_fn": "relu6"}))
    values = np.resize([*np.arange(-2, 8, 0.25), np.nan], 2**18)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        x = tf.constant(values, dtype)
        y = network.node("net/a").layer.activation_fn.apply(x)
        found, slopes = session.run([y, *tf.gradients(y, x)])
    np.testing.assert_array_equal(np.float32(found), values.clip(0, 6))
    np.testing.assert_array_equal(np.float32(slopes), (values > 0) & (values < 6))
    assert any(op.type == "PartitionedCall" for op in graph.get_operations()) == (
        dtype != "float32"
    )


@pytest.mark.parametrize(
    ("word", "tolerance"),
    [
        ("train.recompute=[norm]", 1e-5),
        ("train.accumulate=2", 1e-5),
        ("system.num_gpus=2", 1e-5),
        ("system.precision=bfloat16", 0.03),
        ("system.precision=float16", 0.01),
    ],
)
def test_a_fused_network_trains_as_one_without_xla(word, tolerance, tiny, monkeypatch):
    monkeypatch.setattr(fusion, "_LEAST_VALUES", 0)
    words = (
        "model.layers.norm={type: layer_normalization, activation_fn: gelu}",
        "model.graph.with=[conv, pool, flat, norm, drop, logits]",
        *("train.optimizer=sgd", "system.max_steps=3", word),
    )
    fused = trained(*words)
    monkeypatch.setattr(passes, "fuse", None)
    assert_same_arrays(fused, trained(*words, "system.xla=false"), tolerance)


def test_a_profile_names_the_layers_that_it_cannot_see_into(tiny, monkeypatch):
    monkeypatch.setattr(fusion, "_LEAST_VALUES", 0)
    with Profile(Config("tiny.yaml", "model.layers.conv.activation_fn=gelu")) as session:
        assert "XLA compiles parts of tiny/conv." in session.profile()["advice"][0]


@pytest.mark.parametrize("layer", [CONV | {"activation_fn": "gelu"}, LAYER_NORM], ids=str)
def test_the_batch_size_may_be_unknown(layer):
    network = chain(layer)
    assert (
        declare(passes.for_training(network, (), "CPU"), None).keys() == declare(network, 2).keys()
    )


@pytest.mark.parametrize("layer", [CONV, CONV | {"kernel_size": 1}, DEPTHWISE, LAYER_NORM], ids=str)
def test_a_cpus_tricks_reach_no_other_device_and_no_export(layer):
    network = chain(layer, {"type": "identity"})
    assert passes.for_training(network, (), "CPU").node("net/a") != network.node("net/a")
    assert passes.for_inference(network) == network
    for device in ("GPU", "TPU"):
        assert passes.for_training(network, (), device) == network
