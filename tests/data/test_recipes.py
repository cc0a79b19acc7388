"""Training, evaluation and `test` must see alike, whatever the input's shape."""

import numpy as np
import pytest

from runner import Config, UserError
from runner.config.changes import changes
from runner.data.preprocess.draws import Draws
from runner.experiment.experiment import Experiment
from runner.lazy import tf

PREFIX = "dataset.task.preprocess."
CROP = "[{type: resize_short, size: 256}, center_crop]"


def recipe(split, *words, files=("folder.yaml",)):
    return Experiment(Config(*files, *(PREFIX + each for each in words))).task.recipe(split)


def windows(steps, height, width, count=1):
    """Returns the height and width in pixels of what `steps` keep of `count` such images."""
    positions = tf.range(count, dtype=tf.int64)
    _, stage = steps.apply(tf.zeros([count, height, width, 3]), Draws(0, positions), positions)
    return abs(stage.window[:, 2:] - stage.window[:, :2]).numpy() * (height, width)


@pytest.mark.parametrize("words", [[], [f"validate={CROP}"], ["validate=[]"]])
def test_without_steps_of_its_own_test_follows_validate(words):
    test, validate = (windows(recipe(each, *words), 30, 90) for each in ("test", "validate"))
    assert test.tolist() == validate.tolist()
    assert test[0, 1] <= 30.01


def test_with_steps_of_its_own_test_stretches_as_in_mayo():
    assert windows(recipe("test", "test=null"), 30, 90).tolist() == [[30, 90]]


@pytest.mark.parametrize(("width", "image"), [(48, (48, 144)), (48, (90, 60)), (16, (20, 200))])
def test_training_keeps_the_proportions_of_the_input(width, image):
    steps = recipe("train", "shape.height=16", f"shape.width={width}")
    heights, widths = windows(steps, *image, count=20).T
    assert np.all(abs(np.log(widths / heights / (width / 16))) < np.log(1.42))


@pytest.mark.parametrize(("side", "size"), [(224, 235), (160, 168), (256, 269)])
def test_timms_resize_follows_the_input(side, size, caplog):
    shape = f"shape={{height: {side}, width: {side}}}"
    steps = recipe("test", shape, files=("timm_resnet18.yaml", "folder.yaml")).steps
    assert steps[0].size == size  # timm has floor(side / 0.95).
    assert not caplog.text


def test_a_run_of_the_first_release_keeps_timms_resize():
    now = Experiment(
        Config("timm_resnet18.yaml", "folder.yaml", f"{PREFIX}shape={{height: 200, width: 200}}")
    )
    then = now.under(1)
    assert [each.task.recipe("test").steps[0].size for each in (then, now)] == [235, 210]
    changed = changes(then.config.to_yaml(), now.config.to_yaml())
    assert set(changed) == {"dataset.task.moment.mean", "dataset.task.moment.std"}


def test_padding_makes_room_for_a_crop():
    steps = "train=[{type: resize_short, size: 220}, {type: random_crop, padding: 2}]"
    assert windows(recipe("train", steps), 220, 220).round().tolist() == [[224, 224]]


def test_a_resize_that_does_not_follow_the_input_is_named(caplog):
    with pytest.raises(UserError, match=r"leaves 256 pixels, .* needs 280\. .* about 320"):
        recipe("validate", f"validate={CROP}", "shape={height: 280, width: 280}")
    recipe("validate", f"validate={CROP}", "shape={height: 112, width: 112}")
    assert "takes only 112. Set its 'size' to about 128." in caplog.text
