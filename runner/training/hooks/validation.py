"""The hook that validates during training, keeps the best state, and stops early."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import asdict

from runner.checkpoint.stored import VALIDATION_HOOK, Validation
from runner.report.metrics import AMOUNT, LOSS
from runner.tasks import Scores
from runner.training.hooks.base import Ending, Hook
from runner.training.hooks.logs import MetricLog
from runner.training.hooks.saving import Checkpointer
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


class Validator(Hook):
    """Scores the network every `train.eval_interval` epochs.

    Args:
        between_batches: May interrupt a validation. That is then due again when the run resumes.
    """

    def __init__(
        self,
        trainer: Trainer,
        metric_log: MetricLog,
        checkpointer: Checkpointer,
        between_batches: Callable[[], None],
    ) -> None:
        self._trainer, self._log, self._checkpointer = trainer, metric_log, checkpointer
        self._between_batches, self._stopping = between_batches, trainer.settings.early_stopping

    def steps_to_pause(self) -> float:
        interval = self._trainer.settings.validation_interval
        return self._trainer.steps_to_multiple(interval, since=self._state.examples)

    def on_pause(self) -> None:
        if self.steps_to_pause():
            return
        scores = self._trainer.validate(self._between_batches)
        state = self._state_after(scores)
        loss = "" if LOSS in scores.metrics else f", loss {AMOUNT.format(scores.loss)}"
        verdict = "" if state.stale else ", the best"
        log.info(
            "epoch %.4g, validation %s%s%s", self._trainer.progress.epoch, scores, loss, verdict
        )
        self._log.add_validation(scores.with_loss)
        self._trainer.keep_hook_state(VALIDATION_HOOK, asdict(state))
        if not state.stale:
            self._checkpointer.save_best()

    def ending(self) -> Ending | None:
        state, chosen = self._state, self._trainer.experiment.evaluation.metric
        if self._stopping is None or state.stale < self._stopping.patience:
            return None
        if state.measure != self._measure(chosen or next(iter(state.scores))):
            return None
        return Ending("validation no longer improves", "raise train.early_stopping")

    @property
    def _state(self) -> Validation:
        return self._trainer.engine.metadata.validation

    def _measure(self, metric: str) -> tuple[str, str]:
        return metric, self._trainer.experiment.task.definition_of(metric)

    def _state_after(self, scores: Scores) -> Validation:
        metric, definition = self._measure(scores.ranking.metric)
        past = self._state
        if past.scores and past.measure != (metric, definition):
            log.info("Earlier validations went by another measure, so the best starts afresh.")
            past = Validation()
        scale = scores.ranking.scales[metric]
        margin = self._stopping.min_delta if self._stopping else 0
        is_better = scores.merit > scale.merit(past.best) + margin
        best, stale = (scores.metrics[metric], 0) if is_better else (past.best, past.stale + 1)
        examples = self._trainer.progress.examples
        return Validation(
            examples, scores.with_loss, metric, scale.percentage, best, stale, definition
        )
