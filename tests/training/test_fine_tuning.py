"""Weight decay, layer-wise rates, CutMix, balance, and the schedule that falls on a plateau."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_sample_weight

from runner import Config, Train
from runner.data.fields import Image
from runner.data.pipeline import Batch
from runner.data.pipeline.order import Shuffled
from runner.data.reader import Part
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.training.balance import Balance
from runner.training.mixup import mix, with_shares
from runner.training.optimization.layer_decay import rate_factors
from runner.training.optimization.schedules import Clock, Plateau
from runner.training.settings import TrainSettings
from tests.tools import assert_same_arrays, latest, once, trained

pytestmark = pytest.mark.grappler(False)
ONE_STEP = "system.max_steps=1"
LABELS = np.repeat([0, 1, 3], [90, 9, 1])


def moved(*words):
    """Returns how far one step moves each weight, and the weights that it starts from."""
    first, last = once(trained, "system.max_steps=0"), once(trained, ONE_STEP, *words)
    return {name: last[name] - first[name] for name in first if name.count("/") == 2}, first


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_weight_decay_shrinks_weights_by_the_rate_and_spares_biases(tiny, optimizer):
    words = f"train.optimizer={optimizer}", "model.layers.conv.biases_initializer=ones"
    plain, decayed = (trained(ONE_STEP, *words, f"train.weight_decay={x}") for x in (0, 2))
    first, name = moved()[1], "tiny/conv/weights"
    np.testing.assert_allclose(plain[name] - decayed[name], 0.05 * 2 * first[name], atol=1e-6)
    np.testing.assert_array_equal(plain["tiny/conv/biases"], decayed["tiny/conv/biases"])


def test_a_files_own_variable_named_weight_decay_stays_one(tiny):
    penalty = "model.layers.conv.weights_regularizer={type: l2, scale: $(train.weight_decay)}"
    experiment = Experiment.of(Config("tiny.yaml", "train.weight_decay=0.1", penalty))
    assert experiment.section(TrainSettings).chosen_decay == 0
    assert experiment.network.nodes[0].layer.weights_regularizer.scale == 0.1


def test_a_setting_that_only_names_the_run_folder_takes_effect(tiny):
    folder = "system.search_path.checkpoint=runs/$(train.balance)"
    experiment = Experiment(Config("tiny.yaml", "train.balance=weights", folder))
    assert experiment.section(TrainSettings).balance == "weights"


def test_weight_decay_in_an_optimizer_without_it_points_to_the_setting(cli, tiny):
    word = "train.optimizer={type: adam, weight_decay: 0.1}"
    assert "Set train.weight_decay" in cli("tiny.yaml", word, "check", status=2).err


def test_every_head_learns_at_the_full_rate(tiny):
    words = [
        "model.outputs=[output, size]",
        "model.layers.amount={type: fully_connected, num_outputs: 1}",
        "model.graph=[{from: input, with: [conv, pool, flat, drop, logits], to: output},"
        " {from: flat, with: amount, to: size}]",
    ]
    factors = rate_factors(Experiment(Config("tiny.yaml", *words)).network, 0.5)
    assert factors == {"tiny/conv": 0.5, "tiny/logits": 1, "tiny/amount": 1}


def test_layer_decay_slows_the_earlier_layers(tiny):
    (plain, _), (decayed, _) = moved(), moved("train.layer_decay=0.25")
    factors = {name: 0.25 if "conv" in name else 1 for name in plain}
    assert_same_arrays(decayed, {name: factors[name] * plain[name] for name in plain}, 1e-7)


@pytest.mark.parametrize(
    ("model", "depths"),
    [
        # The exponents are those of timm's param_groups_layer_decay for the same networks.
        ("vit_base", {"patches": 13, "positions": 13, "block0/norm1": 12, "norm": 1, "logits": 0}),
        ("resnet18", {"conv1": 9, "stage1/block1/conv2": 7, "stage4/block0/project": 2}),
    ],
)
def test_the_groups_of_layer_decay_are_timms(model, depths):
    network = Experiment(Config(f"{model}.yaml", "imagenet.yaml")).network
    factors = rate_factors(network, 0.5)
    assert {name: -np.log2(factors[f"{model}/{name}"]) for name in depths} == depths


def blended(mixup, cutmix, count=8000):
    """Blends black and white images in turn. Returns the images, and their labels for white."""
    labels = tf.range(count, dtype=tf.int64) % 2
    images = tf.cast(labels, tf.float32)[:, None, None, None] + tf.zeros([1, 20, 30, 1])
    batch = Batch(
        {"input": images, "labels": labels}, tf.ones(count), tf.range(count, dtype="int64")
    )
    part = Part.of(with_shares(batch, mixup, 0, cutmix), slice(0, count + 1))
    sides = mix(part, {"input": Image()})
    whiteness = sum(side.weights.numpy() * side.fields["labels"].numpy() for side in sides)
    return sides[0].fields["input"].numpy()[..., 0], whiteness


def test_cutmix_pastes_one_box_and_labels_follow_its_area():
    images, whiteness = blended(0, 1)
    np.testing.assert_allclose(images.mean((1, 2)), whiteness, atol=1e-6)
    black = images[::2] > 0
    np.testing.assert_array_equal(black, black.any(2)[:, :, None] & black.any(1)[:, None, :])
    # timm's cutmix_bbox_and_lam covers 0.306 of such images, on average over 200,000 draws.
    assert whiteness[::2].mean() == pytest.approx(0.306, abs=0.01)


def test_with_both_half_of_the_examples_get_each():
    images, whiteness = blended(1, 1)
    np.testing.assert_allclose(images.mean((1, 2)), whiteness, atol=1e-5)
    assert (images[:, 0, 0] % 1 > 0).mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("word", ["train.cutmix=1", "train.balance=weights"])
def test_what_has_no_meaning_for_boxes_is_refused(cli, word):
    assert "boxes" in cli("tiny_yolo.yaml voc.yaml", word, "info", status=2).err


def test_class_weights_are_scikit_learns():
    balance, expected = Balance.of("x", LABELS[:, None]), compute_sample_weight("balanced", LABELS)
    np.testing.assert_allclose(balance.by_example, expected)
    np.testing.assert_allclose(balance.weights({"x": tf.constant(LABELS)}), expected, rtol=1e-6)


def test_several_labels_count_by_the_rarest():
    sets = np.array([[0, -1], [0, -1], [0, -1], [0, 1], [-1, -1], [-1, -1]])
    balance, expected = Balance.of("x", sets), np.array([1, 1, 1, 4, 2, 2]) * 6 / 11
    np.testing.assert_allclose(balance.by_example, expected)
    np.testing.assert_allclose(balance.weights({"x": tf.constant(sets)}), expected, rtol=1e-6)


def test_sampling_takes_the_classes_equally_and_reaches_every_example():
    order = Shuffled(100, 0, Balance.of("x", LABELS[:, None]).by_example)
    indices = order.indices(np.arange(5000))
    np.testing.assert_allclose(np.bincount(LABELS[indices])[[0, 1, 3]] / 5000, 1 / 3, atol=0.01)
    assert set(indices) == set(range(100))


@pytest.mark.parametrize("method", ["weights", "sampling"])
def test_balance_keeps_a_network_that_sees_nothing_from_favouring_the_large_class(tiny, method):
    np.savez("blobs.npz", images=np.zeros((100, 6, 6, 1), np.uint8), labels=LABELS.clip(0, 2))
    words = "system={batch_size_per_gpu: 100, max_epochs: 8}", f"train.balance={method}"
    assert np.abs(trained(*words)["tiny/logits/biases"]).max() < 0.05  # Without it, 0.7.


def test_the_plateaus_are_pytorchs():
    # ReduceLROnPlateau(mode="max", factor=0.5, patience=1, threshold=0, min_lr=0.2) on these:
    scores = [1, 1, 1, 1, 2, 1, 1, 1, 1, 1]
    expected = [1, 1, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.2, 0.2]
    schedule = Plateau(learning_rate=1, factor=0.5, patience=1, min_learning_rate=0.2)
    stale = [index - np.argmax(scores[: index + 1]) for index in range(len(scores))]
    counts = np.cumsum([schedule.is_plateau(each) for each in stale])
    assert [schedule.rate(Clock(0, 1, 9, plateaus=count)) for count in counts] == expected


def test_a_run_with_every_recipe_resumes_exactly_and_two_towers_equal_one(tiny):
    recipes = "{cutmix: 1, mixup: 1, layer_decay: 0.5, weight_decay: 0.1, balance: sampling}"
    schedule = "train.learning_rate={type: plateau, learning_rate: 0.01, patience: 0, factor: 0.5}"
    stalls = "train.early_stopping={patience: 9, min_delta: 5}"
    words = [f"train={recipes}", "train.optimizer=adam", schedule, stalls, "system.max_epochs=4"]
    for stop in (["system.max_steps=7"], []):
        with Train(Config("tiny.yaml", *words, *stop)) as session:
            session.train()
    assert_same_arrays(dict(latest(tiny).arrays()), whole := trained(*words))
    rows = map(json.loads, Path(tiny, "metrics.jsonl").read_text().splitlines())
    assert [*dict.fromkeys(row["rate"] for row in rows)] == [0.01, 0.005, 0.0025]
    assert_same_arrays(trained(*words, "system={num_gpus: 2, batch_size_per_gpu: 4}"), whole, 1e-4)
