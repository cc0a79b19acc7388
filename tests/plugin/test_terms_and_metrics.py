import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import runner
from runner import UserError
from runner.plugin import Metric, Scale, Task, Term, register, tf
from tests.test_docs import documented_plugins
from tests.tools import assert_same_arrays, latest, trained

pytestmark = pytest.mark.grappler(False)

SIZE = """
model:
    outputs: [output, size]
    layers.head: {type: fully_connected, num_outputs: 1, activation_fn: null}
    graph:
        - {from: input, with: [conv, pool, flat, logits], to: output}
        - {from: flat, with: head, to: size}
"""


@pytest.fixture
def sized(tiny):
    """Gives each blob a `size`, and the network an output for it."""
    data = dict(np.load("blobs.npz"))
    sizes = {f"size_{split}": data[f"x_{split}"].mean((1, 2)) / 255 for split in ("train", "val")}
    np.savez("blobs.npz", **data, **sizes)
    Path("size.yaml").write_text(SIZE)
    return "size.yaml"


@pytest.fixture
def documented():
    Path("mine.py").write_text(documented_plugins())
    runner.Config("mine.py", allow_code=True)


def test_the_term_of_the_docs_is_half_the_squared_error_up_to_its_delta(sized, documented):
    huber = "dataset.task.objective={type: huber, output: size, delta: %s, weight: 2}"
    plain = trained(sized, "dataset.task.objective={type: squared_error, output: size}")
    assert_same_arrays(trained(sized, huber % 100), plain, 1e-6)
    name = "tiny/head/weights"
    assert abs(trained(sized, huber % 0.001)[name] - plain[name]).max() > 0.01


def test_the_metric_of_the_docs_is_a_plain_number_that_should_fall(cli, tiny, documented):
    line = "tiny.yaml dataset.task.metrics=perplexity eval.metric=perplexity train.eval_interval=1"
    scores = runner.run(*line.split(), "train", "eval")["eval"]
    assert scores.metrics["perplexity"] == pytest.approx(np.exp(scores.loss), rel=1e-5)
    assert f"perplexity: {scores.metrics['perplexity']:#.4g} [" in str(scores)
    assert latest(tiny).metadata.validation.best == scores.metrics["perplexity"]
    assert "best epoch: 2" in cli(f"{line} eval-all").out
    stored = json.loads((tiny / "eval.json").read_text())
    assert stored["scales"]["perplexity"] == {"higher_is_better": False, "percentage": False}


def test_a_heavier_term_starts_the_best_afresh_and_is_not_swept(cli, tiny, sized):
    line = f"tiny.yaml {sized} eval.metric=loss train.early_stopping=1 train.learning_rate=0"
    term = "dataset.task.objective={type: squared_error, output: size, weight: %d}"
    assert "afresh" not in cli(f"{line} system.max_epochs=3", term % 1, "train").err
    assert "starts afresh" in cli(f"{line} system.max_epochs=3", term % 50, "train").err
    assert latest(tiny).metadata.validation.stale == 0
    assert (tiny / "earlier-1/best.hdf5").exists()
    words = term % 1, "sweep.space.dataset.task.objective.weight=[0,2]", "sweep"
    assert "cannot be ranked by it" in cli(line, *words, status=2).err


def test_a_metric_cannot_change_what_the_next_one_gets(sized):
    judge = lambda self, x, y: np.subtract(x, y, out=x)
    register("mine")(type("Mine", (Metric,), {"judge": judge, "scale": SCALE}))
    entries = "[{type: mae, output: size}, {type: mine, output: size}, "
    entries += "{type: mae, output: size, name: again}]"
    words = sized, f"dataset.task.metrics={entries}", "system.checkpoint.load=", "eval"
    metrics = runner.run("tiny.yaml", *words)["eval"].metrics
    assert metrics["again"] == metrics["size_mae"]


class Both(Task):
    learns = "labels", "size"
    surprise = Scale(higher_is_better=False, percentage=False)

    def output_shape(self, classes):
        return {"output": (classes.count,), "size": (1,)}

    def losses(self, outputs, targets):
        entropy = tf.nn.sparse_softmax_cross_entropy_with_logits(
            targets["labels"], outputs["output"]
        )
        return entropy + tf.square(outputs["size"] - targets["size"])[:, 0]

    def predict(self, outputs):
        return {"output": tf.nn.log_softmax(outputs["output"])}

    def judge(self, predictions, targets):
        return -predictions["output"][np.arange(len(targets["size"])), targets["labels"]]

    def score(self, verdicts):
        return {"surprise": np.mean(verdicts), "share": 0.5, "some_error": 0.5}


