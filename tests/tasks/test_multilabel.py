import json

import numpy as np
import pytest
from sklearn import metrics

from runner.data.classes import Classes
from runner.data.fields import LABEL_SET
from runner.lazy import tf
from runner.tasks.multilabel import Multilabel


def examples(count=60, classes=4, seed=0):
    """Returns logits with many ties, the truth as a mask, and that as padded labels."""
    random = np.random.default_rng(seed)
    truth = random.random((count, classes)) < np.linspace(0.1, 0.5, classes)
    logits = (2 * truth - 1 + 1.5 * random.normal(size=truth.shape)).round(1).astype("f4")
    return logits, truth, -np.sort(-np.where(truth, np.arange(classes), -1))


def judged(task, logits, labels):
    """Returns the verdicts as another worker would get them."""
    return json.loads(json.dumps(task.judge({"output": logits}, {LABEL_SET: labels})))


@pytest.mark.parametrize("threshold", [0.5, 0.8])
def test_scores_equal_scikit_learns(threshold):
    logits, truth, labels = examples()
    task, guesses = Multilabel(threshold=threshold), 1 / (1 + np.exp(-logits)) > threshold
    assert task.score(judged(task, logits, labels)) == pytest.approx(
        {
            "mAP": metrics.average_precision_score(truth, logits),
            "macro_f1": metrics.f1_score(truth, guesses, average="macro"),
        }
    )
    running = task.running_metrics({"output": tf.constant(logits)}, {LABEL_SET: labels})
    expected = metrics.f1_score(truth, guesses, average="samples", zero_division=1)
    assert np.mean(running["sample_f1"]) == pytest.approx(expected)


def test_a_class_without_examples_is_left_out_of_map_and_named(caplog):
    logits, truth, labels = examples()
    verdicts = judged(task := Multilabel(), logits, np.where(labels == 0, -1, labels))
    expected = metrics.average_precision_score(truth[:, 1:], logits[:, 1:])
    assert task.score(verdicts)["mAP"] == pytest.approx(expected)
    with caplog.at_level("INFO", "runner"):
        task.note_caveats(verdicts, Classes(4, tuple("abcd")))
    assert "over 3 of the 4 classes. The validation images have no a." in caplog.text


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_the_loss_is_the_mean_binary_cross_entropy(smoothing):
    logits, truth, labels = examples()
    twice = tf.constant(np.hstack([labels, labels]))  # A repeated label counts once.
    found = Multilabel().losses({"output": tf.constant(logits)}, {LABEL_SET: twice}, smoothing)
    targets, chances = truth * (1 - smoothing) + smoothing / 2, 1 / (1 + np.exp(-logits))
    expected = -(targets * np.log(chances) + (1 - targets) * np.log1p(-chances)).mean(1)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_mistakes_come_surest_first_and_answers_likeliest_first():
    logits = np.array([[1, 2, -1], [-3, 1, -1], [np.nan] * 3, [-1, -1, 2]], "f4")
    task, classes = Multilabel(), Classes(3, tuple("abc"))
    verdicts = judged(task, logits, np.array([[0, 1], [0, -1], [-1, -1], [-1, -1]]))
    found = task.analyse(dict(enumerate(verdicts, 10)), classes)
    assert (found["counts"], found["per_class"]) == ([2, 1, 0], [pytest.approx(5 / 6), 1, None])
    assert [list(each.values()) for each in found["mistakes"]] == [
        [11, "missed a, a false b", pytest.approx(0.952574)],
        [13, "a false c", pytest.approx(0.880797)],
    ]
    answers = task.describe({"output": logits}, None, classes, None)
    assert [each.data for each in answers] == [["b", "a"], ["b"], [], ["c"]]
