"""Actions that run a trained network."""

from __future__ import annotations

import logging
from pathlib import Path

from runner import atomic
from runner.cli.run import ACTIONS, Asset, Run
from runner.config import syntax
from runner.report.tables import Table
from runner.sessions.evaluate import Evaluate
from runner.sessions.test import Test

log = logging.getLogger(__name__)


@ACTIONS.register(
    "eval", needs=Asset.NETWORK | Asset.VALIDATION_DATA | Asset.WEIGHTS, workers="together"
)
def evaluate(run: Run) -> None:
    """Score the checkpoint on the validation data."""
    with Evaluate(run.experiment, run.state) as session:
        run.scores = session.evaluate()
    print(run.scores, flush=True)


@ACTIONS.register(
    "eval-all",
    needs=Asset.NETWORK | Asset.VALIDATION_DATA | Asset.EPOCH_CHECKPOINTS,
    workers="together",
)
def evaluate_all(run: Run) -> None:
    """Score each epoch's checkpoint within eval.range, into eval_all.csv."""
    path, rows = Path("eval_all.csv"), []
    _, first = next(run.experiment.epoch_checkpoints())
    with Evaluate(run.experiment, first) as session:
        for epoch, scores in session.evaluate_all():
            print(f"epoch {epoch}, {scores}", flush=True)
            rows.append((epoch, *scores.metrics.values()))
            if run.is_chief:
                atomic.write_text(path, Table(("epoch", *scores.metrics), rows).as_csv())
    log.info("Wrote %s.", path)


@ACTIONS.register("test", needs=Asset.NETWORK | Asset.TEST_IMAGES | Asset.WEIGHTS)
def test(run: Run) -> None:
    """Predict for the images in system.search_path.run.inputs, into predictions.yaml."""
    with Test(run.experiment, run.state) as session:
        predictions = session.predict()
    path = Path(run.experiment.system.search_path.run.outputs[0], "predictions.yaml").expanduser()
    atomic.write_text(path, syntax.dump(predictions))
    log.info("Wrote %s.", path)
