import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn import metrics

from runner.data.classes import Classes
from runner.data.fields import LABEL_SET
from runner.tasks.classify import Classify
from runner.tasks.detection import precision
from runner.tasks.measures import intervals, ranks
from runner.tasks.measures.ranks import ScoreTable
from runner.tasks.multilabel import Multilabel


def examples(classes, count=90):
    """Returns logits, of which some rows are repeated, and labels of unequal classes."""
    random = np.random.default_rng(classes)
    labels = (random.random(count) ** 2 * classes).astype(int)
    logits = 3 * (np.eye(classes)[labels] + random.normal(size=(count, classes)))
    logits[::3] = logits[1::3]
    return logits.astype("f4"), labels


def further(logits, labels):
    task, table = Classify(), ScoreTable(len(labels))
    table.add(task.class_scores({"output": logits}))
    verdicts = task.judge({"output": logits}, {"labels": labels})
    return task.further_metrics(json.loads(json.dumps(verdicts)), table)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_further_metrics_equal_scikit_learns(classes):
    logits, labels = examples(classes)
    chances = special.softmax(logits.astype(float), axis=1)
    scores = chances[:, 1] if classes == 2 else chances
    assert further(logits, labels) == pytest.approx(
        {
            "balanced_accuracy": metrics.balanced_accuracy_score(labels, logits.argmax(1)),
            "macro_f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
            "auc": metrics.roc_auc_score(labels, scores, multi_class="ovr"),
        }
    )


def test_an_absent_class_counts_only_where_it_is_guessed(caplog):
    logits, labels = examples(5)
    logits, labels = logits[labels < 3], labels[labels < 3]
    logits[:, 4] = -50
    guesses, chances = logits.argmax(1), special.softmax(logits.astype(float), axis=1)
    assert set(guesses) == {0, 1, 2, 3}
    assert further(logits, labels) == pytest.approx(
        {
            "balanced_accuracy": metrics.recall_score(
                labels, guesses, labels=[0, 1, 2], average="macro"
            ),
            "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
            "auc": metrics.roc_auc_score(np.eye(3)[labels], chances[:, :3]),
        }
    )
    verdicts = Classify().judge({"output": logits}, {"labels": labels})
    with caplog.at_level("INFO", "runner"):
        Classify().note_caveats(verdicts, Classes(5, tuple("abcde")))
    assert "over 3 of the 5 classes. The validation images have no d" in caplog.text


def test_there_is_no_auc_for_one_class_or_too_many_scores(caplog, monkeypatch):
    logits, labels = examples(3)
    with caplog.at_level("INFO", "runner"):
        assert "auc" not in further(logits, 0 * labels)
        monkeypatch.setattr(ranks, "MOST_SCORES", logits.size - 1)
        assert "auc" not in further(logits, labels)
    assert "needs images of two classes" in caplog.text
    assert "more than 269 examples times classes" in caplog.text


def test_workers_that_share_the_scores_find_the_same_auc():
    (logits, labels), sent = examples(4), []
    own = logits[np.arange(len(labels)), labels]

    def gather(message):
        sent.append(json.loads(json.dumps(message)))
        return sent

    for rows in (logits[:0], logits[::2], logits[1::2]):  # The last worker hears from all.
        table = ScoreTable(len(labels), gather)
        if len(rows):
            table.add(rows)
        found = table.auc(labels, own)
    assert found == pytest.approx(metrics.roc_auc_score(np.eye(4)[labels], logits))
    assert list(map(len, sent)) == [4, 4, 4]


@pytest.mark.parametrize(("right", "count"), [(0, 7), (43, 50), (50, 50)])
def test_wilsons_interval_equals_scipys(right, count):
    expected = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert intervals.wilson(right / count, count) == pytest.approx(tuple(expected))


def test_the_bootstrap_of_a_mean_is_near_the_normal_interval():
    values = np.random.default_rng(0).normal(size=400)
    found = intervals.bootstrap(lambda weights: values @ weights / 400, 400, 400)
    assert found == pytest.approx(
        stats.norm.interval(0.95, values.mean(), stats.sem(values)), abs=0.01
    )


def test_a_weighted_sample_scores_as_its_repeated_examples_do():
    random = np.random.default_rng(0)
    weights = random.integers(0, 3, (30, 4), np.uint8)
    scores, is_true = random.integers(0, 12, 30), random.random(30) < 0.4
    expected = [
        metrics.average_precision_score(is_true, scores, sample_weight=x) for x in weights.T
    ]
    assert ranks.average_precision(scores, is_true, weights) == pytest.approx(expected)

    def image():
        tries = [(k, random.random(), random.choice([*"+-."])) for k in (0, 1)]
        return precision.Verdict([0, 1, 1], tries)

    images = [image() for _ in range(30)]
    samples = ([images[k] for k in np.repeat(range(30), each)] for each in weights.T)
    expected = [np.mean([*precision.average_precisions(each).values()]) for each in samples]
    assert precision.sampled_means(images, weights) == pytest.approx(expected)


def test_a_handful_of_examples_gets_no_bootstrap():
    assert intervals.bootstrap(lambda weights: np.arange(9) @ weights, 9, 9) is None


def test_the_interval_of_map_is_repeatable_and_needs_a_label():
    (logits, labels), task = examples(3), Multilabel()
    verdicts = task.judge({"output": logits}, {LABEL_SET: labels[:, None]})
    low, high = task.interval(verdicts)
    assert low < task.score(verdicts)["mAP"] < high < low + 0.3
    assert task.interval(verdicts) == (low, high)
    assert (
        task.interval(task.judge({"output": logits}, {LABEL_SET: labels[:, None] * 0 - 1})) is None
    )
