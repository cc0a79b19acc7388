import re
import time

import pytest

from runner.data.pipeline.order import Shuffled
from runner.lazy import tf
from runner.net.layers.simple import Dropout

pytestmark = pytest.mark.grappler(False)


@pytest.fixture(autouse=True)
def _with_short_stretches(monkeypatch):
    monkeypatch.setattr("runner.training.hooks.input_wait._SECONDS", 0.3)
    monkeypatch.setattr("runner.training.hooks.input_wait.usable_cores", lambda: 4)


def slowly(value):
    time.sleep(0.08)
    return value


@pytest.mark.parametrize("words", ["", "system.num_gpus=2"])
def test_slow_input_is_named_once(cli, tiny, monkeypatch, words):
    indices = Shuffled.indices
    monkeypatch.setattr(Shuffled, "indices", lambda *given: slowly(indices(*given)))
    line = "tiny.yaml system.max_epochs=0 system.max_steps=10 system.preprocess.num_threads=1"
    error = cli(f"{line} {words} train").err
    (share,) = re.findall(r"waited for input for (\d+)% of", error)
    assert 50 <= int(share) <= 100
    assert "Raise system.preprocess.num_threads from 1 to the 4 cores" in error
    assert "cache" not in error  # Arrays are not decoded.


def test_a_slow_step_is_not_blamed_on_the_input(cli, tiny, monkeypatch):
    def slow(layer, context, x):
        return tf.ensure_shape(tf.numpy_function(slowly, [x], x.dtype), x.shape)

    monkeypatch.setattr(Dropout, "apply", slow)
    assert (
        "waited"
        not in cli("tiny.yaml system.num_gpus=2 train.accumulate=2 system.max_epochs=6 train").err
    )
