"""What `eval`, `test` and `embed` give for a tiny network, against outside truth."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import special
from sklearn import metrics

import runner
from runner import Config, Evaluate
from runner.experiment.experiment import Experiment
from tests.tools import arrays_of, latest, once

pytestmark = pytest.mark.grappler(False)

OUTPUTS = Path("runs/tiny/outputs")
INPUTS = "system.search_path.run.inputs=new"


@pytest.fixture
def labels(tiny):
    """Trains a little, and writes the validation images below new/. Returns their labels."""
    once(runner.run, "tiny.yaml", "system.max_steps=3", "train")
    data = np.load("blobs.npz")
    for index, image in enumerate(data["x_val"]):
        Path(f"new/{index // 10}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(f"new/{index // 10}/{index:02}.png")
    return data["y_val"]


def table():
    with (OUTPUTS / "predictions.csv").open() as file:
        return list(csv.reader(file))


def chances():
    """Returns the probabilities of predictions.csv as [images, classes]."""
    rows = (sorted(zip(row[1::2], row[2::2], strict=True)) for row in table()[1:])
    return np.array([[float(chance) for _, chance in row] for row in rows])


def test_eval_test_and_embed_agree_with_each_other_and_scikit_learn(cli, tiny, labels, capsys):
    capsys.readouterr()
    results = runner.run("tiny.yaml", INPUTS, "test.top=5", "eval", "test", "embed")
    assert ",".join(table()[0]) == "path,class,probability,class2,probability2,class3,probability3"
    assert {row[0]: int(row[1]) for row in table()[1:]} == results["test"]
    stored, weights = np.load(OUTPUTS / "embeddings.npz"), arrays_of(latest(tiny).path)
    assert stored["paths"].tolist() == list(results["test"])
    logits = stored["features"] @ weights["tiny/logits/weights"] + weights["tiny/logits/biases"]
    np.testing.assert_allclose(chances(), special.softmax(logits, axis=1), atol=1e-5)

    scores, guesses = results["eval"], chances().argmax(1)
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, guesses),
        "macro_f1": metrics.f1_score(labels, guesses, average="macro"),
        "auc": metrics.roc_auc_score(labels, chances(), multi_class="ovr"),
    }
    assert (list(scores.metrics), scores.further) == (["top1", "top5"], pytest.approx(expected))
    recalls = metrics.recall_score(labels, guesses, average=None)
    assert [each.value for each in scores.worst_classes] == pytest.approx(sorted(recalls))
    first, interval, further, _, _, _, worst, *_ = capsys.readouterr().out.splitlines()
    assert first == str(scores)
    assert interval.endswith("{:.2%} to {:.2%}".format(*scores.interval))
    assert further.startswith(f"loss: {metrics.log_loss(labels, special.softmax(logits, 1)):#.4g}")
    label = recalls.argmin()
    assert worst.split() == [str(label), f"{recalls[label]:.2%}", str(sum(labels == label))]
    written = json.loads((tiny / "eval.json").read_text())
    assert (written["further"], written["interval"]) == (scores.further, list(scores.interval))
    assert written["scales"]["auc"] == {"higher_is_better": True, "percentage": False}
    assert "macro_f1" not in cli("runs").out
    assert "macro_f1" in cli("eval.metric=macro_f1 runs").out

    with Evaluate(Config("tiny.yaml", "system.num_gpus=2", "system.batch_size_per_gpu=5")) as other:
        again = other.evaluate()
    assert (again.further, again.interval) == (scores.further, scores.interval)


def test_a_further_metric_picks_the_best_and_stops_early(cli, tiny):
    line = "tiny.yaml eval.metric=auc train.early_stopping=1 system.max_epochs=30 train eval"
    scores = runner.run(*line.split())["eval"]
    rows = map(json.loads, (tiny / "metrics.jsonl").read_text().splitlines())
    logged = [row["val_auc"] for row in rows if "val_macro_f1" in row]
    assert list(scores.metrics) == ["top1", "top5", "auc"]
    assert (len(logged), scores.metrics["auc"]) == (np.argmax(logged) + 2, max(logged))


def test_a_users_metric_keeps_the_name_of_a_further_one(labels):
    @runner.plugin.register("auc")
    class Own(runner.plugin.Metric):
        scale = runner.plugin.Scale(higher_is_better=False, percentage=False)

        def judge(self, predictions, targets):
            return [7.0] * len(targets)

    scores = runner.run("tiny.yaml", "dataset.task.metrics=auc", "eval.metric=auc", "eval")["eval"]
    assert (scores.with_further["auc"], scores.merit, "auc" in scores.further) == (7, -7, False)


def test_a_last_softmax_changes_neither_probabilities_nor_features(cli, labels):
    cli(f"tiny.yaml {INPUTS} test.top=3 test")
    expected = chances()
    Path("soft.yaml").write_text(
        "model.layers.soft: {type: softmax}\n"
        "model.graph.with: [conv, pool, flat, drop, logits, soft]"
    )
    result = cli(f"tiny.yaml soft.yaml {INPUTS} test.top=3 test embed eval")
    np.testing.assert_allclose(chances(), expected, atol=2e-6)
    assert "the output of tiny/drop" in result.err
    assert "ends in a softmax, and the loss applies another" in result.err
    error = cli("tiny.yaml soft.yaml dataset.task.type=multilabel info", status=2).err
    assert "'tiny/soft' gives probabilities" in error


def test_embed_needs_no_head_and_no_classes_and_averages_a_map(cli, tiny, labels):
    weights = arrays_of(latest(tiny).path)
    np.savez("body.npz", **{k: x for k, x in weights.items() if "conv" in k})
    expected = runner.run("tiny.yaml", INPUTS, "embed")["embed"]["features"]
    line = f"tiny.yaml {INPUTS} dataset.name=bare dataset.task.num_classes=null"
    line += " dataset.path.train=[] dataset.path.validate=[] dataset.hold_out=0.1"
    cli(f"{line} convert.from=body.npz embed.layer=pool convert embed")
    found = np.load(OUTPUTS / "embeddings.npz")["features"]
    np.testing.assert_allclose(found, expected.reshape(23, 9, 4).mean(1), atol=1e-6)
    assert "number of classes" in cli(f"{line} embed.layer=logits embed", status=2).err
    assert "Did you mean 'pool'" in cli(f"{line} embed.layer=pol embed", status=2).err


@pytest.mark.parametrize(
    ("outputs", "task", "expected"),
    [
        ("new/out", "classify", ["a/b/1.png", "detect/2.png"]),
        ("new", "classify", ["a/b/1.png", "detect/2.png", "out/3.png"]),
        ("new", "detect", ["a/b/1.png", "out/3.png"]),
    ],
)
def test_subfolders_are_read_where_the_folder_has_no_images(tiny, outputs, task, expected):
    def found():
        words = INPUTS, f"system.search_path.run.outputs={outputs}", f"dataset.task.type={task}"
        source = Experiment(Config("tiny.yaml", *words)).source("test")
        return [source.name_of(k).removeprefix("new/") for k in range(len(source))]

    for name in ("a/b/1.png", "a/notes.txt", ".hidden/0.png", "detect/2.png", "out/3.png"):
        Path("new", name).parent.mkdir(parents=True, exist_ok=True)
        Path("new", name).touch()
    assert found() == expected
    Path("new/4.png").touch()
    assert found() == ["4.png"]


def test_a_users_own_test_and_embed_are_no_sections(cli, tiny):
    Path("own.yaml").write_text("test: [1]\nembed: {size: 5}\nsystem.seed: $(embed.size)\n")
    cli("tiny.yaml own.yaml info")
    assert "test.top" in cli("tiny.yaml test.top=0 info", status=2).err


def test_multilabel_learns_with_mixup_and_exports(cli, tiny):
    """Each of three bands of an image is bright if the image has that band's label."""
    truth = np.unpackbits(np.arange(16, dtype=np.uint8)[:, None], axis=1)[:, -3:]
    names = [[name for name, has in zip("abc", row, strict=True) if has] for row in truth]
    Path("new").mkdir()
    for index, row in enumerate(truth):
        image = np.repeat(200 * row + index, 12).reshape(6, 6)
        Image.fromarray(image.astype(np.uint8)).save(f"new/{index:02}.png")
    rows = (f"new/{index:02}.png,{';'.join(each)}\n" for index, each in enumerate(names))
    Path("labels.csv").write_text("image,labels\n" + "".join(rows))
    line = (
        f"tiny.yaml {INPUTS} dataset.path.train=labels.csv dataset.path.validate=labels.csv "
        "dataset.task.type=multilabel train.mixup=0.2 train.label_smoothing=0.1 "
        "train.learning_rate=0.2 system.max_epochs=60 system.checkpoint.save.interval=0 "
        "export.format=packed train eval test export-model"
    )
    out = cli(line).out
    assert out.startswith("mAP: 100.00%, macro_f1: 100.00% [16 images]\n95% interval")
    assert "outputs are within" in out
    assert [sorted(filter(None, row[1::2])) for row in table()[1:]] == names
