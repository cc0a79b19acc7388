import json

import numpy as np
import pytest

from runner import Config, Train
from runner.data.fields import Image, Values
from runner.data.pipeline import Batch
from runner.data.reader import Part
from runner.lazy import tf
from runner.training.mixup import mix, with_shares
from tests.tools import assert_same_arrays, latest


def before_and_after(*words):
    with Train(Config("tiny.yaml", "system.checkpoint.save=false", *words)) as session:
        before = dict(session.state().arrays())
        session.train()
        return before, dict(session.state().arrays())


@pytest.mark.parametrize("freeze", ["conv", "tiny/c*", "['*', '!logits']", "['!logits']"])
@pytest.mark.grappler(False)
def test_frozen_layers_keep_their_weights_and_statistics(tiny, freeze):
    before, after = before_and_after(
        f"train.freeze={freeze}", "model.layers.conv.normalizer_fn=batch_norm"
    )
    changed = {name.split("/")[1] for name in before if (before[name] != after[name]).any()}
    assert changed == {"logits"}
    assert "tiny/conv/BatchNorm/moving_mean" in after


@pytest.mark.parametrize(
    ("freeze", "message"), [("covn", "Did you mean 'conv'"), ("'*'", "nothing to train")]
)
def test_mistakes_in_freezing(cli, tiny, freeze, message):
    assert message in cli(f"tiny.yaml train.freeze={freeze} train", status=2).err


def test_mixup_blends_images_and_labels_alike():
    count = 4000
    labels = tf.range(count, dtype=tf.int64)
    images = tf.reshape(tf.cast(labels % 2, tf.float32), [count, 1, 1, 1])
    fields = {"input": images, "age": 3 * images[:, 0, 0], "labels": labels % 2}
    inputs = {"input": Image(), "age": Values()}
    batch = with_shares(Batch(fields, tf.ones(count), labels), alpha=0.4, seed=0)
    own, other = mix(Part.of(batch, slice(0, count + 1)), inputs)
    blend = sum(side.weights.numpy() * side.fields["labels"].numpy() for side in (own, other))
    np.testing.assert_allclose(own.fields["input"][:, 0, 0, 0], blend, atol=1e-6)
    np.testing.assert_allclose(other.fields["age"][:, 0], 3 * blend, atol=1e-6)
    shares = np.random.default_rng(0).beta(0.4, 0.4, 100_000)
    assert np.mean(other.weights) == pytest.approx(np.minimum(shares, 1 - shares).mean(), abs=0.01)


def test_xla_compiles_the_blend_and_the_draws_are_those_of_the_first_release():
    images = tf.reshape(tf.range(4.0), [4, 1, 1, 1])
    batch = Batch({"input": images}, tf.ones(4), tf.range(8, 12, dtype=tf.int64))
    part = Part.of(with_shares(batch, alpha=0.4, seed=3), slice(0, 5))
    own, _ = tf.function(lambda x: mix(x, {"input": Image()}), jit_compile=True)(part)
    np.testing.assert_allclose(
        own.fields["input"][:, 0, 0, 0], [0.40300426, 1.0147506, 2.4906831, 2.999151], rtol=1e-6
    )


def test_mixup_does_not_depend_on_the_towers(tiny):
    words = ["train.mixup=1", "system.max_steps=3"]
    one = before_and_after(*words)[1]
    assert_same_arrays(
        before_and_after(*words, "system={num_gpus: 2, batch_size_per_gpu: 4}")[1], one, 1e-5
    )
    assert not np.allclose(
        before_and_after(words[1])[1]["tiny/conv/weights"], one["tiny/conv/weights"]
    )


@pytest.mark.grappler(False)
def test_the_loss_of_a_step_is_smoothed_and_regularized(cli, tiny):
    logits = "{weights_initializer: zeros, biases_initializer: ones}"
    penalty = "model.layers.logits.biases_regularizer={type: l2, scale: 0.1}"
    line = "tiny.yaml system.batch_size_per_gpu=40 system.max_steps=1 train.label_smoothing=0.3"
    cli(line, f"model.layers.logits={logits}", penalty, "train")
    loss = json.loads((tiny / "metrics.jsonl").read_text())["loss"]
    assert loss == pytest.approx(np.log(3) + 0.1 * 3 / 2)
    # Every class is predicted alike, and after one step the momentum is the gradient.
    targets = 0.7 * np.bincount(np.arange(40) % 3) / 40 + 0.1
    gradient = latest(tiny).read("tiny/logits/biases/Momentum")
    np.testing.assert_allclose(gradient, 1 / 3 - targets + 0.1, atol=1e-6)
