"""The general parts of cifar_fast.yaml: Muon, groups of rates, whitening, and the mirror image."""

import numpy as np
import pytest

from runner import Config, Evaluate, Train, UserError
from runner.experiment.experiment import Experiment
from runner.experiment.whitening import filters_of
from runner.lazy import tf, v1
from runner.roles import Role
from runner.training.optimization.muon import orthogonalized
from runner.training.optimization.optimizers import Gradient
from tests.tools import assert_same_arrays, trained
from tests.training.test_optimize import trainer

WHITENING = (
    "model.layers.conv={weights_initializer: whitening, trainable: false, kernel_size: 2, "
    "padding: valid, num_outputs: 8}"
)


@pytest.mark.parametrize("shape", [(40, 8), (8, 40)])
def test_orthogonalizing_keeps_the_singular_vectors_and_evens_out_the_values(shape):
    matrix = np.random.default_rng(0).normal(size=shape) * np.geomspace(1, 30, shape[1])
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalized(tf.constant(matrix, tf.float32)).numpy() @ right.T
    np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-3)
    assert 0.65 < np.diag(values).min() < np.diag(values).max() < 1.21


def test_muon_follows_the_papers_for_filters_and_is_adamw_for_biases():
    random = np.random.default_rng(0)
    first, bias = random.normal(size=(2, 2, 3, 5)), random.normal(size=5)
    with tf.Graph().as_default(), v1.Session() as session:
        variables = [v1.Variable(each, dtype=tf.float32) for each in (first, bias, bias)]
        roles = Role.WEIGHTS, Role.BIAS, Role.BIAS
        gradients = [Gradient(tf.sin(x), x, role) for x, role in zip(variables, roles, strict=True)]
        steps = [
            trainer(optimizer=name).chosen_optimizer.apply_with_decay(due, tf.constant(0.1), 0.5)
            for name, due in (("muon", gradients[:2]), ("adamw", gradients[2:]))
        ]
        session.run(v1.global_variables_initializer())
        for _ in range(3):
            session.run(steps)
        filters, ours, adams = session.run(variables)
    wanted, velocity = first.reshape(12, 5), 0
    for _ in range(3):
        velocity = 0.95 * velocity + np.sin(wanted)
        left, values, right = np.linalg.svd(np.sin(wanted) + 0.95 * velocity, full_matrices=False)
        values /= np.linalg.norm(values)
        for _ in range(5):
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        wanted = (1 - 0.1 * 0.5) * wanted - 0.1 * 0.2 * 12**0.5 * (left * values) @ right
    np.testing.assert_allclose(filters.reshape(12, 5), wanted, atol=1e-4)
    np.testing.assert_array_equal(ours, adams)


def test_a_groups_factor_scales_its_steps_and_factors_multiply(tiny):
    words = "system.max_steps=1", "train.optimizer=sgd"
    groups = "[{variables: logits, factor: 0.5}, {variables: '*/biases', factor: 4}]"
    start, plain = trained(*words, "train.learning_rate=0"), trained(*words)
    scaled = trained(*words, f"train.rate_groups={groups}")
    factors = {"conv/weights": 1, "conv/biases": 4, "logits/weights": 0.5, "logits/biases": 2}
    for name, factor in factors.items():
        step, usual = (each[f"tiny/{name}"] - start[f"tiny/{name}"] for each in (scaled, plain))
        assert np.abs(usual).max() > 1e-4
        np.testing.assert_allclose(step, factor * usual, atol=1e-6)


def test_a_group_that_matches_nothing_is_refused(tiny):
    with pytest.raises(UserError, match=r"'conv/bias' matches no variable.*conv/biases"):
        trained("train.rate_groups={variables: conv/bias, factor: 2}")
    with pytest.raises(UserError, match="matches no variable"):
        trained("train.rate_groups={variables: 'tin*', factor: 2}")  # That is the model's name.


