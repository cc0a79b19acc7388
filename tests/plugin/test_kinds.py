"""Each kind of plug-in, as the docs show it."""

import json
from pathlib import Path

import jsonschema
import numpy as np
import pytest
import yaml

import runner
from runner import UserError
from runner.plugin import Examples, Format, Layer, Source, Task, register, setting, tf
from tests.conftest import TINY
from tests.test_docs import blocks
from tests.tools import latest, trained

LINE = "--allow-code mine.py tiny.yaml"


@pytest.fixture(autouse=True)
def _mine(tiny):
    Path("mine.py").write_text("\n".join(blocks("docs/plugins.md", "python")[1:]))


def test_a_step(cli):
    data = dict(np.load("blobs.npz"))
    cli(LINE, "dataset.task.preprocess.train={type: upside_down, chance: 1}", "train")
    np.savez("blobs.npz", **{**data, "x_train": data["x_train"][:, ::-1]})
    found, expected = latest("checkpoints/tiny/blobs"), trained("system.checkpoint.load=")
    np.testing.assert_array_equal(found.read("tiny/conv/weights"), expected["tiny/conv/weights"])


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
        trained(*with_layer("{from: input, with: [flat, drop, logits], to: output}"))


def test_losses_that_would_broadcast_are_refused():
    @register("mine")
    class Mine(Task):
        output_shape = lambda self, classes: (3,)
        losses = lambda self, outputs, targets: tf.reduce_sum(outputs, 1, keepdims=True)
        judge = score = lambda *arguments: None

    with pytest.raises(UserError, match=r"Mine.losses gives the shape \(8, 1\)"):
        trained("dataset.task.type=mine")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, None),
        ({"labels": None}, "gives no labels"),
        ({"images": np.zeros((8, 6, 6, 1))}, "gives float64"),
        ({"labels": np.full(8, 3)}, "has the label 3, outside 0..2"),
    ],
)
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
