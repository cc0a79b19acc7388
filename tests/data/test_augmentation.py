"""PyTorch's steps, against Pillow and against what make_torchvision.py stored of torchvision."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageEnhance

from runner import Config, UserError
from runner.config.config import reader_of
from runner.data import boxes
from runner.data.fields import Boxes
from runner.data.preprocess import STEPS, ImageShape, Moment, Preprocess, Stage
from runner.data.preprocess.augment.policies import Policy
from runner.data.preprocess.draws import Draws
from runner.lazy import tf
from tests.tools import DATA

TORCHVISION = dict(np.load(DATA / "torchvision.npz"))
PIXELS = TORCHVISION["rand_augment/input"]
IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
NORMALIZE = {"type": "Normalize", **IMAGENET}


def recipe(steps, shape=(8, 8, 3), *, split="train", may_crop=True, **others):
    config = Config()
    sides = dict(zip(ImageShape.declared(), shape, strict=True))
    config["steps"] = {"train": steps, "validate": steps, "shape": sides, **others}
    preprocess = Preprocess.read(reader_of(config).root.child("steps"))
    return preprocess.recipe(split, Preprocess(), Moment(**IMAGENET), may_crop=may_crop)


def run(steps, pixels, count=1, *, shape=None, fields=None, **others):
    """Returns what `steps` make of `count` copies of an image, and their stage."""
    positions, images = tf.range(count, dtype=tf.int64), np.tile(pixels, (count, 1, 1, 1))
    found, stage = recipe(steps, shape or pixels.shape, **others).apply(
        tf.constant(images), Draws(0, positions), positions, fields
    )
    return found.numpy(), stage


def stage_of(count, fields=None):
    positions, shape = tf.range(count, dtype=tf.int64), ImageShape(height=8, width=8, channels=3)
    return Stage(shape, Moment(), Draws(0, positions), positions, fields)


def operated(name, pixels, operations, magnitudes, signs, fields=None):
    """Returns a copy of an image, in 0..255, for each row of `operations`, and their stage."""
    stage, shape = stage_of(len(operations), fields), np.shape(operations)
    images = tf.constant(np.tile(pixels / np.float32(255), (len(operations), 1, 1, 1)))
    choices = (tf.constant(np.resize(x, shape), tf.int32) for x in (operations, magnitudes))
    signs = tf.constant(np.resize(signs, shape), tf.float32)
    return STEPS[name]().operate(images, stage, *choices, signs).numpy() * 255, stage


@pytest.mark.parametrize("name", ["rand_augment", "trivial_augment"])
def test_each_operation_is_torchvisions(name):
    operations = np.arange(14).repeat(2)[:, None]
    found, _ = operated(name, TORCHVISION[f"{name}/input"], operations, (9, 17), (1, -1))
    assert_allclose(found, TORCHVISION[name], atol=1.6)  # Pillow rounds down, up to twice.


def test_each_image_gets_its_own_operations_in_their_order():
    shift, dim = map(Policy.OPERATIONS.index, ("translate_x", "solarize"))
    found, _ = operated("rand_augment", PIXELS, [(shift, dim), (dim, shift), (0, 0)], 30, 1)
    assert_allclose(found[2], PIXELS, atol=1e-3)
    assert_allclose(found[:2, :, 14:], [255 - PIXELS[:, :-14]] * 2, atol=1e-3)
    assert (found[0, :, :14] == 255).all()
    assert (found[1, :, :14] == 0).all()


@pytest.mark.parametrize(
    ("name", "magnitudes"), [("rand_augment", [9]), ("trivial_augment", range(31))]
)
def test_a_policy_chooses_evenly(name, magnitudes, monkeypatch):
    monkeypatch.setattr(Policy, "operate", lambda step, images, stage, *choices: choices)
    choices = STEPS[name]().apply(tf.zeros([20_000, 1, 1, 1]), stage_of(20_000))
    for chosen, expected in zip(choices, (range(14), magnitudes, (-1, 1)), strict=True):
        values, counts = np.unique(chosen, return_counts=True)
        assert values.tolist() == list(expected)
        assert abs(counts - counts.mean()).max() < 4 * counts.mean() ** 0.5


def test_color_jitter_takes_pillows_changes_in_every_order():
    changes = [
        lambda image: ImageEnhance.Brightness(image).enhance(1.7),
        lambda image: ImageEnhance.Contrast(image).enhance(0.5),
    ]
    orders = [b(a(Image.fromarray(PIXELS))) for a, b in itertools.permutations(changes)]
    step = {"type": "ColorJitter", "brightness": [1.7, 1.7], "contrast": [0.5, 0.5]}
    errors = abs(run(step, PIXELS, 100)[0][:, None] * 255 - np.array(orders)).max((2, 3, 4))
    assert (errors.min(1) < 3).all()
    assert 35 < errors.argmin(1).sum() < 65


def test_one_number_is_a_range_on_both_sides():
    found, _ = run({"type": "color_jitter", "brightness": 0.4}, np.float32([[[0.5]]]), 4000)
    assert_allclose(np.quantile(found / 0.5, [0, 0.25, 1]), [0.6, 0.8, 1.4], atol=0.02)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("hue", {"type": "ColorJitter", "hue": [-0.2, -0.2]}),
        (
            "rotation",
            {"type": "RandomRotation", "degrees": [25, 25], "center": [9, 4]}
            | {"interpolation": "bilinear"},
        ),
    ],
)
def test_fixed_amounts_give_torchvisions_pixels(name, step):
    assert_allclose(run(step, PIXELS)[0][0], TORCHVISION[name], atol=1e-3)


def test_rotation_fills_the_corners_as_pillow_does():
    step = {"type": "random_rotation", "degrees": [-40, -40], "fill": [255, 128, 0]}
    expected = Image.fromarray(PIXELS).rotate(-40, fillcolor=(255, 128, 0))
    assert_allclose(run(step, PIXELS)[0][0] * 255, expected, atol=1e-3)


@pytest.mark.parametrize(("name", "axis"), [("RandomVerticalFlip", 0), ("RandomHorizontalFlip", 1)])
def test_a_flip_mirrors_its_share(name, axis):
    found = (run({"type": name, "p": 0.2}, PIXELS, 400)[0] * 255).round()
    is_flipped = (found == np.flip(PIXELS, axis)).all((1, 2, 3))
    assert (found[~is_flipped] == PIXELS).all()
    assert 55 < is_flipped.sum() < 105


def assert_spread_like(windows, expected):
    assert_allclose([windows.mean(0), windows.std(0)], expected, rtol=0.05, atol=0.15)


@pytest.mark.parametrize("size", [(30, 40), (10, 100)])
def test_windows_are_spread_as_torchvisions(size):
    windows = STEPS["random_resized_crop"]().windows(tf.constant(size), 4000, stage_of(4000))
    assert_spread_like(windows.numpy(), TORCHVISION[f"crop/{size[1]}"])

    erased = run({"type": "RandomErasing", "p": 1}, np.ones((*size, 1), np.float32), 4000)[0] == 0
    rows, columns = erased.any((2, 3)), erased.any((1, 3))
    windows = np.c_[rows.argmax(1), columns.argmax(1), rows.sum(1), columns.sum(1)]
    assert_array_equal(erased.sum((1, 2, 3)), windows[:, 2:].prod(1))
    windows[~rows.any(1), 2:] = size  # That is how torchvision says that it found none.
    assert_spread_like(windows, TORCHVISION[f"erasing/{size[1]}"])


def test_random_resized_crop_stretches_its_window_as_pillow_does():
    step = {"type": "RandomResizedCrop", "size": [6, 9], "interpolation": "bicubic"}
    found, stage = run(step, PIXELS, 3, shape=(6, 9, 3))
    for image, window in zip(found, stage.window.numpy() * (PIXELS.shape[:2] * 2), strict=True):
        top, left, bottom, right = window.round().astype(int)
        part = Image.fromarray(PIXELS[top:bottom, left:right])
        assert_allclose(image * 255, part.resize((9, 6), Image.Resampling.BICUBIC), atol=1.2)


def test_erasing_writes_its_value_where_it_stands_in_the_list():
    white, mean, std = np.ones((20, 20, 3), np.float32), *map(np.array, IMAGENET.values())

    def written(steps, count):
        found = run(steps, white, count, final_gpu="normalize_channels")[0]
        is_erased = ~np.isclose(found, (1 - mean) / std).all(3)
        assert 0.3 < is_erased.any((1, 2)).mean() < 0.7
        return found[is_erased]

    assert_allclose(written("RandomErasing", 50) + mean / std, 0, atol=1e-6)
    assert not written(["normalize", "RandomErasing"], 50).any()
    noise = written([NORMALIZE, {"type": "RandomErasing", "value": "random"}], 50)
    assert_allclose([noise.mean(), noise.std()], [0, 1], atol=0.05)


def test_a_crop_may_pad_with_a_mirror_image():
    step = {"type": "RandomCrop", "size": [27, 35], "padding": 2, "padding_mode": "reflect"}
    expected = np.pad(PIXELS, [(2, 2), (2, 2), (0, 0)], "reflect")
    assert_allclose(run(step, PIXELS, shape=expected.shape)[0][0] * 255, expected, atol=1e-3)


@pytest.mark.parametrize("final", [None, "normalize_channels"])
def test_a_usual_list_gives_torchvisions_result_and_normalises_once(final, caplog):
    sizes = {"type": "Resize", "size": 10}, {"type": "CenterCrop", "size": 8}
    found, _ = run([*sizes, "ToTensor", NORMALIZE], PIXELS, shape=(8, 8, 3), final_gpu=final)
    assert_allclose(found[0], TORCHVISION["usual"], atol=0.025)
    assert not caplog.text


def test_a_size_of_two_numbers_is_pillows_stretch():
    step = recipe({"type": "Resize", "size": [8, 8], "interpolation": "bicubic"}).steps[0]
    expected = Image.fromarray(PIXELS).resize((8, 8), Image.Resampling.BICUBIC)
    assert_array_equal(step.anticipate(PIXELS), expected)


@pytest.mark.parametrize(
    ("names", "own"),
    [
        ("RandomHorizontalFlip random_horizontal_flip", "random_flip"),
        ("TrivialAugmentWide trivial_augment_wide", "trivial_augment"),
        ("Normalize normalize", "normalize_channels"),
        ("RandAugment", "rand_augment"),
    ],
)
def test_pytorchs_names_are_accepted(names, own):
    assert {type(STEPS.default(name)) for name in names.split()} == {STEPS[own]}


def test_a_plugins_name_wins_over_pytorchs(monkeypatch):
    monkeypatch.setitem(STEPS, "normalize", STEPS["to_tensor"])
    assert type(STEPS.default("Normalize")) is STEPS["to_tensor"]


@pytest.mark.parametrize(
    ("steps", "others", "message"),
    [
        ({**NORMALIZE, "std": 0.5}, {"final_gpu": "normalize_channels"}, "normalised twice"),
        (NORMALIZE, {"final_cpu": {"type": "linear_map", "scale": 2}}, "normalised twice"),
        ("standardize_image", {"final_gpu": NORMALIZE}, "normalised twice"),
        ([NORMALIZE, "ColorJitter"], {}, "needs values in 0..1, and comes after Normalize"),
        ([NORMALIZE, {"type": "Resize", "size": 8}], {}, "needs values in 0..1"),
        ([{"type": "linear_map", "scale": 2}, "RandAugment"], {}, "needs values in 0..1"),
        ("RandAugment", {"split": "test", "may_crop": False}, "turns or shears"),
        ("v2.RandomCrop(32, padding=4)", {}, "a call in Python. Write {type: RandomCrop}"),
        ("AutoAugment", {}, "Did you mean 'rand_augment'"),
        ({"type": "Normalize", "mean": 0.5}, {}, "both 'mean' and 'std'"),
        ({"type": "RandAugment", "magnitude": 31}, {}, "allow 0 to 30"),
        ({"type": "RandAugment", "fill": 0.5}, {}, "on the scale 0..255"),
        ({"type": "RandomRotation", "degrees": [9, 0]}, {}, "starts with its least"),
        ({"type": "RandomRotation", "degrees": 9, "fill": [1, 2]}, {}, "2 values are given"),
        ({"type": "ColorJitter", "hue": 0.6}, {}, "'hue' cannot be 0.6"),
        ({"type": "CenterCrop", "size": 8, "height": 8}, {}, "either 'size', or"),
        ({"type": "Resize", "size": 8, "antialias": False}, {}, "always antialiases"),
    ],
)
def test_mistakes_are_refused(steps, others, message):
    with pytest.raises(UserError, match=message):
        run(steps, PIXELS, **others)


@pytest.mark.parametrize(
    ("steps", "others", "message"),
    [
        (NORMALIZE, {"validate": None}, "normalised in training, and not in evaluation"),
        ([NORMALIZE, "distort_color"], {}, "needs values in 0..1"),
        ([{"type": "RandomErasing", "value": "random"}, NORMALIZE], {}, "outside 0..1"),
        ({"type": "RandomResizedCrop", "size": 224}, {}, "does not give the 8 x 8 pixels"),
    ],
)
def test_doubtful_lists_get_a_warning(steps, others, message, caplog):
    recipe(steps, **others)
    assert message in caplog.text


def white_box(count):
    """Returns a black image of 90 x 120 with a white box, and the fields of `count` of them."""
    pixels = np.zeros((90, 120, 1), np.uint8)
    pixels[30:45, 42:72] = 255
    rows = np.float32([[30 / 90, 42 / 120, 45 / 90, 72 / 120, 7, 0], [0] * 6])
    return pixels, {"boxes": (Boxes(), np.tile(rows, (count, 1, 1)))}


def assert_boxes_enclose_the_white(images, stage):
    rows = stage.field("boxes").numpy()
    assert_array_equal(rows[:, 0, 4:], [(7, boxes.PLAIN)] * len(rows))
    assert not rows[:, 1].any()
    for image, row in zip(images, rows[:, 0], strict=True):
        white = np.argwhere(image[..., 0] > image.max() / 2)
        expected = [*white.min(0), *white.max(0) + 1]
        assert_allclose(row[:4] * (image.shape[:2] * 2), expected, atol=1.5)


def test_boxes_follow_a_rotation_between_other_steps():
    steps = [
        {"type": "random_crop", "size": [80, 100]},
        "random_flip",
        {"type": "random_rotation", "degrees": 180},
        "random_vertical_flip",
        {"type": "center_crop", "size": [76, 90]},
    ]
    pixels, fields = white_box(30)
    assert_boxes_enclose_the_white(*run(steps, pixels, 30, shape=(76, 90, 1), fields=fields))


def test_boxes_follow_a_policys_operations():
    operations = [(first, 3) for first in range(7) for _ in "+-"]
    pixels, fields = white_box(len(operations))
    signs = (1, 1, -1, -1)
    assert_boxes_enclose_the_white(*operated("rand_augment", pixels, operations, 9, signs, fields))


def test_a_box_that_was_cut_off_stays_so_after_a_rotation():
    rows = np.float32([[[0.4, left, 0.6, left + 0.2, 1, 0] for left in (0.1, 0)]])
    steps = [
        {"type": "central_crop", "fraction": 0.5},
        {"type": "random_rotation", "degrees": [20, 20]},
    ]
    _, stage = run(steps, np.zeros((40, 40, 1), np.uint8), fields={"boxes": (Boxes(), rows)})
    faint, gone = stage.field("boxes").numpy()[0]
    assert faint[boxes.KIND] == boxes.DIFFICULT
    assert not gone.any()


def test_several_draws_are_those_of_one_call_after_another():
    together, singly = (Draws(3, tf.range(5)) for _ in range(2))
    assert_array_equal(together.several(3), np.transpose([singly.uniform() for _ in range(3)]))
    assert_array_equal(together.uniform(), singly.uniform())
