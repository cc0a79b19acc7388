"""The built-in terms and metrics."""

import numpy as np
import pytest

from runner.lazy import tf
from runner.tasks.metrics import MeanAbsoluteError
from runner.tasks.terms import SquaredError


def test_each_takes_the_mean_over_an_examples_numbers():
    found, truth = np.random.default_rng(0).normal(size=(2, 4, 3, 2)).astype(np.float32)
    errors, names = (found - truth).reshape(4, 6), {"output": "a", "target": "b"}
    losses = SquaredError(**names).losses({"a": tf.constant(found)}, {"b": tf.constant(truth)})
    np.testing.assert_allclose(losses, (errors**2).mean(1), rtol=1e-6)
    metric = MeanAbsoluteError(**names)
    score = metric.score(metric.judge({"a": found}, {"b": truth}))
    assert score == pytest.approx(abs(errors).mean())
