"""Networks with several inputs and outputs, on the example in examples/totals."""

import json
import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import runner
from runner import Config, Evaluate, Train
from runner.export import runtimes
from runner.lazy import tf
from tests import tools
from tests.test_docs import ROOT
from tests.tools import assert_same_arrays, latest

EXAMPLE = ROOT / "examples/totals"
FOLDER = Path("checkpoints/totals/orders")
SHORT = ["totals.yaml", "system.max_steps=3", "train={optimizer: momentum, eval_interval: null}"]


@pytest.fixture(autouse=True)
def data():
    shutil.copy(EXAMPLE / "totals.yaml", ".")
    runpy.run_path(str(EXAMPLE / "make_totals.py"))
    return dict(np.load("totals.npz"))


def weights_after(*words):
    with Train(Config(*SHORT, "system.checkpoint.save=false", *words)) as session:
        session.train()
        return dict(session.state().arrays())


def inputs_of(data, split):
    images = data[f"x_{split}"][..., None] / 255
    return {"input": np.float32(images), "price": np.float32(data[f"price_{split}"])}


def test_it_learns_both_outputs_and_every_export_keeps_their_names(data, capsys):
    formats = ("saved_model", "onnx", "tflite", "packed")
    exports = [word for each in formats for word in (f"export.format={each}", "export-model")]
    words = ["system.max_epochs=6", "train", "eval", "test", *exports]
    results = runner.run(
        "totals.yaml", *words, "export={format: tflite, int8: true}", "export-model"
    )
    assert re.search(r"session's \(output [\d.]+, total [\d.]+\)", capsys.readouterr().out)
    inputs = inputs_of(data, "val")
    serve = tf.saved_model.load("exports/totals_saved_model").signatures["serving_default"]
    found = {k: v.numpy() for k, v in serve(**tf.nest.map_structure(tf.constant, inputs)).items()}

    errors, scores = found["total"][:, 0] - data["total_val"], results["eval"]
    logs = tf.nn.log_softmax(found["output"]).numpy()[np.arange(len(errors)), data["y_val"]]
    assert scores.metrics["top1"] == (found["output"].argmax(1) == data["y_val"]).mean() > 0.93
    assert scores.metrics["total_mae"] == pytest.approx(abs(errors).mean(), rel=1e-4)
    assert scores.loss == pytest.approx(np.mean(0.5 * errors**2 - logs), rel=1e-4)
    # From the image alone or the vector alone, the best possible error is above 1.
    assert scores.metrics["total_mae"] < 0.5

    session = onnxruntime.InferenceSession(
        "exports/totals.onnx", providers=["CPUExecutionProvider"]
    )
    assert_same_arrays(dict(zip(found, session.run(list(found), inputs), strict=True)), found, 1e-4)
    assert_same_arrays(runtimes.load(Path("exports/totals.tflite"))(inputs), found, 1e-4)
    rounded = runtimes.load(Path("exports/totals.int8.tflite"))(inputs)
    assert abs(rounded["total"] - found["total"]).mean() < 0.2
    about = json.loads(Path("exports/totals.onnx.json").read_text())
    assert about["inputs"] == {"input": [8, 8, 1], "price": [2]}
    assert about["outputs"] == ["output", "total"]

    tested = serve(**tf.nest.map_structure(tf.constant, inputs_of(data, "test")))
    assert results["test"]["totals.npz, example 3"] == {
        "output": np.argmax(tested["output"][3]),
        "total": pytest.approx(tested["total"][3].numpy(), abs=1e-4),
    }


@pytest.mark.parametrize(
    "words",
    [
        ["train.recompute=auto"],
        ["train.recompute=[logits, join]"],  # An output then lies in a segment that is replayed.
        ["system.num_gpus=2", "system.batch_size_per_gpu=16"],
        ["train.accumulate=2", "system.batch_size_per_gpu=16", "system.xla=true"],
    ],
    ids=lambda words: words[0],
)
def test_options_change_no_weight(words):
    assert_same_arrays(weights_after(*words), tools.once(weights_after), 1e-5)


@pytest.mark.grappler(False)
def test_a_resumed_run_is_the_unbroken_one(cli, killed):
    words = [*SHORT, "train.mixup=1", "system.checkpoint.save.interval=0.01", "train"]
    killed(2, "", *words)
    assert "at epoch 0.02219, step 1" in cli("", *words).err
    assert_same_arrays(dict(latest(FOLDER).arrays()), weights_after("train.mixup=1"))


