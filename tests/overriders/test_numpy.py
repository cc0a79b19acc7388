"""The overriders, and the corners of them, for which mayo gives no right answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from runner import UserError
from runner.lazy import tf
from runner.overriders import OVERRIDERS
from tests.overriders.bench import Bench

X = np.random.default_rng(0).normal(size=(3, 3, 4, 5)).astype(np.float32)
FIXED = {"type": "fixed_point", "width": 4, "point": 2}
ARGUMENTS = {
    "magnitude_pruner": {"density": 0.5},
    "network_slimmer": {"density": 0.5},
    "random_channel_gater": {"ratio": 0.5},
    "floating_point": {"width": 10, "mantissa_width": 1, "exponent_bias": 506},
    "shift": {"width": 8, "bias": 250},
    "incremental": {"interval": 0.5, "count_zero": False, "quantizer": FIXED},
    "recentralizer": {"quantizer": FIXED, "mean_quantizer": {"type": "dynamic_fixed_point"}},
    "mixed": {"quantizers": {"a": FIXED}},
}


def updated(kind, x=X, **settings):
    return Bench(x, {"type": kind, **settings}).update().run()


def fixed(x, width, point):
    step = 2.0 ** (point - width)
    return step * np.round(x / step).clip(-(2 ** (width - 1)), 2 ** (width - 1) - 1)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("name", OVERRIDERS)
def test_no_overrider_makes_nan_of_zeros_or_extremes(name):
    for x in (0 * X, 1e-38 * X, 1e30 * X, abs(X)):
        gamma = np.ones(5) if name == "network_slimmer" else None
        bench = Bench(x, {"type": name, **ARGUMENTS.get(name, {})}, gamma=gamma)
        for found in (bench.run(), bench.update().run()):
            assert np.isfinite([found["output"], found["gradient"]]).all()


def test_pruners():
    mask = abs(X) > abs(X).mean() + 0.5 * abs(X).std()
    assert_array_equal(updated("mean_std_pruner", alpha=0.5)["gradient"], mask)
    surgery = updated("surgery_pruner", alpha=0.5)
    assert (surgery["gradient"] == 1).all() and not surgery["output"].all()
    norms = abs(X).sum((0, 1, 2))
    assert_array_equal(
        updated("filter_pruner", density=0.5)["output"], X * (norms >= np.median(norms))
    )


@pytest.mark.parametrize("is_global", [False, True])
@pytest.mark.parametrize(("progress", "kept"), [(0, 180), (0.5, 54), (1, 36)])
def test_the_density_of_the_magnitude_overrider_ramps(is_global, progress, kept):
    pruner = {"type": "magnitude_pruner", "density": 0.2, "global_threshold": is_global}
    output = Bench(X, pruner).update(progress).run()["output"]
    assert_array_equal(output, X * (abs(X) >= np.sort(abs(X), None)[-kept]))


def test_floats_saturate():
    minifloat = {"type": "floating_point", "width": 4, "mantissa_width": 2, "exponent_bias": 2}
    output = Bench([5, 3.9, 0.1875, 0.125, -1.3], minifloat).run()["output"]
    assert_array_equal(output, [3.5, 3.5, 0.25, 0, -1.25])
    half = {"type": "floating_point", "width": 15, "mantissa_width": 10, "exponent_bias": 14}
    assert_array_equal(Bench(X, half).run()["output"], X.astype(np.float16))


@pytest.mark.parametrize(("largest", "point"), [(200, 9), (100, 8), (50, 7)])
def test_courbariaux_moves_one_bit(largest, point):
    state = updated("courbariaux", [1, largest], width=10)["state"]
    assert state["CourbariauxQuantizer.point"] == point


def test_trainable_width_and_logarithms():
    found = updated("trainable_fixed_point", width=5)
    assert_array_equal(found["output"], fixed(X, 5, 3))
    assert found["state_gradients"]["DGTrainableQuantizer.width"] != 0
    found = updated("logarithmic", [0, -8, 0.3, 3], width=5)
    assert_allclose(found["output"], [0, -8, 2**-1.75, 2**1.5], rtol=1e-6)


@pytest.mark.parametrize(("how", "mean"), [("ulp", 0.05), ("naive", 0.125)])
def test_stochastic_rounding(how, mean):
    bench = Bench(np.full(20_000, 0.05), FIXED | {"stochastic": how})
    bench.draws = np.random.default_rng(0)
    assert bench.run()["output"].mean() == pytest.approx(mean, abs=0.005)


def test_random_gates_keep_whole_channels():
    bench = Bench(np.ones((100, 2, 2, 50)), {"type": "random_channel_gater", "ratio": 0.3})
    bench.draws = np.random.default_rng(0)
    output = bench.run()["output"]
    assert output.mean() == pytest.approx(0.3, abs=0.03)
    assert (output == output[:, :1, :1]).all()


def test_mixed_deals_one_quantizer_an_update():
    mixed = {
        "type": "mixed",
        "interval": 0.4,
        "quantizers": {"a": FIXED, "b": FIXED | {"width": 2}},
    }
    found = Bench(X, mixed).update().update().run()
    labels = found["state"]["MixedQuantizer.channel_mask"]
    assert set(np.flatnonzero(labels == 1)) == set(
        abs(X - fixed(X, 4, 2)).mean((0, 1, 2)).argsort()[:2]
    )
    assert sorted(labels) == [0, 1, 1, 2, 2]
    assert_array_equal(found["output"], np.choose(labels, [X, fixed(X, 4, 2), fixed(X, 2, 2)]))


def test_low_rank_on_a_matrix():
    matrix = X[0, 0]
    assert_array_equal(Bench(matrix, {"type": "low_rank"}).run()["output"], matrix)
    left, singular, right = np.linalg.svd(matrix)
    expected = left[:, :3] * singular[:3] @ right[:3]
    assert_allclose(updated("low_rank", matrix, ranks=1)["output"], expected, atol=1e-5)


def test_kmeans_keeps_zeros_and_learns_its_centres():
    found = updated("kmeans", [0, 1, 1.2, 5, 5.5, 6, 0], width=1)
    assert_allclose(found["output"], [0, 1.1, 1.1, 5.5, 5.5, 5.5, 0], rtol=1e-6)
    assert_array_equal(found["state_gradients"]["KMeansQuantizer.centroids"], [2, 3])


def test_int8_agrees_with_tensorflows_own():
    most = abs(X).max((0, 1, 2))
    expected = tf.quantization.fake_quant_with_min_max_vars_per_channel(
        X, -most, most, narrow_range=True
    )
    assert_allclose(updated("int8")["output"], expected, atol=1e-6)
    output = Bench(X, {"type": "int8"}, kind="activation").update().run()["output"]
    assert_allclose(
        output, tf.quantization.fake_quant_with_min_max_vars(X, X.min(), X.max()), atol=1e-6
    )


@pytest.mark.parametrize(
    ("overrider", "cause"),
    [
        (FIXED | {"width": 0}, "greater than or equal to 1"),
        (FIXED | {"stochastic": "often"}, "'ulp' or 'naive'"),
        ({"type": "magnitude_pruner", "density": 1.5}, "less than or equal to 1"),
        ({"type": "floating_point", "width": 4, "mantissa_width": 5}, "cannot pass 'width'"),
        ({"type": "ternary", "stochastic": "ulp"}, "cannot be 'stochastic'"),
        ({"type": "network_slimmer", "density": 0.5}, "normalizer has 'scale: true'"),
        ({"type": "low_rank", "ranks": 99}, "more singular values"),
        ({"width": 4}, "needs a 'type'"),
    ],
)
def test_impossible_overriders_are_refused(overrider, cause):
    with pytest.raises(UserError, match=cause):
        Bench(X, overrider)


def test_slimmers_keep_ties_and_a_local_one_stays_out_of_the_pool():
    bench = Bench(X, {"type": "network_slimmer", "density": 0.4}, gamma=np.ones(5))
    assert_array_equal(bench.update().run()["output"], X)
    local = Bench(
        X, {"type": "network_slimmer", "density": 0.4, "global_threshold": False}, gamma=range(5)
    )
    assert local.update().run()["state"]["NetworkSlimmer.mask"].tolist() == [0, 0, 0, 1, 1]
    assert local.chain.members[0].scores(X, None) is None
