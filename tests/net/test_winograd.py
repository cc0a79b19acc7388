"""Winograd's convolution gives the plain one's outputs and gradients, and is chosen by rule."""

import numpy as np
import pytest

from runner.lazy import tf
from runner.net import passes
from runner.net.passes import winograd
from tests.net.test_passes import CONV, NORM, chain, results
from tests.tools import assert_same_arrays


@pytest.mark.parametrize("tile", [2, 3, 4])
@pytest.mark.parametrize(("sides", "margin"), [((8, 12), 1), ((7, 5), 1), ((1, 2), 1), ((9, 3), 0)])
def test_it_is_a_convolution(tile, sides, margin):
    random = np.random.default_rng(0)
    x, filters = (
        tf.constant(random.normal(size=s), "float32") for s in [(3, *sides, 5), (3, 3, 5, 4)]
    )
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, filters])
        found = winograd.convolve(x, filters, margin, tile)
        wanted = tf.nn.conv2d(x, filters, 1, "SAME" if margin else "VALID")
        losses = [tf.reduce_sum(tf.sin(each)) for each in (found, wanted)]
    np.testing.assert_allclose(found, wanted, atol=1e-4)
    for own, plain in zip(*(tape.gradient(each, [x, filters]) for each in losses), strict=True):
        np.testing.assert_allclose(own, plain, atol=1e-3)


@pytest.mark.parametrize(
    "more", [NORM, {"padding": "valid"}, {"padding": 2}, {"num_groups": 2}], ids=str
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
    assert winograd.best_tile("float32", 128, 32, 32, 16, 16) is None
    assert winograd.best_tile("float32", 128, 32, 32, 3, 512) is None
    assert winograd.best_tile("float32", 4, 40, 40, 128, 128) == 4
    assert winograd.best_tile("float32", 1, 4, 4, 512, 512) is None
    assert winograd.best_tile("float32", 4, 10, 10, 512, 512) == 2


def test_bfloat16_gets_the_tile_that_rounds_about_as_the_plain_convolution():
    tile, random = winograd.best_tile("bfloat16", 32, 8, 8, 256, 256), np.random.default_rng(0)
    exact = [np.float32(random.normal(size=each)) for each in [(2, 8, 8, 64), (3, 3, 64, 64)]]
    rounded = [tf.cast(each, tf.bfloat16) for each in exact]
    results = winograd.convolve(*rounded, 1, tile), tf.nn.conv2d(*rounded, 1, "SAME")
    own, plain = (np.std(np.float32(y) - tf.nn.conv2d(*exact, 1, "SAME")) for y in results)
    assert own < 3 * plain
    assert winograd.best_tile("float16", 32, 8, 8, 256, 256) is None
