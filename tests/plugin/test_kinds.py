"""Each kind of plug-in, as the docs show it."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml
from PIL import Image

import runner
from runner import UserError
from runner.plugin import Action, Examples, Format, Layer, Source, Task, register, setting, tf
from tests.conftest import TINY
from tests.test_docs import documented_plugins
from tests.tools import assert_same_arrays, latest, trained

CHAIN = "{from: input, with: [flat, drop, logits], to: output}"
LINE = "--allow-code mine.py tiny.yaml"


@pytest.fixture(autouse=True)
def _mine(tiny):
    Path("mine.py").write_text(documented_plugins())


@pytest.mark.grappler(False)
def test_a_step(cli):
    data = dict(np.load("blobs.npz"))
    cli(LINE, "dataset.task.preprocess.train={type: upside_down, chance: 1}", "train")
    np.savez("blobs.npz", **{**data, "x_train": data["x_train"][:, ::-1]})
    found, expected = latest("checkpoints/tiny/blobs"), trained("system.checkpoint.load=")
    np.testing.assert_array_equal(found.read("tiny/conv/weights"), expected["tiny/conv/weights"])


@pytest.mark.grappler(False)
def test_a_format(cli):
    with np.load("blobs.npz") as data:
        rows = np.c_[data["y_val"], data["x_val"].reshape(23, -1) / 255]
    np.savetxt("a.csv", rows, delimiter=",")
    np.savetxt("b.txt", rows, delimiter=";")
    line = f"{LINE} dataset.path.train=a.csv dataset.path.validate=a.csv"
    shape = "dataset.task.preprocess.shape={height: 1, width: 1, channels: 36}"
    scores = cli(
        line, shape, "system.max_epochs=30", "system.checkpoint.save.interval=0", "train", "eval"
    ).out
    assert scores.startswith("top1: 100.00%")
    named = (
        "dataset.format={type: csv, delimiter: ;}",
        "dataset.path={train: b.txt, validate: b.txt}",
    )
    assert cli(line, shape, *named, "eval").out == scores


@pytest.mark.grappler(False)
def test_an_overrider_and_an_action():
    rule = "model.layers.conv.overrider.weights={type: clip, percentile: 50}"
    words = ["mine.py", "tiny.yaml", "system.checkpoint.load=", "train", rule, "largest"]
    before = runner.run(*words, allow_code=True)["largest"]
    weights = abs(latest("checkpoints/tiny/blobs").read("tiny/conv/weights"))
    assert before["tiny/conv/weights"] == weights.max()
    words = ["mine.py", "tiny.yaml", rule, "overriders-update", "overriders-assign"]
    after = runner.run(*words, "largest.suffix=conv/weights", "largest", allow_code=True)["largest"]
    assert after == {"tiny/conv/weights": pytest.approx(np.median(weights))}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("largets", "Did you mean 'largest'?"),
        ("largest.sufix=a largest", "Did you mean 'suffix'?"),
        ("largest", "there is no checkpoint"),
        ("dataset.format=cvs check", "Did you mean 'csv'?"),
        ("dataset.task.preprocess.train=upsidedown check", "Did you mean 'upside_down'?"),
        ("model.layers.conv.overrider.weights.type=clipp check", "Did you mean 'clip'?"),
    ],
)
def test_suggestions(cli, words, message):
    assert message in cli(f"{LINE} {words}", status=2).err


def test_help_completion_and_schema(cli):
    text = " ".join(cli("--allow-code mine.py --help").out.split())
    assert (
        "clip (overrider) Limits magnitudes to a percentile of them. Settings: percentile." in text
    )
    assert " largest.suffix= " in cli("--allow-code mine.py --completion=bash").out
    cli(f"{LINE} schema")
    validator = jsonschema.Draft7Validator(json.loads(Path("runner.schema.json").read_text()))
    good = "dataset: {task: {preprocess: {train: [{type: upside_down, chance: 1}]}}}"
    assert validator.is_valid(yaml.safe_load(good))
    assert not validator.is_valid(yaml.safe_load(good.replace("1", "2")))
    assert not validator.is_valid({"dataset": {"task": {"type": "detect", "num_cells": 0}}})


def with_layer(graph):
    text = TINY.replace("{type: dropout, keep_prob: 1}", "{type: mine}")
    Path("tiny.yaml").write_text(text)
    return "tiny.yaml", "model.graph=", f"model.graph={graph}"


@pytest.mark.grappler(False)
def test_a_layer_of_two_inputs():
    @register("mine")
    class Blend(Layer):
        shares: list[float] = setting([0.5, 0.5], "Of each input.")

        def apply(self, context, a, b):
            return context.variable("gain", [], 2) * (self.shares[0] * a + self.shares[1] * b)

    graph = "[{from: input, with: [flat], to: a}, {from: %s, with: [drop, logits], to: output}]"
    found = trained(*with_layer(graph % "[a, a]"), "system.max_steps=1")
    assert 0 < abs(found["tiny/drop/gain"] - 2) < 0.1
    with pytest.raises(UserError, match="layer 'tiny/drop' cannot take 1 input"):
        trained(*with_layer(graph % "a"))


def test_a_layer_that_misstates_its_shape_is_named():
    @register("mine")
    class Halve(Layer):
        def apply(self, context, x):
            return x[:, ::2]

    with pytest.raises(UserError, match=r"gives N x 18, and Halve.shape says N x 36"):
        trained(*with_layer(CHAIN))


def test_a_layers_state_and_randomness():
    @register("mine")
    class Noisy(Layer):
        def apply(self, context, x):
            count = context.variable("count", [2], np.array([0, 1000]), trainable=False)
            context.update("count", count + 1)
            a, b = (tf.random.stateless_normal(tf.shape(x), context.seed()) for _ in "ab")
            context.variable("gap", [], 0, trainable=False)
            context.update("gap", tf.reduce_mean(abs(a - b)))
            context.penalize(context.variable("pulled", [], 0) + 0 * x)
            return x + 0.1 * a

    words = [*with_layer(CHAIN), "system.max_steps=3", "train.optimizer=sgd"]
    found = trained(*words, "system.precision=bfloat16", "system.num_gpus=2")
    assert found["tiny/drop/count"].tolist() == [3, 1003]
    assert found["tiny/drop/gap"] == pytest.approx(2 / np.sqrt(np.pi), rel=0.2)
    assert found["tiny/drop/pulled"] == pytest.approx(-3 * 0.05, rel=1e-5)
    assert_same_arrays(trained(*words, "train.recompute=drop"), trained(*words), 1e-6)
    assert trained(*words, "train.freeze=drop")["tiny/drop/count"].tolist() == [0, 1000]


@pytest.mark.parametrize(
    ("apply", "message"),
    [
        (lambda self, context, x: None, "apply returns None"),
        (lambda self, context, x: context.update("a", 1), "updates 'a', which is no untrained"),
        (
            lambda self, context, x: x * context.variable("a", [], 1) if context.training else x,
            "only in training",
        ),
    ],
)
def test_a_layers_mistakes_are_named(apply, message):
    register("mine")(type("Mine", (Layer,), {"apply": apply}))
    with pytest.raises(UserError, match=message):
        trained(*with_layer(CHAIN))


class Counting(Task):
    reduction = "sum"
    output_shape = lambda self, classes: (classes.count,)
    losses = lambda self, y, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels, y)
    predict = lambda self, outputs: tf.argmax(outputs, 1)
    judge = lambda self, predictions, targets: predictions != targets
    score = lambda self, verdicts: {"error": np.mean(verdicts)}
    describe = lambda self, predictions, classes: predictions + 10


@pytest.mark.grappler(False)
def test_a_task_that_sums_and_whose_metric_should_fall(cli):
    register("mine")(Counting)
    own = "dataset.task.type=mine", f"train.learning_rate={0.05 / 8}"
    name = "tiny/conv/weights"
    np.testing.assert_allclose(trained(*own)[name], trained()[name], atol=1e-5)
    Image.new("L", (6, 6)).save("a.png")
    words = "train.eval_interval=1", "system.search_path.run.inputs=a.png"
    results = runner.run("tiny.yaml", *own, *words, "train", "eval-all", "test", "export-model")
    errors = [each.metrics["error"] for each in results["eval-all"].values()]
    assert errors[0] > errors[1] == latest("checkpoints/tiny/blobs").metadata.validation.best
    assert results["test"]["a.png"] in (10, 11, 12)
    assert "best epoch: 2" in cli("tiny.yaml checkpoints").out


@pytest.mark.parametrize(
    ("method", "function"),
    [
        ("losses", lambda self, outputs, targets: tf.reduce_sum(outputs, 1, keepdims=True)),
        ("output_shape", lambda self, classes: 3),
        ("metrics", lambda self, outputs, targets: {"step": targets}),
        ("predict", lambda self, outputs: {"a": outputs}),
        ("judge", lambda self, predictions, targets: 0.5),
        ("score", lambda self, verdicts: {}),
    ],
)
@pytest.mark.grappler(False)
def test_a_tasks_mistakes_are_named(method, function):
    register("mine")(type("Mine", (Counting,), {method: function}))
    action = "train" if method in ("losses", "metrics") else "eval"
    with pytest.raises(UserError, match=f"type=mine': Mine.{method} gives"):
        runner.run("tiny.yaml", "dataset.task.type=mine", "system.checkpoint.load=", action)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"labels": None}, "gives no array of labels"),
        ({"images": np.zeros((8, 6, 6, 1))}, "gives float64"),
        ({"labels": np.zeros(40)}, r"labels of the shape \(40,\), where \(8,\)"),
        ({"labels": np.full(8, 0.5)}, "not whole"),
        ({"labels": np.full(8, 3)}, "has the label 3, outside 0..2"),
    ],
)
@pytest.mark.grappler(False)
def test_a_source_is_held_to_its_word(change, message):
    data = dict(np.load("blobs.npz"))

    class Rows(Source):
        image_shape = 6, 6, 1
        __len__ = lambda self: 40
        name_of = lambda self, index: f"row {index}"

        def read(self, indices):
            found = Examples(data["x_train"][indices, ..., None], data["y_train"][indices])
            return found._replace(**change)

    @register("mine")
    class Mine(Format):
        open = lambda self, request: Rows()

    words = "dataset.format=mine", "system.max_steps=1"
    if message:
        with pytest.raises(UserError, match=rf"row \d+: .*{message}"):
            trained(*words)
    else:
        name = "tiny/conv/weights"
        np.testing.assert_array_equal(trained(*words)[name], trained(words[1])[name])


@pytest.mark.grappler(False)
def test_a_score_of_nan_is_never_the_best():
    errors = iter([np.nan, 0.3, np.nan, 0.2])
    register("mine")(type("Mine", (Counting,), {"score": lambda *_: {"error": next(errors)}}))
    words = "dataset.task.type=mine", "system.max_epochs=4", "train.early_stopping=2"
    runner.run("tiny.yaml", *words, "train")
    assert latest("checkpoints/tiny/blobs").metadata.validation.best == 0.2


@pytest.mark.parametrize("writes_data", [False, True])
def test_only_an_action_that_writes_data_puts_off_its_check(cli, writes_data):
    members = {"run": lambda *_: shutil.copy("blobs.npz", "new.npz"), "writes_data": writes_data}
    register("copy")(type("Copy", (Action,), members))
    line = "tiny.yaml system.checkpoint.load= dataset.path.validate=new.npz copy eval"
    cli(line, status=0 if writes_data else 2)
    assert Path("new.npz").exists() == writes_data
