import numpy as np
import pytest

from runner.data.classes import Classes
from runner.data.pipeline import Batch
from runner.lazy import tf
from runner.tasks.classify import Classify
from runner.tasks.objective import Objective


def task(**background):
    return Classify(
        num_classes=3, background_class=Classify.declared()["background_class"].convert(background)
    )


def score(predictions, labels):
    return task().score(
        task().judge({"output": np.array(predictions)}, {"labels": np.array(labels)})
    )


def test_top_k_shares_credit_among_ties():
    found = score([[9, 1, 1, 1, 1, 1, 0], [4, 4, 4, 0, 0, 0, 0], [0] * 7], [1, 2, -1])
    assert found == pytest.approx({"top1": (1 / 3) / 3, "top5": (1 / 5 + 1) / 3})


def test_top_5_of_fewer_classes_is_everything():
    assert score([[3.0, 2, 1], [1, 2, 3]], [2, 2]) == {"top1": 0.5, "top5": 1}


def test_the_loss_is_smoothed_cross_entropy_of_the_examples_that_count():
    logits = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    batch = Batch(
        {"labels": tf.constant([3, 1, 0, 2], tf.int64)}, tf.constant([1.0, 1, 1, 0]), None
    )
    logs = logits - np.log(np.exp(logits).sum(1, keepdims=True))
    expected = (
        -sum(0.9 * logs[row, label] + 0.1 * logs[row].mean() for row, label in [(0, 2), (1, 0)]) / 4
    )
    loss = Objective(task(has=True), 0.1).measure({"output": tf.constant(logits)}, [batch], 4)[
        "loss"
    ]
    assert float(loss) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("has", "use", "names", "expected"),
    [
        (True, False, "ab", ["a", "b"]),
        (True, True, "ab", ["background", "a"]),
        (False, True, "abc", ["background", "a"]),
        (False, False, "", [0, 1]),
    ],
)
def test_names_follow_the_background(has, use, names, expected):
    found = task(has=has, use=use).describe(
        {"output": np.eye(2)}, None, Classes(3, tuple(names)), None
    )
    assert [each.data for each in found] == expected


def test_nan_outputs_predict_no_class():
    logits = {"output": np.array([[np.nan] * 3, [1, np.nan, 0], [0, 1, 1], [1, 0, 0]])}
    verdicts = task().judge(logits, {"labels": np.array([0, 0, 2, 0])})
    classes = Classes(3, tuple("abc"))
    assert task().score(verdicts) == {"top1": 1.5 / 4, "top5": 2 / 4}
    found = task().analyse(dict(enumerate(verdicts)), classes)
    assert found["confusion"] == [[0, 0, 1], [2, 1, 1]]
    captions = [each["caption"] for each in found["mistakes"]]
    assert captions == ["c, taken for b", "a, with NaN outputs", "a, with NaN outputs"]
    confidences = [each["confidence"] for each in found["mistakes"]]
    assert confidences == pytest.approx([np.e / (1 + 2 * np.e), 0, 0])
    assert found["counts"] == [3, 0, 1]
    answers = task().describe(logits, None, classes, None)
    assert [each.data for each in answers] == [None, None, "b", "a"]


def test_background_images_that_cannot_be_right_are_named(caplog):
    verdicts = task(has=True).judge({"output": np.eye(2)}, {"labels": np.array([0, 2])})
    task(has=True).note_caveats(verdicts[1:], Classes(3))
    assert not caplog.text
    task(has=True).note_caveats(verdicts, Classes(3))
    assert "1 of the 2 validation images have label 0" in caplog.text


def test_top_5_is_trivial_up_to_five_classes():
    assert [task().trivial_metrics(Classes(n)) for n in (5, 6)] == [("top5",), ()]
