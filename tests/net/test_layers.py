import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

from tests.tools import run_layer

X = np.random.default_rng(0).normal(size=(4, 5, 6, 3)).astype(np.float32)


def windows(x, kernel, stride=1, pad=((0, 0), (0, 0)), fill=0):
    """Returns [N, H, W, C, kh, kw]."""
    x = np.pad(x, [(0, 0), *pad, (0, 0)], constant_values=fill)
    return sliding_window_view(x, kernel, axis=(1, 2))[:, ::stride, ::stride]


@pytest.mark.parametrize(
    ("settings", "stride", "pad"),
    [
        ({}, 1, [(1, 1), (0, 1)]),
        ({"padding": "VALID", "stride": 2}, 2, [(0, 0), (0, 0)]),
        ({"padding": [[2, 0], 1], "stride": 2}, 2, [(2, 0), (1, 1)]),
    ],
)
def test_convolution(settings, stride, pad):
    y, w, _ = run_layer(
        {"type": "convolution", "kernel_size": [3, 2], "num_outputs": 2, **settings}, X
    )
    linear = np.einsum("nhwcij,ijco->nhwo", windows(X, (3, 2), stride, pad), w["weights"])
    assert_allclose(y, np.maximum(linear + w["biases"], 0), atol=1e-5)


def test_grouped_convolution():
    x = np.concatenate([X, X[::-1]], 3)
    layer = {
        "type": "convolution",
        "kernel_size": 2,
        "padding": 0,
        "num_groups": 3,
        "num_outputs": 4,
    }
    y, w, _ = run_layer(layer, x)
    linear = np.einsum(
        "nhwgcij,ijcgo->nhwgo",
        windows(x, (2, 2)).reshape(4, 4, 5, 3, 2, 2, 2),
        w["groupwise_weights"].reshape(2, 2, 2, 3, 4),
    )
    assert_allclose(y, np.maximum(linear.reshape(y.shape) + w["biases"], 0), atol=1e-5)


@pytest.mark.parametrize("channels", [1, 4, 1024])
def test_hadamard(channels):
    x = np.random.default_rng(0).normal(size=(2, 3, channels))
    signs = [[(-1) ** (i & j).bit_count() for j in range(channels)] for i in range(channels)]
    y, w, _ = run_layer({"type": "hadamard", "variable_scales": True}, x)
    assert_allclose(y, np.maximum(x * w["net/channel_scale"].ravel() @ signs, 0), atol=1e-4)


def test_l1_and_l2_together():
    both = {"type": "tf.contrib.layers.l1_l2_regularizer", "scale_l1": 0.3}
    layer = {"type": "fully_connected", "num_outputs": 2, "weights_regularizer": both}
    _, w, effects = run_layer(layer, X, training=True)
    expected = (0.3 * abs(w["weights"]) + w["weights"] ** 2 / 2).sum()
    assert_allclose(effects["loss"], expected, rtol=1e-5)


def test_dilated_depthwise_convolution():
    settings = {"kernel_size": 2, "rate": 2, "padding": "valid", "depth_multiplier": 2}
    y, w, _ = run_layer({"type": "depthwise_convolution", "activation_fn": None, **settings}, X)
    linear = np.einsum(
        "nhwcij,ijcm->nhwcm", windows(X, (3, 3))[..., ::2, ::2], w["depthwise_weights"]
    )
    assert_allclose(y, linear.reshape(4, 3, 4, 6) + w["biases"], atol=1e-5)


def test_fully_connected_acts_on_the_last_axis_and_is_regularised():
    layer = {
        "type": "fully_connected",
        "num_outputs": 2,
        "biases_initializer": None,
        "activation_fn": "tensorflow.nn.leaky_relu",
        "activation_params": {"alpha": 0.3},
        "weights_regularizer": {"type": "tensorflow.contrib.layers.l2_regularizer", "scale": 0.1},
    }
    y, w, effects = run_layer(layer, X, training=True)
    assert list(w) == ["weights"]
    assert_allclose(y, np.maximum(X @ w["weights"], 0.3 * X @ w["weights"]), atol=1e-5)
    assert_allclose(effects["loss"], 0.1 * (w["weights"] ** 2).sum() / 2, rtol=1e-5)


def test_a_normalizer_replaces_the_bias():
    layer = {
        "type": "convolution",
        "kernel_size": 1,
        "num_outputs": 2,
        "normalizer_fn": "batch_norm",
    }
    names = {"weights", "BatchNorm/beta", "BatchNorm/moving_mean", "BatchNorm/moving_variance"}
    assert set(run_layer(layer, X)[1]) == names
    assert set(run_layer({**layer, "force_biases": True}, X)[1]) == names | {"biases"}


