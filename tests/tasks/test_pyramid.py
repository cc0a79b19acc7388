"""The cells, codes and loss of the detector without anchors."""

import numpy as np
import pytest
from scipy.special import expit, logit

from runner.data import boxes
from runner.lazy import tf
from runner.tasks.detection.assignment import Cells, assign
from runner.tasks.detection.overlap import iou
from runner.tasks.detection.pyramid import Pyramid

SIZE, STRIDES = (100, 160), (8, 16, 32)
CELLS, PYRAMID = Cells.of(SIZE, STRIDES), Pyramid(SIZE, STRIDES)
COUNT = len(CELLS.strides)


def hard_boxes(seed):
    """Returns [2, 40, 4]: boxes from a pixel to the whole image, with copies and nested ones."""
    random = np.random.default_rng(seed)
    sides = np.exp(random.uniform(np.log(0.006), 0, (2, 40, 2)))
    starts = random.random((2, 40, 2)) * (1 - sides)
    corners = np.concatenate([starts, starts + sides], 2)
    corners[:, :3] = (0, 0, 1, 1), (0, 0, 0.01, 1), (0, 0.99, 1, 1)
    corners[:, 3:9] = corners[:, 9:10]
    corners[:, 10:14] = 0.5 + np.arange(1, 5)[:, None] * (-0.01, -0.01, 0.01, 0.01)
    return np.float32(corners)


def assigned(corners):
    centres, sides = (corners[..., :2] + corners[..., 2:]) / 2, corners[..., 2:] - corners[..., :2]
    pixels = (tf.constant(each * SIZE, tf.float32) for each in (centres, sides))
    return (each.numpy() for each in assign(CELLS, *pixels, tf.constant(boxes.is_real(corners))))


def outputs_for(corners, labels):
    """Returns the outputs in which each positive cell is just right, and all others are empty."""
    outputs = np.tile(np.float32([0, 0, 0, 0, -30, -30]), (len(corners) * COUNT, 1))
    cells, is_positive = assigned(corners)
    for image, box, rank in np.argwhere(is_positive):
        cell, (start, end) = cells[image, box, rank], corners[image, box].reshape(2, 2)
        centre, stride = CELLS.centres[cell % COUNT], CELLS.strides[cell % COUNT]
        outputs[cell, :2] = ((start + end) / 2 * SIZE - centre) / stride
        usual = np.minimum(4 * stride / SIZE / 1.25, 0.5)
        outputs[cell, 2:4] = logit((end - start) / 1.25) - logit(usual)
        outputs[cell, 4 + labels[image, box]] = 30
    return outputs.reshape(len(corners), COUNT, 6)


def losses(outputs, corners, labels, kinds=0):
    rows = np.float32(np.dstack([corners, labels, np.broadcast_to(kinds, labels.shape)]))
    classes = np.float32(np.eye(2)[labels] * boxes.is_real(corners)[..., None])
    return PYRAMID.losses(*map(tf.convert_to_tensor, (outputs, rows, classes)))


@pytest.mark.parametrize("seed", range(4))
def test_every_box_gets_a_cell_that_no_other_box_has(seed):
    cells, is_positive = assigned(hard_boxes(seed))
    learners = np.bincount(cells[is_positive], minlength=2 * COUNT)
    assert (is_positive & (learners[cells] == 1)).any(axis=2).all()
    assert (cells // COUNT == np.arange(2)[:, None, None]).all()


def test_the_level_grows_with_the_box():
    sides = np.array([4, 32, 64, 100])[:, None] / SIZE
    cells, is_positive = assigned(np.float32(np.c_[0.5 - sides / 2, 0.5 + sides / 2])[:, None])
    assert CELLS.strides[cells[:, 0, 0] % COUNT, 0].tolist() == [8, 8, 16, 32]
    assert is_positive[0].sum() < is_positive[1].sum() == 9


def test_every_box_can_be_predicted_by_its_cells_at_hardly_any_loss():
    corners = hard_boxes(0)
    labels = np.zeros((2, 40), int)
    outputs = outputs_for(corners, labels)
    found, scores = (each.numpy() for each in PYRAMID.decode(tf.constant(outputs)))
    overlaps = iou(found[:, None], corners[:, :, None]) * (scores[:, None, :, 0] > 0.99)
    assert overlaps.max(axis=2).min() > 0.95
    assert losses(outputs, corners, labels).numpy().max() < 0.03


def test_the_loss_is_that_of_the_papers():
    corners, labels = np.float32([[[0.2, 0.3, 0.7, 0.6]]]), np.array([[1]])
    outputs = np.random.default_rng(0).normal(size=(1, COUNT, 6)).astype(np.float32)
    (found,), (scores,) = (each.numpy() for each in PYRAMID.decode(tf.constant(outputs)))
    np.testing.assert_allclose(scores, expit(outputs[0, :, 4:] + logit(0.01)), rtol=1e-4)
    cells, is_positive = assigned(corners)
    true, wanted, total = corners[0, 0], np.zeros_like(scores), 0
    for cell in cells[is_positive]:
        own, overlap = found[cell], iou(found[cell], true)
        either = (boxes.area(own) + boxes.area(true)) / (1 + overlap)
        around = np.prod(np.maximum(own, true)[2:] - np.minimum(own, true)[:2])
        total += 2 * (1 - overlap + (around - either) / around)
        offsets = (own - true).reshape(2, 2).mean(axis=0) * SIZE / CELLS.strides[cell]
        ratios = (own[2:] - own[:2]) / (true[2:] - true[:2])
        total += 0.5 * np.mean(abs(offsets) + abs(np.log(ratios)))
        wanted[cell, 1] = overlap
    entropy = -wanted * np.log(scores) - (1 - wanted) * np.log(1 - scores)
    total += (entropy * (scores - wanted) ** 2).sum()
    np.testing.assert_allclose(losses(outputs, corners, labels), total / is_positive.sum(), 1e-3)


def test_a_crowd_is_not_learnt_and_is_no_background_for_its_class():
    corners, labels = np.float32([[[0, 0, 1, 1]]]), np.array([[1]])
    sure_of = [np.tile(np.float32([0, 0, 0, 0, *x]), (1, COUNT, 1)) for x in ((-30, 9), (9, -30))]
    own, other = (losses(each, corners, labels, boxes.CROWD)[0] for each in sure_of)
    edge = (CELLS.centres > SIZE).any(axis=1).mean()  # Those cells lie outside the image.
    np.testing.assert_allclose(own, edge * other, 1e-3)


def test_padding_changes_nothing_and_gives_no_nan():
    outputs = tf.Variable(np.random.default_rng(0).normal(size=(2, COUNT, 6)), dtype=tf.float32)
    corners = np.zeros((2, 3, 4), np.float32)
    corners[0, 0] = 0.1, 0.1, 0.5, 0.5
    labels = np.zeros((2, 3), int)
    with tf.GradientTape() as tape:
        padded = losses(outputs, corners, labels)
    assert np.isfinite(tape.gradient(padded, outputs)).all()
    np.testing.assert_allclose(padded, losses(outputs, corners[:, :1], labels[:, :1]), rtol=1e-6)


def test_a_student_is_nearest_to_its_teacher_where_they_agree():
    teacher = tf.constant(outputs_for(hard_boxes(0), np.zeros((2, 40), int)))
    assert PYRAMID.divergence(teacher, teacher).numpy().max() < 1e-6
    for change in ([1, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 35]):
        assert PYRAMID.divergence(teacher + change, teacher).numpy().min() > 0.1
