"""Boxes and masks must follow the pixels through every step. Each image is black but for a box."""

from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from runner import Config
from runner.config.config import reader_of
from runner.data import boxes, masks
from runner.data.fields import Boxes, Mask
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
    "letterbox": {},
    "random_zoom": {"ratio": [0.7, 1.4]},
}
WARPING = "random_rotation", "rand_augment", "trivial_augment"  # See test_augmentation.py.


def prepared(steps, images, values, field=None):
    config = Config()
    config["steps"] = {"train": steps, "shape": {"height": 64, "width": 64, "channels": 1}}
    preprocess = Preprocess.read(reader_of(config).root.child("steps"))
    positions = tf.range(len(images), dtype=tf.int64)
    recipe = preprocess.recipe("train", Preprocess(), Moment(), may_crop=False)
    fields = {"boxes": (Boxes(), values)} if field is None else {"own": (field, values)}
    found, stage = recipe.apply(tf.constant(images), Draws(0, positions), positions, fields)
    followed = stage.field(*fields).numpy()
    return found.numpy()[..., 0], followed if field else followed[:, 0]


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


@pytest.mark.parametrize(
    "names",
    [
        *([name] for name in (*MOVING, "random_rotation")),
        ["random_flip", "random_crop", "random_rotation", "crop_or_pad", "random_rotation"],
    ],
    ids=" ".join,
)
def test_masks_follow_the_pixels_and_gain_no_label(names):
    """The box is white and has the label 9. The rest is 0.8 and has 3. Padding is darker."""
    images, _ = painted(12)
    stored = tf.constant([masks.encode(3 + 6 * each[..., 0].astype(int)) for each in images])
    steps = [{"type": name, **MOVING.get(name, {"degrees": 40})} for name in names]
    images, found = prepared(steps, 0.8 + 0.2 * images, stored, Mask())
    assert {3, 9} <= set(np.unique(found)) <= {masks.IGNORED, 3, 9}
    shown = np.select([images > 0.9, images > 0.62], [9, 3], masks.IGNORED)
    for label in np.union1d(found, shown):  # They may differ only along an edge.
        inner = ndimage.binary_erosion(shown == label, np.ones((1, 5, 5)), border_value=0)
        assert (found[inner] == label).all()
    assert (found == shown).mean() > 0.95


def test_a_stored_mask_gives_back_its_pixels():
    random = np.random.default_rng(0)
    for _ in range(30):
        labels = random.integers(-1, random.integers(1, 400), random.integers(1, 9, 2))
        stored = masks.encode(labels)
        assert (masks.decode(stored) == labels).all()
        assert masks.areas(stored) == Counter(labels.ravel().tolist())
        (doubled,) = masks.relabelled([stored], lambda rows: 2 * rows)
        assert (masks.decode(doubled) == 2 * labels).all()


@pytest.mark.parametrize("size", [(30, 100), (200, 51), (1, 900), (64, 64)])
def test_a_letterbox_is_pillows_image_in_the_middle_of_grey(size):
    pixels = np.random.default_rng(0).integers(256, size=size, dtype=np.uint8)
    (found,), _ = prepared("letterbox", pixels[None, ..., None], np.zeros((1, 1, 6), "f4"))
    height, width = (max(1, round(side * 64 / max(size))) for side in size)
    expected = Image.new("L", (64, 64), 114)
    small = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    expected.paste(small, ((64 - width) // 2, (64 - height) // 2))
    np.testing.assert_allclose(255 * found, expected, atol=1.01)


def test_a_box_that_is_mostly_cut_off_is_difficult_and_one_that_is_gone_is_padding():
    rows = np.float32([[[0.4, left, 0.6, left + 0.2, 1, 0]] for left in (0.2, 0.1, 0)])
    step = {"type": "central_crop", "fraction": 0.5}
    _, found = prepared(step, np.zeros((3, 60, 80, 1), np.float32), rows)
    expected = [[0.3, 0, 0.7, 0.3, 1, boxes.PLAIN], [0.3, 0, 0.7, 0.1, 1, boxes.DIFFICULT], [0] * 6]
    np.testing.assert_allclose(found, expected, atol=1e-6)
