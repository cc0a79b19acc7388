"""Winograd's convolution gives the plain one's outputs and gradients, and is chosen by rule."""

import numpy as np
import pytest

from runner.lazy import tf
from runner.net import passes
from runner.net.passes import winograd
from tests.net.test_passes import CONV, NORM, chain, results
from tests.tools import assert_same_arrays


@pytest.mark.parametrize(
    ("points", "tile"), [(name, tile) for name, tiles in winograd._TILES.items() for tile in tiles]
)
@pytest.mark.parametrize(("kernel", "tolerance"), [(3, 1e-4), (5, 2e-4)])
@pytest.mark.parametrize(("sides", "pads"), [((8, 12), 1), ((7, 5), 1), ((1, 2), 1), ((9, 5), 0)])
def test_it_is_a_convolution(points, kernel, tolerance, tile, sides, pads, monkeypatch):
    """The points of bfloat16 are tried in float32 too, where rounding cannot hide a mistake."""
    monkeypatch.setitem(winograd._POINTS, "float32", winograd._POINTS[points])
    random, margin = np.random.default_rng(0), pads * kernel // 2
    shapes = (3, *sides, 5), (kernel, kernel, 5, 4)
    x, filters = (tf.constant(random.normal(size=each), "float32") for each in shapes)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, filters])
        found = winograd.convolve(x, filters, margin, tile)
        wanted = tf.nn.conv2d(x, filters, 1, "SAME" if margin else "VALID")
        losses = [tf.reduce_sum(tf.sin(each)) for each in (found, wanted)]
    np.testing.assert_allclose(found, wanted, atol=tolerance)
    for own, plain in zip(*(tape.gradient(each, [x, filters]) for each in losses), strict=True):
        np.testing.assert_allclose(own, plain, atol=10 * tolerance)


@pytest.mark.parametrize(
    "more",
    [NORM, {"padding": "valid"}, {"padding": 2}, {"num_groups": 2}, {"kernel_size": 5}],
    ids=str,
)
def test_a_network_learns_the_same(more, monkeypatch):
    monkeypatch.setattr(winograd, "best_tile", lambda *sizes: 3)
    network = chain(CONV | more)
    found, ops = results(passes.for_training(network, (), "CPU"))
    assert "Conv2D" not in ops
    assert_same_arrays(found, results(network)[0], 1e-4)


@pytest.mark.parametrize("more", [{"stride": 2}, {"rate": 2}, {"kernel_size": [3, 5]}], ids=str)
def test_other_windows_stay_plain(more):
    network = chain(CONV | more)
    assert winograd.use_winograd(network).node("net/a") == network.node("net/a")


def test_only_wide_layers_get_tiles_and_few_pixels_get_small_ones():
    assert winograd.best_tile("float32", 3, 128, 32, 32, 16, 16) is None
    assert winograd.best_tile("float32", 3, 128, 32, 32, 3, 512) is None
    assert winograd.best_tile("float32", 3, 4, 40, 40, 128, 128) == 4
    assert winograd.best_tile("float32", 3, 1, 4, 4, 512, 512) is None
    assert winograd.best_tile("float32", 3, 4, 10, 10, 512, 512) == 2
    assert winograd.best_tile("float32", 5, 128, 8, 8, 20, 50) == 4
    assert winograd.best_tile("float32", 5, 128, 24, 24, 1, 20) is None
    assert winograd.best_tile("float16", 3, 32, 8, 8, 256, 256) is None


@pytest.mark.parametrize("tile", winograd._TILES["bfloat16"])
@pytest.mark.parametrize(("kernel", "most"), [(3, 2.5), (5, 5)])
def test_in_bfloat16_it_rounds_at_most_a_few_times_as_much_as_the_plain_one(tile, kernel, most):
    random, shapes = np.random.default_rng(0), [(2, 8, 8, 64), (kernel, kernel, 64, 64)]
    exact = [np.float32(random.normal(size=each)) for each in shapes]
    rounded = [tf.cast(each, tf.bfloat16) for each in exact]
    results = winograd.convolve(*rounded, kernel // 2, tile), tf.nn.conv2d(*rounded, 1, "SAME")
    own, plain = (np.std(np.float32(y) - tf.nn.conv2d(*exact, 1, "SAME")) for y in results)
    assert own < most * plain
