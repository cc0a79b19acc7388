import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from runner import Config
from runner.config.config import reader_of
from runner.data.fields import Boxes
from runner.data.preprocess import STEPS, ImageShape, Moment, Preprocess, Stage
from runner.data.preprocess.draws import Draws
from runner.errors import UserError
from runner.lazy import tf, v1
from tests.tools import DATA

REFERENCE = dict(np.load(DATA / "preprocess.npz"))
MOMENT, CASES = (json.loads(str(REFERENCE["cases"]))[key] for key in ("moment", "cases"))
ARGUMENTS = {
    "resize_short": {"size": 6},
    "permute_channels": {"order": [2, 1, 0]},
    "cutout": {"size": 4},
    "color_jitter": {"brightness": 0.4, "contrast": 0.4, "saturation": 0.4, "hue": 0.1},
    "rand_augment": {"num_ops": 4},
    "random_erasing": {"p": 0.8, "value": "random"},
    "random_rotation": {"degrees": 40, "fill": 128},
}

either_way = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def run(steps, images, *, dynamic=False, fit=False, shape=(8, 8, 3), start=0, boxes=None):
    """Runs steps on the examples from position `start`. With `dynamic`, they go one at a time."""
    config = Config()
    config["steps"] = {
        "train": steps,
        "shape": dict(zip(ImageShape.declared(), shape, strict=True)),
    }
    preprocess = Preprocess.read(reader_of(config).root.child("steps"))
    recipe = preprocess.recipe("train", Preprocess(), Moment(**MOMENT))
    with tf.Graph().as_default(), v1.Session() as session:
        sides = (None, None) if dynamic else images.shape[1:3]
        given = v1.placeholder(tf.float32, [None, *sides, images.shape[3]])
        positions = v1.placeholder(tf.int64, [None])
        if boxes is not None:
            boxes = tf.gather(np.pad(np.float32(boxes), [(0, 0), (0, 0), (0, 2)]), positions)
            boxes = {"boxes": (Boxes(), boxes)}
        output, shared = given, (Draws(0, positions), positions, boxes)
        if fit:
            output, _ = recipe.apply(given, *shared)
        else:
            for step in preprocess.train:
                step = step.for_input(recipe.target)
                output = step.apply(output, Stage(recipe.target, recipe.moment, *shared))
        assert output.shape[3 if dynamic else 1 :].is_fully_defined()
        batches = np.split(np.arange(len(images)), len(images) if dynamic else 1)
        feeds = ({given: images[batch], positions: start + batch} for batch in batches)
        return np.concatenate([session.run(output, feed) for feed in feeds])


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def grids(count, height, width):
    """Returns images whose first two channels hold each pixel's row and column, from 1."""
    rows, columns = np.mgrid[1 : height + 1, 1 : width + 1]
    return np.tile(np.float32(np.dstack([rows, columns, rows])), (count, 1, 1, 1))


def assert_uniform(values, expected):
    found, counts = np.unique(values, return_counts=True)
    assert found.tolist() == list(expected)
    assert np.abs(counts - counts.mean()).max() < 4 * counts.mean() ** 0.5


@either_way
@pytest.mark.parametrize("name", CASES)
def test_steps_give_what_mayos_do(name, dynamic):
    case, images = CASES[name], REFERENCE["input"][None] / 255
    found = run(case["actions"], images, dynamic=dynamic, fit=case["fit"], shape=case["shape"])
    assert_allclose(found[0], REFERENCE[name], atol=1e-5)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", STEPS)
def test_no_step_depends_on_the_batch(name, channels):
    step, images = {"type": name, **ARGUMENTS.get(name, {})}, noise(6, 11, 16, channels)
    alone = run(step, images[2:], dynamic=True, start=2)
    assert_allclose(alone, run(step, images)[2:], atol=1e-5)


@either_way
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    ("old", "new"), [((37, 50), (16, 21)), ((50, 31), (14, 9)), ((7, 9), (20, 25))]
)
def test_resize_short_agrees_with_pillow(old, new, method, dynamic):
    pixels = np.uint8(noise(*old, 3).round() * 255)  # The hardest case: all edges.
    expected = Image.fromarray(pixels).resize(new[::-1], Image.Resampling[method.upper()])
    step = {"type": "resize_short", "size": min(new), "method": method}
    assert_allclose(run(step, pixels[None] / 255, dynamic=dynamic)[0] * 255, expected, atol=1.2)


@either_way
@pytest.mark.parametrize("method", ["bilinear", "bicubic"])
def test_an_antialiased_resize_stretches_as_pillow_does(method, dynamic):
    pixels = np.uint8(noise(7, 50, 3).round() * 255)
    expected = Image.fromarray(pixels).resize((8, 12), Image.Resampling[method.upper()])
    step = {"type": "resize", "antialias": True, "method": method, "height": 12}
    assert_allclose(run(step, pixels[None] / 255, dynamic=dynamic)[0] * 255, expected, atol=1.2)
    early = STEPS["resize"](**step).for_input(ImageShape(height=8, width=8, channels=3))
    assert early.anticipates
    assert_array_equal(early.anticipate(pixels), expected)


@either_way
@pytest.mark.parametrize(("sides", "corner"), [((9, 11), (0, 2)), ((13, 8), (2, 0))])
def test_center_crop_rounds_halves_to_even(sides, corner, dynamic):
    images, (top, left) = noise(1, *sides, 3), corner
    found = run("center_crop", images, dynamic=dynamic)
    assert_array_equal(found, images[:, top : top + 8, left : left + 8])


