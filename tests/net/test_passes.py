"""Each pass leaves a network's outputs and gradients as they are."""

import numpy as np
import pytest

from runner.lazy import tf, v1
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.net.forward import declare
from runner.net.passes.early_pooling import pool_early
from runner.net.passes.folding import fold_batch_norm
from tests.tools import assert_same_arrays, network_of

NORM = {"normalizer_fn": "batch_norm", "normalizer_params": {"scale": True}}
CONV = {"type": "convolution", "kernel_size": 3, "num_outputs": 4}
POOL = {"type": "max_pool", "kernel_size": 2}


def chain(first, second=POOL, outputs=("output",)):
    layers = {"stem": CONV, "a": first, "b": second}
    graph = {"from": "input", "with": list(layers), "to": "output"}
    return network_of({"layers": layers, "graph": graph, "outputs": list(outputs)})


def results(network, frozen=()):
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
        mode = Mode(lambda p: weights[p.name], True, frozen=frozenset(frozen))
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
