"""Validation in the course of training."""

from __future__ import annotations

import logging
from collections.abc import Callable

from runner.checkpoint.stored import Checkpoint, Validation
from runner.sessions.evaluate import Evaluate
from runner.tasks import Scores

log = logging.getLogger(__name__)


class Validator(Evaluate):
    """Scores one state of a run after another."""

    def score(self, state: Checkpoint) -> float:
        """Returns the first metric of `state`."""
        self._load(state)
        return next(iter(self.evaluate().metrics.values()))

    def validate(
        self, state: Checkpoint, between_batches: Callable[[], None]
    ) -> tuple[Validation, Scores]:
        """Returns the validation record of `state`, brought up to date, and all its scores."""
        self._load(state)
        self._start = None  # It is a copy of all the state, and too large to keep.
        progress, past = state.record.progress, state.record.validation
        scores = self._score(between_batches)
        metric, score = next(iter(scores.metrics.items()))
        stopping = self._experiment.trainer.early_stopping
        is_better = past.best is None or score > past.best + (stopping.min_delta if stopping else 0)
        log.info("epoch %.4g, validation %s%s", progress.epoch, scores, ", the best" * is_better)
        if is_better:
            return Validation(progress.examples, metric, score, score), scores
        return Validation(progress.examples, metric, score, past.best, past.stale + 1), scores
