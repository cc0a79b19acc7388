"""Validation in the course of training."""

from __future__ import annotations

import logging
from collections.abc import Callable

from runner.checkpoint.stored import Checkpoint, Validation
from runner.errors import UserError
from runner.report.metrics import is_fraction, merit
from runner.sessions.evaluate import Evaluate
from runner.tasks import Scores

log = logging.getLogger(__name__)


class Validator(Evaluate):
    """Scores one state of a run after another."""

    def score(self, state: Checkpoint) -> float:
        """Returns the first metric of `state`."""
        self._load(state)
        name, value = next(iter(self.evaluate().metrics.items()))
        if not is_fraction(name):
            raise UserError(f"a search goes by a fraction, and this task's first metric is {name}.")
        return value

    def validate(
        self, state: Checkpoint, between_batches: Callable[[], None]
    ) -> tuple[Validation, Scores]:
        """Returns the validation metadata of `state`, brought up to date, and all its scores."""
        self._load(state)
        self._start = None  # It is a copy of all the state, and too large to keep.
        progress, past = state.metadata.progress, state.metadata.validation
        scores = self._score(between_batches)
        metric, score = next(iter(scores.metrics.items()))
        stopping = self._experiment.trainer.early_stopping
        margin = stopping.min_delta if stopping else 0
        if past.metric != metric:  # Another metric's best says nothing of this one's.
            past = Validation()
        bar = merit({} if past.best is None else {metric: past.best})
        is_better = merit(scores.metrics) > bar + margin
        log.info("epoch %.4g, validation %s%s", progress.epoch, scores, ", the best" * is_better)
        if is_better:
            return Validation(progress.examples, metric, score, score), scores
        return Validation(progress.examples, metric, score, past.best, past.stale + 1), scores