def test_random_crop_takes_every_window_equally_often():
    images = grids(1200, 8, 9)
    found = run({"type": "random_crop", "padding": 1}, images)
    tops, lefts = (found[:, 1, 1, :2].astype(int) - 1).T
    assert_uniform(4 * tops + lefts, range(12))
    padded = np.pad(images[0], [(1, 1), (1, 1), (0, 0)])
    windows = [padded[y : y + 8, x : x + 8] for y, x in zip(tops, lefts, strict=True)]
    assert_array_equal(found, windows)


def test_cutout_hides_a_square_around_any_pixel():
    images = grids(2000, 4, 5)
    found = run({"type": "cutout", "size": 3, "value": -1}, images)
    is_hidden = found == -1
    assert_array_equal(found[~is_hidden], images[~is_hidden])
    squares = [
        (abs(images[0, ..., :2] - at) <= 1).all(2) for at in images[0, ..., :2].reshape(-1, 2)
    ]
    matches = (is_hidden.all(3)[:, None] == squares).all((2, 3))
    assert matches.any(1).all()
    assert_uniform(matches.argmax(1), range(20))


def test_distort_color_is_tensorflows_adjustments_in_turn():
    images, draws = noise(8, 5, 5, 3), Draws(0, tf.range(8))
    ranges = (-32 / 255, 32 / 255), (0.5, 1.5), (-0.2, 0.2), (0.5, 1.5)
    expected = images
    for name, bounds in zip(("brightness", "saturation", "hue", "contrast"), ranges, strict=True):
        expected = list(map(getattr(tf.image, f"adjust_{name}"), expected, draws.uniform(*bounds)))
    assert_allclose(run("distort_color", images), np.clip(expected, 0, 1), atol=1e-5)


def test_distort_color_spreads_brightness_and_contrast_evenly():
    images = np.tile(np.float32([0.4, 0.6]).reshape(1, 1, 2, 1), (2000, 1, 1, 1))
    dark, light = run("distort_color", images)[:, 0, :, 0].T
    assert_uniform(((dark + light) / 2 - 0.5) * 255 // 8, range(-4, 4))
    assert_uniform((light - dark) // 0.02, range(5, 15))


def distorted_windows(boxes=None, **arguments):
    """Returns the top, left, height and width of 200 windows in images of 40 x 40."""
    step = {"type": "distort_bbox", **arguments}
    found = run(step, grids(200, 40, 40), shape=(2, 2, 3), fit=True, boxes=boxes)[..., :2]
    return *(found[:, 0, 0] - 1).T, *(2 * (found[:, 1, 1] - found[:, 0, 0])).T


def test_distort_bbox_keeps_to_its_ranges():
    top, left, height, width = distorted_windows(area=[0.2, 0.5], aspect_ratio=[1, 2])
    area, ratio = height * width / 1600, width / height
    assert_allclose([area.min(), area.max()], [0.2, 0.5], atol=0.02)
    assert_allclose([ratio.min(), ratio.max()], [1, 2], atol=0.06)
    assert min(top.std(), left.std()) > 3


def test_distort_bbox_covers_some_of_each_images_own_box():
    boxes = np.zeros((200, 2, 4))
    boxes[:100, 1] = -0.01, 0, 0.4, 0.4  # Annotations do stray past the edge.
    windows = np.array(distorted_windows(boxes, area=[0.1, 0.3]))
    overlaps = (np.minimum(windows[:2] + windows[2:], 16) - windows[:2]).clip(0).prod(0) / 16**2
    assert overlaps[:100].min() >= 0.1 > overlaps[100:].min()
    assert_array_equal(windows[:, 100:], np.array(distorted_windows(area=[0.1, 0.3]))[:, 100:])


def test_distort_bbox_takes_the_whole_image_when_no_window_fits():
    images = noise(1, 1, 60, 3)
    found = run("distort_bbox", images, dynamic=True, boxes=np.zeros((1, 0, 4)))
    assert_array_equal(found, run("resize", images))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("random_crop", "too small for a crop of 8 x 8"),
        ("center_crop", "too small for a crop of 8 x 8"),
        ({"type": "resize_short", "size": 5000}, "would pass the limit"),
    ],
)
def test_an_image_of_an_impossible_size_is_refused(step, message):
    with pytest.raises(UserError, match=message):
        run(step, noise(1, 7, 30, 3))
    with pytest.raises(tf.errors.InvalidArgumentError, match=rf"refused.*{message}.*\[5\]"):
        run(step, noise(1, 7, 30, 3), dynamic=True, start=5)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"type": "central_crop", "fraction": 0}, "'fraction' cannot be 0"),
        ({"type": "resize_short"}, "needs 'size'"),
        ({"type": "resize", "method": "bicubic"}, "needs 'antialias: true'"),
        ({"type": "resize_short", "size": 4, "method": "area"}, "'bilinear' or 'bicubic'"),
        ({"type": "permute_channels", "order": [1, 2, 3]}, "names channel 3"),
        ({"type": "permute_channels", "order": []}, "at least 1"),
        ({"type": "subtract_channel_means", "means": [0, 1]}, "2 values are given"),
        ({"type": "distort_bbox", "area": [1, 0.5]}, "starts with its least"),
        ({"type": "distort_bbox", "area": [0.5, 2]}, "'area' cannot be 2"),
    ],
)
def test_bad_arguments_are_explained(step, message):
    with pytest.raises(UserError, match=message):
        run(step, noise(1, 8, 8, 3))
