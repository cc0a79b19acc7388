"""Boxes must follow the pixels through every step. Each image here is black but for its box."""

import numpy as np
import pytest

from runner import Config
from runner.config.config import reader_of
from runner.data import boxes
from runner.data.fields import Boxes
from runner.data.preprocess import STEPS, Moment, Preprocess
from runner.data.preprocess.draws import Draws
from runner.lazy import tf

MOVING = {
    "central_crop": {"fraction": 0.6},
    "center_crop": {"height": 30, "width": 50},
    "crop_or_pad": {"height": 90, "width": 50},
    "random_crop": {"height": 50, "width": 60, "padding": 12},
    "random_flip": {},
    "distort_bbox": {"area": [0.3, 1]},
    "resize": {"height": 90, "width": 60, "fill": True},
    "resize_short": {"size": 90},
    "random_vertical_flip": {},
    "random_resized_crop": {"scale": [0.3, 1]},
}
WARPING = "random_rotation", "rand_augment", "trivial_augment"  # See test_augmentation.py.


def prepared(steps, images, rows):
    config = Config()
    config["steps"] = {"train": steps, "shape": {"height": 64, "width": 64, "channels": 1}}
    preprocess = Preprocess.read(reader_of(config).root.child("steps"))
    positions = tf.range(len(images), dtype=tf.int64)
    recipe = preprocess.recipe("train", Preprocess(), Moment(), may_crop=False)
    found, stage = recipe.apply(
        tf.constant(images), Draws(0, positions), positions, {"boxes": (Boxes(), rows)}
    )
    return found.numpy()[..., 0], stage.field("boxes").numpy()[:, 0]


def painted(count):
    random, images = np.random.default_rng(0), np.zeros((count, 60, 80, 1), np.float32)
    starts = random.integers((44, 60), size=(count, 2))
    for image, (top, left) in zip(images, starts, strict=True):
        image[top : top + 16, left : left + 20] = 1
    corners = np.c_[starts, starts + np.array([16, 20])] / (60, 80, 60, 80)
    return images, np.float32(np.c_[corners, np.full(count, 7), np.zeros(count)][:, None])


def test_every_step_that_moves_pixels_is_tested():
    kinds = {name for name, cls in STEPS.items() if not cls.__module__.endswith("colour")}
    assert kinds == {*MOVING, *WARPING, "cutout", "random_erasing", "color_jitter"}


@pytest.mark.parametrize(
    "names",
    [
        [],
        *([name] for name in MOVING),
        ["random_flip", "central_crop", "random_crop", "random_flip", "distort_bbox"],
    ],
    ids=" ".join,
)
def test_boxes_follow_the_pixels(names):
    images, found = prepared([{"type": name, **MOVING[name]} for name in names], *painted(30))
    assert boxes.is_real(found).sum() > 15
    for image, row in zip(images, found, strict=True):
        top, left, bottom, right = row[:4] * 64
        centres = np.arange(64) + 0.5
        near = [
            (centres > low - 2.5) & (centres < high + 2.5)
            for low, high in ((top, bottom), (left, right))
        ]
        assert not (image > 0.5)[~np.outer(*near)].any()
        assert (
            image[int(top + 3) : max(0, int(bottom - 2)), int(left + 3) : max(0, int(right - 2))]
            > 0.5
        ).all()
        assert row[boxes.LABEL] == 7 * boxes.is_real(row)


def test_a_box_that_is_mostly_cut_off_is_difficult_and_one_that_is_gone_is_padding():
    rows = np.float32([[[0.4, left, 0.6, left + 0.2, 1, 0]] for left in (0.2, 0.1, 0)])
    step = {"type": "central_crop", "fraction": 0.5}
    _, found = prepared(step, np.zeros((3, 60, 80, 1), np.float32), rows)
    expected = [[0.3, 0, 0.7, 0.3, 1, boxes.PLAIN], [0.3, 0, 0.7, 0.1, 1, boxes.DIFFICULT], [0] * 6]
    np.testing.assert_allclose(found, expected, atol=1e-6)
