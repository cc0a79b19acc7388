import numpy as np
import pytest
from numpy.testing import assert_allclose

from runner import tflex
from runner.lazy import tf, v1

X = np.random.default_rng(0).normal(size=(10, 3)).astype(np.float32)


@pytest.fixture(autouse=True)
def _graph():
    with tf.Graph().as_default():
        yield


def project(x):
    return x @ v1.get_variable("w", initializer=np.float32([[1], [2], [3]]))


@pytest.mark.parametrize("count", [1, 2, 4, 12])
@pytest.mark.parametrize("rows", [10, None])
def test_towers_share_variables_and_equal_one_batch(count, rows):
    towers = tflex.Towers.find(count)
    x = v1.placeholder(tf.float32, [rows, 3])
    joined = tflex.para_cat(lambda nest: {"y": project(nest["x"])}, {"x": x}, towers=towers)
    mean = tflex.para_mean(lambda a, b: [tf.reduce_mean(project(a + b))], x, x, towers=towers)
    parts = tflex.para_list(project, x, towers=towers)
    assert len(v1.global_variables()) == 1
    assert [part.device for part in parts] == [f"/device:CPU:{i}" for i in range(count)]
    with towers.session() as session:
        session.run(v1.global_variables_initializer())
        joined, mean = session.run([joined, mean], {x: X})
    assert_allclose(joined["y"][:, 0], X @ [1, 2, 3], atol=1e-5)
    assert_allclose(mean, [2 * (X @ [1, 2, 3]).mean()], atol=1e-5)


def test_a_plain_session_runs_any_logical_device():
    with tflex.device("/gpu:3"):
        total = tflex.para_mean(tf.reduce_mean, X, towers=2)
    with v1.Session() as session:
        assert session.run(total) == pytest.approx(X.mean(), abs=1e-6)


def test_logical_names_wrap_around_the_cores():
    towers = tflex.Towers(3, "GPU", (4, 6))
    for name, expected in [("/gpu:1", "GPU:1"), ("/device:TPU:2", "GPU:0"), ("/cpu:0", "CPU:0")]:
        with tflex.device(name, towers):
            assert tf.constant(0).device == f"/device:{expected}"


def test_average_gradients():
    a, b, c = (v1.Variable(0.0) for _ in range(3))
    averaged = tflex.average_gradients(
        [[(1.0, a), (None, b), (None, c)], [(3.0, a), (4.0, b), (None, c)]]
    )
    assert averaged[2] == (None, c)
    with v1.Session() as session:
        assert session.run([gradient for gradient, _ in averaged[:2]]) == [2, 2]
