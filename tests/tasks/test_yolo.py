import itertools

import numpy as np
import pytest

from runner.data.pipeline import Batch
from runner.lazy import tf
from runner.tasks.detection.detect import Detect
from runner.tasks.detection.overlap import iou, suppress
from runner.tasks.objective import Objective

CELLS, CLASSES, ANCHORS = 3, 4, [[0.8, 1.5], [2, 1]]
SCALES = {"present": 4, "absent": 0.5, "coordinate": 2, "label": 3}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def plain_iou(a, b):
    height, width = (max(0, min(a[n + 2], b[n + 2]) - max(a[n], b[n])) for n in (0, 1))
    areas = sum((each[2] - each[0]) * (each[3] - each[1]) for each in (a, b))
    return height * width / (areas - height * width)


def box_of(slot, row, column, anchor):
    x, y = (column + sigmoid(slot[0])) / CELLS, (row + sigmoid(slot[1])) / CELLS
    width, height = np.exp(slot[2:4]) * ANCHORS[anchor] / CELLS
    return y - height / 2, x - width / 2, y + height / 2, x + width / 2


def plain_loss(output, rows):
    """Returns one image's loss slot by slot, and how many slots an overlap excused."""
    owners, loss, excused = {}, 0, 0
    for top, left, bottom, right, label, _ in rows[rows[:, 5] == 0] * [*[CELLS] * 4, 1, 1]:
        x, y, size = (left + right) / 2, (top + bottom) / 2, [right - left, bottom - top]
        anchor = np.argmax([plain_iou([0, 0, *size], [0, 0, *each]) for each in ANCHORS])
        code = [x % 1, y % 1, *np.log(np.divide(size, ANCHORS[anchor]))]
        owners.setdefault((int(y), int(x), anchor), (code, np.eye(CLASSES)[int(label)]))
    for place in itertools.product(range(CELLS), range(CELLS), range(len(ANCHORS))):
        slot = output.reshape(CELLS, CELLS, len(ANCHORS), -1)[place]
        if place in owners:
            code, classes = owners[place]
            loss += 2 * np.sum((np.r_[sigmoid(slot[:2]), slot[2:4]] - code) ** 2)
            loss += 3 * np.sum((np.exp(slot[5:]) / np.exp(slot[5:]).sum() - classes) ** 2)
            loss += 4 * (1 - sigmoid(slot[4])) ** 2
        elif all(plain_iou(box_of(slot, *place), each) <= 0.25 for each in rows):
            loss += 0.5 * sigmoid(slot[4]) ** 2
        else:
            excused += 1
    return loss, excused


def random_corners(random, *shape):
    return np.sort(random.random((*shape, 2, 2)), axis=-2).reshape(*shape, 4)


def task():
    return Detect(num_cells=CELLS, anchors=ANCHORS, loss_weights=SCALES, train_iou_threshold=0.25)


def test_the_loss_is_the_sum_that_the_paper_describes():
    random = np.random.default_rng(0)
    outputs = random.normal(0, 0.7, (9, CELLS, CELLS, 2 * (5 + CLASSES)))
    details = random.integers(CLASSES, size=(9, 8, 1)), random.random((9, 8, 1)) < 0.2
    rows = np.concatenate([random_corners(random, 9, 8), *details], axis=2)
    rows[:, 1, :4] = rows[:, 0, :4]  # These two compete for one slot.
    losses, excused = np.transpose([plain_loss(outputs[n], rows[n, :n]) for n in range(9)])
    targets = tf.constant(rows * np.tri(9, 8, -1)[..., None], tf.float32)
    weights = np.float32(np.arange(9) != 4)
    batch = Batch({"boxes": targets}, tf.constant(weights), None)
    found = Objective(task()).measure({"output": tf.constant(outputs, tf.float32)}, [batch], 9)[
        "loss"
    ]
    assert excused.sum() > 5
    assert float(found) == pytest.approx(losses @ weights, rel=1e-5)


def test_a_slot_is_read_by_row_then_column_then_anchor():
    output = np.random.default_rng(1).normal(size=(CELLS, CELLS, 2, 5 + CLASSES))
    found = task().predict({"output": np.float32(output.reshape(1, CELLS, CELLS, -1))})["output"]
    slot = output[1, 2, 1]
    scores = sigmoid(slot[4]) * np.exp(slot[5:]) / np.exp(slot[5:]).sum()
    expected = [*np.clip(box_of(slot, 1, 2, 1), 0, 1), *scores]
    np.testing.assert_allclose(found[0, (1 * CELLS + 2) * 2 + 1], expected, atol=1e-6)


def test_wild_outputs_have_a_finite_loss_and_gradient():
    outputs = tf.fill([1, CELLS, CELLS, 2 * (5 + CLASSES)], 200.0)
    batch = Batch({"boxes": tf.constant([[[0, 0, 1, 1, 0, 0], [0.0] * 6]])}, tf.ones([1]), None)
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        loss = Objective(task(), 0.1).measure({"output": outputs}, [batch], 1)["loss"]
    assert np.isfinite([loss, *np.ravel(tape.gradient(loss, outputs))]).all()


def test_boxes_that_lie_apart_on_both_axes_do_not_overlap():
    assert iou(np.array([0, 0, 0.2, 0.2]), np.array([0.38, 0.38, 0.58, 0.58])) == 0


@pytest.mark.parametrize("seed", range(3))
def test_suppression_is_tensorflows_within_each_class(seed):
    random = np.random.default_rng(seed)
    corners, scores = np.float32(random_corners(random, 80)), random.random(80, np.float32)
    labels = random.integers(3, size=80)
    expected = [
        int(members[each])
        for members in (np.flatnonzero(labels == label) for label in range(3))
        for each in tf.image.non_max_suppression(corners[members], scores[members], 80, 0.3)
    ]
    assert 30 < len(expected) < 75
    assert (
        suppress(corners, labels, scores, 0.3, 30)
        == sorted(expected, key=lambda n: -scores[n])[:30]
    )


@pytest.mark.parametrize(("objectness", "recall"), [(5, 0.5), (-5, 0)])
def test_recall_takes_the_place_the_class_and_a_score(objectness, recall):
    outputs = np.zeros((1, CELLS, CELLS, 2, 5 + CLASSES), np.float32)
    outputs[..., 4], outputs[..., 5 + 2] = objectness, 9
    rows = [[*box_of(np.zeros(4), 1, column, 0), label, 0] for column, label in ((0, 2), (2, 1))]
    grid = tf.reshape(outputs, [1, CELLS, CELLS, -1])
    found = task().running_metrics({"output": grid}, {"boxes": tf.constant([rows], tf.float32)})
    assert found["recall"] == recall
