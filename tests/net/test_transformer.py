import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.tools import run_layer

X = np.random.default_rng(0).normal(size=(4, 2, 3, 6)).astype(np.float32)
TOKENS = X.reshape(4, 6, 6)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize("x", [X, TOKENS, X[:, 0, 0]])
def test_layer_and_group_norm(x):
    y, w, _ = run_layer({"type": "layer_normalization"}, x)
    assert_allclose(y, standardized(x, -1) * w["gamma"] + w["beta"], atol=1e-5)

    y, w, _ = run_layer({"type": "group_normalization", "groups": 2, "center": False}, x)
    expected = standardized(x.reshape(4, -1, 2, 3), (1, 3)).reshape(x.shape)
    assert_allclose(y, expected * w["gamma"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "scope"), [("layer_norm", "LayerNorm"), ("group_norm", "GroupNorm")]
)
def test_they_serve_as_normalizers(name, scope):
    _, w, _ = run_layer({"type": "fully_connected", "num_outputs": 32, "normalizer_fn": name}, X)
    assert set(w) == {"weights", f"{scope}/gamma", f"{scope}/beta"}


def test_gelu_and_silu():
    gelu = X * (1 + np.vectorize(math.erf)(X / 2**0.5)) / 2
    rough = X * (1 + np.tanh((2 / np.pi) ** 0.5 * (X + 0.044715 * X**3))) / 2
    for mode, expected in [
        ("gelu", gelu),
        ({"type": "gelu", "approximate": True}, rough),
        ("tf.nn.swish", X / (1 + np.exp(-X))),
    ]:
        assert_allclose(run_layer({"type": "activation", "mode": mode}, X)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("x", "head_size"), [(TOKENS, None), (X, None), (X, 5)])
def test_attention(x, head_size):
    y, w, _ = run_layer({"type": "attention", "num_heads": 2, "head_size": head_size}, x)
    parts = np.split(TOKENS @ w["qkv/weights"] + w["qkv/biases"], 3, -1)
    heads = []
    for queries, keys, values in zip(*(np.split(part, 2, -1) for part in parts), strict=True):
        shares = np.exp(np.einsum("nqc,nkc->nqk", queries, keys) / np.sqrt(head_size or 3))
        heads.append(shares / shares.sum(-1, keepdims=True) @ values)
    expected = np.concatenate(heads, -1) @ w["output/weights"] + w["output/biases"]
    assert_allclose(y, expected.reshape(x.shape), atol=1e-5)


def test_position_embedding():
    y, w, _ = run_layer({"type": "position_embedding"}, X)
    assert w["weights"].shape == X.shape[1:]
    assert_allclose(y, X + w["weights"], atol=1e-6)


def test_stochastic_depth_drops_whole_examples_and_follows_from_the_position():
    layer, ones = {"type": "stochastic_depth", "keep_prob": 0.8}, np.ones((2000, 2, 3), np.float32)
    first, again, later = (
        run_layer(layer, ones, training=True, position=position)[0] for position in (0, 0, 2000)
    )
    assert np.unique(first.reshape(2000, 6), axis=0).tolist() == [[0] * 6, [1.25] * 6]
    assert first.mean() == pytest.approx(1, abs=0.04)
    assert (first == again).all()
    assert (first != later).any()
    assert (run_layer(layer, ones)[0] == 1).all()


def test_the_shipped_transformer_trains(cli):
    line = "vit.yaml digits.yaml model._patch=2 model._width=16 train.learning_rate=0.01"
    line += " model.graph.with=[patches,positions,block3,norm,mean,logits]"  # The blocks are alike.
    out = cli(f"{line} system.max_epochs=3 system.checkpoint.save.interval=0 train eval").out
    assert "[355 images]" in out
    assert float(re.search(r"top1: ([\d.]+)%", out)[1]) > 50  # Chance is 10.