@pytest.mark.parametrize("x", [X, X[:, 0, 0]])
def test_batch_norm(x):
    layer = {
        "type": "batch_normalization",
        "decay": 0.1,
        "normalizer_params": {"decay": 0.9, "scale": True},
    }
    y, w, effects = run_layer(layer, x)
    expected = (x - w["moving_mean"]) / np.sqrt(w["moving_variance"] + 1e-3) * w["gamma"] + w[
        "beta"
    ]
    assert_allclose(y, expected, atol=1e-5)
    assert list(effects) == ["loss"]

    y, w, effects = run_layer(layer, x, training=True)
    rows = x.reshape(-1, 3)
    assert_allclose(
        y, (x - rows.mean(0)) / np.sqrt(rows.var(0) + 1e-3) * w["gamma"] + w["beta"], atol=1e-5
    )
    assert_allclose(effects["moving_mean"], 0.9 * w["moving_mean"] + 0.1 * rows.mean(0), atol=1e-6)
    assert_allclose(
        effects["moving_variance"],
        0.9 * w["moving_variance"] + 0.1 * rows.var(0, ddof=1),
        atol=1e-6,
    )


ONE = ((1, 1), (1, 1))


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ({"type": "max_pool", "kernel_size": 2}, windows(X, (2, 2), 2).max((4, 5))),
        (
            {"type": "max_pool", "kernel_size": 3, "padding": 1},
            windows(X, (3, 3), 2, ONE).max((4, 5)),
        ),
        ({"type": "max_pool", "kernel_size": 1}, X),
        ({"type": "max_pool", "kernel_size": [None, 9]}, X.max((1, 2), keepdims=True)),
        ({"type": "average_pool", "kernel_size": "global"}, X.mean((1, 2), keepdims=True)),
        (
            {"type": "average_pool", "kernel_size": 3, "padding": 1},
            windows(X, (3, 3), 2, ONE).mean((4, 5)),
        ),
        (
            {"type": "average_pool", "kernel_size": 3, "stride": 1, "padding": "same"},
            np.nanmean(windows(X, (3, 3), 1, ONE, np.nan), (4, 5)),
        ),
        ({"type": "activation", "mode": "relu6"}, X.clip(0, 6)),
        ({"type": "activation", "mode": "elu"}, np.where(X > 0, X, np.expm1(X))),
        ({"type": "activation", "mode": "sigmoid"}, 1 / (1 + np.exp(-X))),
        ({"type": "identity", "activation_fn": "tanh"}, np.tanh(X)),
        ({"type": "identity", "activation_fn": None, "activation_params": {"alpha": 1}}, X),
        ({"type": "softmax"}, np.exp(X) / np.exp(X).sum(-1, keepdims=True)),
        ({"type": "flatten"}, X.reshape(4, -1)),
        ({"type": "dropout"}, X),
        ({"type": "activation", "mode": "softplus"}, np.log1p(np.exp(X))),
        ({"type": "activation", "mode": "softsign"}, X / (1 + abs(X))),
        (
            {"type": "activation", "mode": "selu"},
            1.050701 * np.where(X > 0, X, 1.673263 * np.expm1(X)),
        ),
        ({"type": "local_response_normalization"}, X / np.sqrt(1 + (X**2).sum(3, keepdims=True))),
        ({"type": "reduce_mean", "axis": [1, -1]}, X.mean((1, 3))),
        ({"type": "reduce_mean", "axis": 2, "keepdims": True}, X.mean(2, keepdims=True)),
        ({"type": "pad", "padding": [[0, 2], 1]}, np.pad(X, [(0, 0), (0, 2), (1, 1), (0, 0)])),
        ({"type": "crop", "cropping": [[1, 0], 2]}, X[:, 1:, 2:-2]),
        (
            {"type": "space_to_depth", "block_size": 2, "padding": [[1, 0], 0]},
            np.moveaxis(windows(X, (2, 2), 2, [(1, 0), (0, 0)]), 3, 5).reshape(4, 3, 3, 12),
        ),
        ({"type": "zipf"}, X * [6 / 11, 3 / 11, 2 / 11]),
    ],
)
def test_layers_without_weights(layer, expected):
    assert_allclose(run_layer(layer, X)[0], expected, atol=1e-5)


def test_squeeze_keeps_a_batch_of_one():
    assert run_layer({"type": "squeeze"}, X[:1, :1, :1])[0].shape == (1, 3)
    assert run_layer({"type": "squeeze", "axis": 1}, X[:, :1, :1])[0].shape == (4, 1, 3)


def test_joins():
    assert_allclose(run_layer({"type": "add"}, X, X, -3 * X)[0], -X, atol=1e-6)
    assert_allclose(run_layer({"type": "mul"}, X, X[:, :1, :1])[0], X * X[:, :1, :1])
    assert_allclose(run_layer({"type": "concat", "axis": -2}, X, -X)[0], np.dstack([X, -X]))


def test_dropout_follows_from_the_position():
    ones = np.ones((50, 200), np.float32)
    first, again, later = (
        run_layer({"type": "dropout", "keep_prob": 0.8}, ones, training=True, position=position)[0]
        for position in (0, 0, 50)
    )
    assert set(np.unique(first)) == {0, 1.25}
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert (first == again).all()
    assert (first != later).mean() == pytest.approx(2 * 0.8 * 0.2, abs=0.03)
