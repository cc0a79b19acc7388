"""The validation loss, and `eval.metric`."""

import json
from pathlib import Path

import numpy as np
import pytest

import runner
from runner import Config, Evaluate
from runner.checkpoint.formats import hdf5
from runner.lazy import tf
from tests.tools import latest

pytestmark = pytest.mark.grappler(False)

LINE = "tiny.yaml train.eval_interval=1 system.max_epochs=3"


@pytest.fixture
def misled(tiny):
    """With some wrong labels, the validation loss rises as the network grows sure of itself."""
    data = dict(np.load("blobs.npz"))
    data["y_val"][:3] = (data["y_val"][:3] + 1) % 3
    np.savez("blobs.npz", **data)
    return tiny


def logged(folder, key):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [row[key] for row in rows if key in row]


def test_it_is_the_mean_cross_entropy_whatever_training_adds(cli, tiny):
    aids = (
        "train.label_smoothing=0.2 train.mixup=1 model.layers.conv.weights_regularizer.type=l1_l2"
    )
    error = cli(
        f"{LINE} {aids} system.max_epochs=1 train.learning_rate=0.001 train export-model"
    ).err
    data = np.load("blobs.npz")
    serve = tf.saved_model.load("exports/tiny_saved_model").serve
    logits = serve(images=np.float32(data["x_val"][..., None] / 255))["outputs"].numpy()
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(23), data["y_val"]])
    assert logged(tiny, "val_loss") == [pytest.approx(expected, rel=1e-5)]
    assert f"[23 images], loss {expected:#.4g}, the best" in error
    with Evaluate(
        Config("tiny.yaml", "system.batch_size_per_gpu=5", "system.num_gpus=2")
    ) as session:
        scores = session.evaluate()
    assert (scores.loss, list(scores.metrics)) == (
        pytest.approx(expected, rel=1e-5),
        ["top1", "top5"],
    )


def test_the_metric_picks_the_best_and_stops_early(cli, misled):
    words = "eval.metric=loss train.early_stopping=1 system.max_epochs=9"
    result = cli(f"{LINE} {words} train eval-all checkpoints report")
    losses, accuracies = logged(misled, "val_loss"), logged(misled, "val_top1")
    best = 1 + np.argmin(losses)
    assert best == len(losses) - 1 != 1 + np.argmax(accuracies)
    assert "Stopping early" in result.err
    assert hdf5.read_metadata(misled / "best.hdf5").progress.epoch == best
    assert f"best epoch: {best}\n" in result.out
    assert f"loss {min(losses):#.4g} " in result.out.partition("checkpoints/")[2]
    assert Path("eval_all.csv").read_text().startswith("epoch,top1,top5,loss\n")
    assert "validation</text>" in Path("report.html").read_text()
    assert "already finished" in cli(f"{LINE} {words} train").err
    assert "Going on from" in cli(f"{LINE} {words} eval.metric=top5 train").err


def test_another_metric_starts_its_own_best(cli, tiny):
    cli(f"{LINE} system.max_epochs=1 train eval.metric=loss system.max_epochs=2 train")
    state = latest(tiny).metadata.validation
    assert (state.metric, state.best, state.stale) == ("loss", logged(tiny, "val_loss")[1], 0)
    assert hdf5.read_metadata(tiny / "earlier-1/best.hdf5").validation.metric == "top1"


def test_runs_are_all_ranked_by_one_metric(cli, tiny):
    # One is scored by its last validation, and the other by `eval`.
    for name, words in (
        ("a", "train.learning_rate=0 eval.metric=top5 train"),
        ("b", "eval.metric=loss train eval"),
    ):
        cli(f"{LINE} system.search_path.checkpoint=all/{name} {words}")
    rows = runner.run("eval.metric=loss", "runs")["runs"]
    assert [row["run"] for row in rows] == ["all/b", "all/a"]
    assert rows[0]["val_loss"] < rows[1]["val_loss"]
    assert "All are ranked by top5" in cli("runs").err
    assert "no run has a score for 'los'" in cli("eval.metric=los runs").err


def test_a_mistyped_metric_is_found_before_any_work(cli, tiny):
    error = cli("tiny.yaml eval.metric=top_1 train", status=2).err
    assert (
        "'eval.metric=top_1': eval.metric: evaluation gives no 'top_1'. Did you mean 'top1'"
        in error
    )
    assert not tiny.exists()