@pytest.mark.grappler(False)
def test_a_term_counts_by_its_weight():
    def gradient(weight):
        words = f"dataset.task.objective.weight={weight}", "system.max_steps=1"
        return weights_after(*words)["totals/amount/weights/Momentum"]

    once = gradient(1)
    assert abs(once).max() > 0.1
    np.testing.assert_allclose(gradient(3), 3 * once, atol=1e-5)


@pytest.mark.grappler(False)
def test_the_task_learns_the_first_output_if_none_is_called_output(cli):
    text = Path("totals.yaml").read_text()
    for old in ("[output,", "to: output", "from: output"):
        text = text.replace(old, old.replace("output", "digit"))
    Path("totals.yaml").write_text(text)
    found = runner.run("totals.yaml", "system.checkpoint.load=", "test")["test"]
    assert list(found["totals.npz, example 0"]) == ["digit", "total"]


def test_a_declared_shape_stands_in_for_the_data(cli):
    Path("totals.npz").unlink()
    assert (
        cli("totals.yaml check").out == "ok, as far as can be told with no dataset.input_shapes\n"
    )
    assert "set dataset.input_shapes.price" in cli("totals.yaml info", status=2).err
    assert "32 x 12" in cli("totals.yaml dataset.input_shapes.price=2 info").out


@pytest.mark.grappler(False)
def test_an_output_that_would_pass_unseen_is_named(cli):
    error = cli("totals.yaml dataset.task.objective= system.max_steps=1 train").err
    assert "no loss reads the output 'total', so totals/amount, totals/hidden will not" in error
    alone = "model={inputs: input, outputs: output}", "dataset.task={objective: [], metrics: []}"
    error = cli("totals.yaml eval.metric=", *alone, "check").err
    assert "totals.yaml:26: nothing reads 'total'" in error
    assert "model.outputs=[output, total]" in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("model.inputs=[price]", "must have 'input'"),
        ("model.inputs=[input,price,age]", "reads the input 'age'"),
        ("model.inputs=[input,price,price]", "'price' is listed twice"),
        ("model.inputs=[input,price,labels]", "'labels' is the name of what a task learns"),
        ("model.inputs=[input,class]", "'class' cannot name an input"),
        ("model.outputs=[output,total,tax]", "no path to 'tax'"),
        ("model.outputs=[output,total,price]", "runs no layer on the way to 'price'"),
        ("dataset.task.objective.output=totl", "Did you mean 'total'?"),
        ("dataset.task.objective.target=tax", "totals.npz: has no array 'tax_train'"),
        ("dataset.task.objective.target=price", "'total' of N x 1 with the field 'price' of N x 2"),
        ("dataset.task.objective.target=boxes", "the task learns labels"),
        ("dataset.task.objective.target=y", "where one array stands for two"),
        ("dataset.task.objective.name=val_size", "keep val_ for validation"),
        ("dataset.task.objective.name=top1", "have a 'top1' already"),
        ("dataset.task.metrics.output=output eval.metric=", "of N x 10 with the field 'labels'"),
        ("dataset.input_shapes.price=3", "its 'price' is N x 2, and the network's input is N x 3"),
        ("dataset.input_shapes.prize=2", "'prize' is no further input"),
        ("dataset.path.train=photos", "the model needs the numbers 'total'"),
        ("system.search_path.run.inputs=photos", "needs 'price' with each image"),
    ],
)
def test_mistakes_are_named_before_any_work(cli, words, message):
    Path("photos/a").mkdir(parents=True)
    Path("photos/a/1.png").touch()
    assert message in cli(f"totals.yaml {words} train test", status=2).err
    assert not FOLDER.exists()


def test_a_split_is_never_completed_from_another(data):
    np.savez("totals.npz", **{k: v for k, v in data.items() if k != "price_val"})
    with pytest.raises(runner.UserError, match="no array 'price_val' beside 'x_val'"):
        Evaluate(Config("totals.yaml", "system.checkpoint.load="))


def test_a_count_under_those_keys_is_the_files_own(cli, tiny):
    words = "model.outputs=3", "model.layers.logits.num_outputs=$(model.outputs)"
    assert cli("tiny.yaml", *words, "check").out == "ok\n"
