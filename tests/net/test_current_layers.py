"""The layers of MobileNetV3, EfficientNet and recent transformers, against NumPy."""

import numpy as np
import pytest

from runner import UserError
from runner.lazy import tf
from tests.tools import network_of, run_layer

X = np.random.default_rng(0).normal(0, 3, (2, 3, 4, 8))


def hard_sigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


@pytest.mark.parametrize(
    ("mode", "expected"), [("hard_sigmoid", hard_sigmoid(X)), ("hard_swish", X * hard_sigmoid(X))]
)
def test_hard_activations(mode, expected):
    found, _, _ = run_layer({"type": "activation", "mode": mode}, X)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_layer_scale():
    found, weights, _ = run_layer({"type": "layer_scale"}, X)
    np.testing.assert_allclose(found, X * weights["gamma"], atol=1e-5)


def test_squeeze_and_excitation():
    found, w, _ = run_layer({"type": "squeeze_excitation", "gate_fn": "hard_sigmoid"}, X)
    hidden = np.maximum(X.mean((1, 2)) @ w["reduce/weights"] + w["reduce/biases"], 0)
    factors = hard_sigmoid(hidden @ w["expand/weights"] + w["expand/biases"])
    assert hidden.shape == (2, 2)
    np.testing.assert_allclose(found, X * factors[:, None, None], atol=1e-5)


def test_a_slice_counts_as_python_does():
    found, _, _ = run_layer({"type": "slice", "axis": -2, "start": 1, "stop": -1}, X)
    np.testing.assert_allclose(found, X[:, :, 1:-1], atol=1e-6)


def repeated(siblings=(), **keys):
    body = {"layers": {"a": {"type": "identity"}}}
    body["graph"] = {"from": "input", "with": "a", "to": "output"}
    layers = {"block": {"type": "module", **body, **keys}}
    layers |= {name: {"type": "identity"} for name in siblings}
    return network_of(
        {"layers": layers, "graph": {"from": "input", "with": [*layers], "to": "output"}}
    )


def test_repeat_chains_numbered_copies():
    found = [(node.name, *node.inputs) for node in repeated(["end"], repeat=2).nodes]
    assert found == [
        ("net/block0/a", "input"),
        ("net/block1/a", "net/block0/a"),
        ("net/end", "net/block1/a"),
    ]


def test_a_module_may_have_an_argument_named_repeat():
    assert [node.name for node in repeated(kwargs={"repeat": 1}, repeat=2).nodes] == ["net/block/a"]


@pytest.mark.parametrize(
    ("count", "message"), [(0, "repeat"), (10**9, "repeat"), (2, "would be named 'block1'")]
)
def test_mistakes_in_repeat(count, message):
    with pytest.raises(UserError, match=message):
        repeated(["block1"], repeat=count)


@pytest.mark.parametrize(("size", "stride", "rate"), [(5, 1, 1), (4, 2, 1), (3, 1, 2), (6, 3, 1)])
def test_a_map_smaller_than_the_window_is_padded_as_tensorflow_pads_it(size, stride, rate):
    layer = {"type": "convolution", "num_outputs": 2, "activation_fn": None}
    found, w, _ = run_layer(layer | {"kernel_size": size, "stride": stride, "rate": rate}, X)
    expected = tf.nn.convolution(np.float32(X), w["weights"], stride, "SAME", dilations=rate)
    np.testing.assert_allclose(found, expected + w["biases"], atol=1e-4)