def test_whitened_patches_have_unit_variances_and_no_correlation():
    images = np.random.default_rng(0).normal(size=(50, 8, 8, 2)).cumsum(1).cumsum(2)
    outputs = tf.nn.conv2d(np.float32(images), filters_of(images, (2, 3, 2, 24), 1e-9), 1, "VALID")
    rows = outputs.numpy().reshape(-1, 24)
    np.testing.assert_allclose(np.cov(rows[:, ::2], rowvar=False), np.eye(12), atol=1e-3)
    np.testing.assert_allclose(rows[:, 1::2], -rows[:, ::2], atol=1e-5)


def test_the_recipes_parts_resume_exactly_and_agree_on_two_towers(tiny):
    words = (
        WHITENING,
        "train.optimizer=muon",
        "train.rate_groups={variables: '*/biases', factor: 2}",
    )
    whole = trained(*words)
    with np.load("blobs.npz") as data:
        images = np.float32(data["x_train"][..., None] / 255)
    outputs = tf.nn.conv2d(images, whole["tiny/conv/weights"], 1, "VALID")
    np.testing.assert_allclose(np.std(outputs, axis=(0, 1, 2)), 1, atol=0.05)
    for limit in (3, "null"):
        with Train(Config("tiny.yaml", *words, f"system.max_steps={limit}")) as session:
            session.train()
            resumed = dict(session.state().arrays())
    assert_same_arrays(resumed, whole)
    towers = trained(*words, "system.num_gpus=2", "system.batch_size_per_gpu=4")
    assert_same_arrays(towers, whole, 2e-3)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("model.layers.logits.weights_initializer=whitening", "convolution that reads the images"),
        ("model.layers.conv.num_outputs=9", "at most 8 filters"),
    ],
)
def test_whitening_says_where_it_cannot_work(tiny, word, message):
    with pytest.raises(UserError, match=message):
        trained(WHITENING, word)


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("train.rate_groups={variables: logit, factor: 2}", "Did you mean 'logits'"),
        ("model.layers.logits.weights_initializer=whitening", "whitening cannot fill"),
    ],
)
def test_a_mistake_in_a_later_stage_is_found_before_the_first(tiny, cli, word, message):
    assert message in cli("tiny.yaml train reset-num-epochs", word, "train", status=2).err
    assert not list(tiny.glob("*.hdf5"))


def test_the_recipe_shows_the_whole_of_a_larger_image():
    config = Config("folder.yaml", "cifar_fast.yaml")
    assert Experiment(config).task.recipe("train").steps[0].resizes


def test_with_the_mirror_image_mirrored_data_scores_the_same(tiny, cli):
    assert "eval.mirror" in cli("tiny.yaml eval.mirror=true train eval").out

    def losses():
        for mirror in ("false", "true"):
            with Evaluate(Config("tiny.yaml", f"eval.mirror={mirror}")) as session:
                yield session.evaluate().loss

    before, data = list(losses()), dict(np.load("blobs.npz"))
    np.savez("blobs.npz", **data | {"x_val": data["x_val"][:, :, ::-1]})
    plain, mirrored = losses()
    assert mirrored == pytest.approx(before[1], abs=1e-6)
    assert plain != pytest.approx(before[0], abs=1e-4)


def test_boxes_cannot_be_scored_with_the_mirror_image(cli):
    assert "labels of whole" in cli("tiny_yolo.yaml voc.yaml eval.mirror=true info", status=2).err


def test_muon_leaves_the_weights_that_get_no_gradient():
    mask = np.random.default_rng(0).random((6, 4)) < 0.5
    with tf.Graph().as_default(), v1.Session() as session:
        weights = v1.Variable(tf.ones([6, 4]))
        gradient = Gradient(tf.constant(np.float32(mask)), weights, Role.WEIGHTS)
        step = trainer(optimizer="muon").chosen_optimizer.apply([gradient], tf.constant(0.1))
        session.run(v1.global_variables_initializer())
        session.run(step)
        np.testing.assert_array_equal(session.run(weights) != 1, mask)