def test_a_task_takes_outputs_and_fields_by_name_and_declares_its_scales(cli, tiny, sized):
    register("both")(Both)
    built_in = trained(sized, "dataset.task.objective={type: squared_error, output: size}")
    out = cli(f"tiny.yaml {sized} dataset.task.type=both train eval-all").out
    assert_same_arrays(dict(latest(tiny).arrays()), built_in, 1e-6)
    first, second = (float(line.split()[3][:-1]) for line in out.splitlines()[:2])
    assert first != second
    assert out.endswith(
        f"share: 50.00%, some_error: 0.5000 [23 images]\nbest epoch: {1 + (second < first)}\n"
    )
    error = cli(f"tiny.yaml {sized} dataset.task.type=both eval.metric=shar eval", status=2).err
    assert "Did you mean 'share'?" in error


def test_test_gives_a_tasks_answer_beside_the_outputs_that_it_does_not_read(sized):
    members = {"output_shape": lambda *_: {"size": (1,)}, "describe": lambda *_: ["small"]}
    register("mine")(type("Mine", (Both,), members))
    Image.new("L", (6, 6)).save("a.png")
    words = (
        "dataset.task.type=mine",
        "system={checkpoint.load: null, search_path.run.inputs: a.png}",
    )
    (found,) = runner.run("tiny.yaml", sized, *words, "test")["test"].values()
    assert (found["size"], len(found["output"])) == ("small", 3)


class Shifted(Task):
    """Its loss refuses the label 0, which padding has."""

    output_shape = lambda self, classes: (3,)
    losses = lambda self, y, labels: tf.nn.sparse_softmax_cross_entropy_with_logits(labels - 1, y)
    judge = lambda self, predictions, labels: predictions.argmax(1) == labels - 1
    score = lambda self, verdicts: {"accuracy": np.mean(verdicts)}


def test_a_loss_that_refuses_a_target_costs_no_score(tiny, capsys):
    register("mine")(Shifted)
    words = "tiny.yaml", "dataset.task.type=mine", "system.checkpoint.load=", "eval"
    scores = runner.run(*words)["eval"]
    assert (scores.count, np.isnan(scores.loss)) == (23, True)
    assert "the validation loss is NaN, since it fails at" in capsys.readouterr().err
    data = dict(np.load("blobs.npz"))
    np.savez("blobs.npz", **data | {"y_val": np.maximum(data["y_val"], 1)})
    assert 0 < runner.run(*words)["eval"].loss < 5


def test_a_metric_refuses_predictions_of_another_shape(sized):
    predict = lambda self, outputs: {"size": outputs["size"][:, 0]}
    register("mine")(type("Mine", (Both,), {"predict": predict}))
    task = "dataset.task={type: mine, metrics: {type: mae, output: size}}"
    with pytest.raises(UserError, match="'size' of N with the field 'size' of N x 1"):
        runner.run("tiny.yaml", sized, task, "system.checkpoint.load=", "eval")


@pytest.mark.parametrize("learns", [("labels", "values"), ("input",)])
def test_fields_that_cannot_be_told_apart_are_refused(learns):
    with pytest.raises(UserError, match="Only the first can be one of"):
        register("mine")(type("Mine", (Both,), {"learns": learns}))


def test_a_term_without_a_target_penalises_an_output(tiny):
    losses = lambda self, outputs, targets: tf.reduce_sum(outputs, 1) if targets is None else 0
    register("mine")(type("Mine", (Term,), {"losses": losses}))
    name, step = "tiny/logits/biases/Momentum", "system.max_steps=1"
    found = trained(step, "dataset.task.objective={type: mine, target: null, weight: 0.5}")
    np.testing.assert_allclose(found[name] - trained(step)[name], 0.5, atol=1e-6)


SCALE = Scale(higher_is_better=True, percentage=True)


@pytest.mark.parametrize(
    ("base", "members", "message"),
    [
        (Term, {"losses": lambda self, x, y: x}, "Mine.losses gives .* a number for each example"),
        (Metric, {"judge": lambda self, x, y: y}, "Mine needs a scale"),
        (Metric, {"judge": lambda self, x, y: x[:, :1] == y, "scale": SCALE}, r"\(8, 8\).* one"),
        (Metric, {"judge": lambda self, x, y: 1, "scale": SCALE}, "a verdict for each example"),
        (
            Metric,
            {"judge": lambda self, x, y: y, "scale": SCALE, "score": lambda *_: {}},
            "a number",
        ),
    ],
)
def test_their_mistakes_are_named(tiny, base, members, message):
    key = "objective" if base is Term else "metrics"
    with pytest.raises(UserError, match=message):
        register("mine")(type("Mine", (base,), members))
        runner.run("tiny.yaml", f"dataset.task.{key}=mine", "system.checkpoint.load=", "eval")
