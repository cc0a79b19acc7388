"""The Evaluate session."""

from __future__ import annotations

from collections.abc import Iterator

from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.engine.inference import load_for_inference, trained
from runner.engine.scoring import Scorer
from runner.experiment.experiment import Experiment
from runner.sessions.base import Session
from runner.tasks import Scores


class Evaluate(Session):
    """Scores checkpoints on the validation data.

    with Evaluate(config) as session:
        session.evaluate().metrics["top1"]
    """

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        experiment = Experiment.of(config)
        if isinstance(config, Config):
            experiment.evaluation.refuse_model("Evaluate")
        self._scorer = Scorer(*trained(experiment, start))
        self._engine = self._scorer.engine

    def evaluate(self) -> Scores:
        """Scores the loaded weights. Each example counts once, whatever the batch size."""
        return self._scorer.detailed(self._scorer.score())

    def evaluate_all(self) -> Iterator[tuple[float, Scores]]:
        """Loads each checkpoint of `eval.range` in turn, and yields its epoch and scores.

        A damaged one is passed over with a warning, unless all are.
        """
        for epoch, checkpoint in self._engine.experiment.epoch_checkpoints():
            load_for_inference(self._engine, checkpoint)
            yield epoch, self.evaluate()
