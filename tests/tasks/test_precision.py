import numpy as np
import pytest

from runner import Config
from runner.data import boxes
from runner.data.fields import BOXES, WINDOW
from runner.experiment.experiment import Experiment
from runner.tasks.detection.precision import Detections, average_precisions, coco_precisions, judge
from tests.scenes import pycocotools_precisions


def as_bbox(corners):
    top, left, bottom, right = (corners * [480, 640, 480, 640]).tolist()
    return [left, top, right - left, bottom - top]


@pytest.mark.parametrize("seed", range(5))
def test_each_class_has_the_precisions_of_pycocotools(seed):
    random, verdicts, annotations, detections = np.random.default_rng(seed), [], [], []
    for image in range(40):
        corners = np.sort(random.random((8, 2, 2)), axis=1).reshape(8, 4)
        # Class 4 is found and never there. Rounded scores have ties, and near copies compete.
        labels, crowds = random.integers(4, size=8), random.random(8) < 0.15
        truth = np.c_[corners, labels, boxes.CROWD * crowds][: image % 7]
        copies = random.integers(8, size=image % 11 * 2)
        moved = corners[copies] + random.normal(0, 0.03, (len(copies), 4))
        found = Detections(
            np.sort(moved.reshape(-1, 2, 2), axis=1).reshape(-1, 4),
            np.where(random.random(len(copies)) < 0.8, labels[copies], 4),
            np.sort(random.random(len(copies)).round(2))[::-1],
        )
        verdicts.append(judge(found, truth))
        annotations += [
            {"image_id": image, "category_id": int(row[4]), "bbox": as_bbox(row[:4])}
            | {"iscrowd": int(row[5] > 0), "area": 1, "id": 1 + 10 * image + number}
            for number, row in enumerate(truth)
        ]
        detections += [
            {"image_id": image, "category_id": int(label), "bbox": as_bbox(box), "score": score}
            for box, label, score in zip(*found, strict=True)
        ]
    ids = {"images": [{"id": n} for n in range(40)], "categories": [{"id": n} for n in range(5)]}
    expected = pycocotools_precisions({**ids, "annotations": annotations}, detections)[:, :4]
    assert 0.02 < expected.mean() < expected[0].mean() < 0.9
    for found, wanted in ((average_precisions, expected[0]), (coco_precisions, expected.mean(0))):
        assert found(verdicts) == pytest.approx(dict(enumerate(wanted)), abs=1e-9)


def test_a_difficult_box_need_not_be_found_and_may_be():
    truth = np.array([[0, 0, 0.5, 0.5, 1, boxes.PLAIN], [0.5, 0.5, 1, 1, 1, boxes.DIFFICULT]])
    found = Detections(truth[[1, 1, 0, 0], :4], np.ones(4), np.array([0.9, 0.8, 0.7, 0.6]))
    wanted, tries = judge(found, truth)
    assert (wanted, [fared for *_, fared in tries]) == ([1], [each * 10 for each in "..+-"])


def test_a_class_that_is_never_found_scores_nothing():
    assert average_precisions([([3], [])]) == {3: 0}


def test_each_class_may_have_a_hundred_boxes_as_in_coco():
    task = Experiment(Config("detector.yaml", "boxes.yaml")).task
    starts, labels = np.mgrid[:12, :10].reshape(2, -1).T / 12, np.arange(120) % 2
    corners = np.c_[starts, starts + 0.05]
    rows = np.c_[corners, labels, np.full(120, boxes.PLAIN)]
    fields = {BOXES: rows[None], WINDOW: np.array([[0, 0, 1, 1.0]])}
    verdicts = task.judge({"output": np.c_[corners, np.eye(2)[labels]][None]}, fields)
    assert task.score(verdicts) == {"mAP": pytest.approx(1)}
