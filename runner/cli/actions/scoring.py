"""Actions that run a trained network."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner import outputs
from runner.cli.action import ACTIONS, Asset, Line
from runner.config.language import syntax
from runner.engine import embedding
from runner.engine.inference import trained
from runner.engine.testing import Guess, Tester
from runner.experiment import results
from runner.experiment.experiment import Experiment
from runner.export.scoring import ExportScorer
from runner.lazy import Array, np
from runner.report import pictures
from runner.report.metrics import FRACTION
from runner.report.tables import Formatted, Table
from runner.sessions.evaluate import Evaluate
from runner.tasks import Scores, Task
from runner.training.settings import TrainSettings

log = logging.getLogger(__name__)

_MOST_CLASSES = 5
_MIRRORED = "Each image counts with its mirror image (eval.mirror), unlike in test and exports."


def _eval_needs(experiment: Experiment) -> Asset:
    return Asset.NOTHING if experiment.evaluation.model else Asset.WEIGHTS


@ACTIONS.register(
    "eval", Asset.NETWORK | Asset.VALIDATION_DATA, also_needs=_eval_needs, workers="together"
)
def evaluate(line: Line) -> Scores:
    """Score the checkpoint on the validation data, and keep that as eval.json in the run folder.
    With eval.model, score that exported file instead."""
    if line.experiment.evaluation.model:
        return _evaluate_export(line.experiment)
    state = line.current()
    with Evaluate(line.experiment, state) as session:
        line.scores = session.evaluate()
    _show(line.scores, line.experiment.task, _MIRRORED * line.experiment.evaluation.mirror)
    if line.is_chief:
        results.store_results(line.experiment.as_trained(state), state, line.scores)
    if line.is_chief and state is not None:
        for name, hook in line.experiment.section(TrainSettings).named_hooks().items():
            hook.after_eval(line.experiment, state, name)
    return line.scores


def _evaluate_export(experiment: Experiment) -> Scores:
    """These scores are not the checkpoint's, so neither the run nor later actions get them."""
    scorer = ExportScorer(experiment)
    scores = scorer.score()
    _show(scores, experiment.task, f"These are the scores of {scorer.subject}.")
    return scores


def _show(scores: Scores, task: Task, note: str = "") -> None:
    """Prints the main line of metrics, and then what helps to read it.

    Scripts look for the line that starts with the first metric's name, so classes are indented.
    """
    print(scores)
    ranking, first = scores.ranking, next(iter(scores.metrics))
    if scores.interval:
        low, high = map(ranking.scales[first].format, scores.interval)
        print(f"95% interval of the first metric: {low} to {high}")
    if others := {k: x for k, x in scores.with_further.items() if k not in scores.metrics}:
        print(ranking.format_all(others))
    if note:
        print(note)
    classes, heading = scores.worst_classes, "classes, worst first"
    if not task.lists_every_class:
        classes, heading = [x for x in classes[:_MOST_CLASSES] if x.value != 1], "worst classes"
    rows = []
    for name, value, examples in classes:
        values = [value or 0, *(each[name] for each in scores.further_by_class.values())]
        rows.append((f"  {name}", *(Formatted(x, FRACTION.format(x)) for x in values), examples))
    if rows:
        print()
        score, count = task.class_columns
        Table((heading, score, *scores.further_by_class, count), rows).show()
    sys.stdout.flush()


def _refuse_export(experiment: Experiment) -> Asset:
    experiment.evaluation.refuse_model("eval-all")
    return Asset.NOTHING


@ACTIONS.register(
    "eval-all",
    needs=Asset.NETWORK | Asset.VALIDATION_DATA | Asset.EPOCH_CHECKPOINTS,
    also_needs=_refuse_export,
    workers="together",
)
def evaluate_all(line: Line) -> dict[float, Scores]:
    """Score each epoch's checkpoint within eval.range, into eval_all.csv and eval_all.png."""
    path, rows, found = Path("eval_all.csv"), [], {}
    _, first = next(line.experiment.epoch_checkpoints())
    with Evaluate(line.experiment, first) as session:
        for epoch, scores in session.evaluate_all():
            print(f"epoch {epoch}, {scores}", flush=True)
            found[epoch] = replace(scores, verdicts={})
            rows.append((epoch, *scores.metrics.values()))
            if line.is_chief:
                outputs.write_text(path, Table(("epoch", *scores.metrics), rows).as_csv())
    if line.is_chief:
        shown = scores.ranking.shown(scores.with_loss)
        curves = {k: [each.with_loss[k] for each in found.values()] for k in shown}
        pictures.curves(path.with_suffix(".png"), list(found), curves, scores.ranking.scales)
    if line.experiment.evaluation.mirror:
        print(_MIRRORED)
    print(f"best epoch: {max(found, key=lambda epoch: found[epoch].merit)}", flush=True)
    log.info("Wrote %s and %s.", path, path.with_suffix(".png"))
    return found


@ACTIONS.register("test", needs=Asset.NETWORK | Asset.TEST_IMAGES | Asset.WEIGHTS)
def test(line: Line) -> dict[str, Any]:
    """Predict for the images in system.search_path.run.inputs, into predictions.yaml. A classifier
    also writes probabilities into predictions.csv, a detector draws its boxes, and a segmenter
    writes masks."""
    folder, predictions, likeliest = _outputs_folder(line), {}, {}
    tester = Tester(*trained(line.experiment, line.state))
    with closing(tester.engine):
        for path, answer in tester.answers(folder):
            predictions[path] = answer.data
            if answer.probabilities is not None:
                likeliest[path] = tester.likeliest(answer)
    texts = {"predictions.yaml": syntax.dump(predictions)}
    if likeliest:
        texts["predictions.csv"] = _table_of(likeliest).as_csv()
    for name, text in texts.items():
        outputs.write_text(folder / name, text)
        log.info("Wrote %s.", folder / name)
    return predictions


def _table_of(likeliest: Mapping[str, Sequence[Guess]]) -> Table:
    """Returns a row for each path, with a class and its probability for each of its guesses."""
    places = ["", *range(2, 1 + max(map(len, likeliest.values())))]
    columns = ["path", *(f"{name}{n}" for n in places for name in ("class", "probability"))]
    rows = (
        [path, *(cell for name, chance in guesses for cell in (name, f"{chance:.6g}"))]
        for path, guesses in likeliest.items()
    )
    return Table(columns, [row + [""] * (len(columns) - len(row)) for row in rows])


@ACTIONS.register(
    "embed", needs=Asset.NETWORK | Asset.TEST_IMAGES | Asset.WEIGHTS, needs_classes=False
)
def embed(line: Line) -> dict[str, Array]:
    """Write the features of the images that test reads into embeddings.npz, beside its outputs."""
    path = _outputs_folder(line) / "embeddings.npz"
    arrays = embedding.embed(line.experiment, line.state)
    with outputs.replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, paths=arrays["paths"], features=arrays["features"])
    log.info("Wrote %s: %d images, with %d features each.", path, *arrays["features"].shape)
    return arrays


def _outputs_folder(line: Line) -> Path:
    return Path(line.experiment.system.search_path.run.outputs[0]).expanduser()
