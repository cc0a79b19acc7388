"""The hook that validates during training, keeps the best state, and stops early."""

from __future__ import annotations

import logging
import re
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import cached_property

from runner.checkpoint import best
from runner.checkpoint.stored import VALIDATION_HOOK, Checkpoint, Metadata, Validation
from runner.config.changes import as_override, leaves
from runner.data.fields import IMAGE
from runner.experiment.experiment import Experiment
from runner.report.metrics import AMOUNT, LOSS
from runner.tasks import Scores
from runner.training.hooks.base import Ending, Hook
from runner.training.hooks.logs import MetricLog
from runner.training.hooks.saving import Checkpointer
from runner.training.settings import TrainSettings
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)

_COUNT = "examples"
_COMPRESSING_KEY = re.compile(r"^compress\.rules\.|\.(overrider|gate_params)\.")


class Validator(Hook):
    """Scores the network every `train.eval_interval` epochs.

    Only like is compared with like. No state is the best while scheduled updates still change the
    overriders, and a best score that was taken of another `_subject` is forgotten.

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
        if self._is_outdated():
            self._forget_best()
        if best.is_result(self._trainer.engine.metadata):  # The later validations are undone.
            state = replace(self._state, examples=self._trainer.progress.examples, stale=0)
            self._trainer.keep_hook_state(VALIDATION_HOOK, asdict(state))
        if not self.steps_to_pause():
            self._validate()

    def ending(self) -> Ending | None:
        state, chosen = self._state, self._trainer.experiment.evaluation.metric
        if not self._is_out_of_patience or self._is_outdated():
            return None
        if state.measure != self._measure(chosen or next(iter(state.scores))):
            return None
        return Ending("validation no longer improves", "raise train.early_stopping")

    def result(self) -> Checkpoint | None:
        """Returns the best state if the run has stopped early, and says which state goes on."""
        last, state = self._trainer.engine.metadata, self._state
        if not (self._stopping and state.stale and state.best is not None) or self._is_outdated():
            return None
        scale = self._trainer.experiment.task.scale_of(state.metric)
        score = f"{state.metric} {scale.format(state.best)}"
        if self.ending() is None:
            log.info("What follows uses the last state. An earlier one was the best: %s.", score)
            return None
        if (found := self._checkpointer.best_state()) is None:
            log.warning("the best state, with %s, is gone, so what follows uses the last.", score)
            return None
        epoch = found.metadata.progress.shown_epoch
        log.info("What follows uses the best state: %s, of epoch %.4g, %s.", found, epoch, score)
        return best.as_result(found, last)

    @property
    def _state(self) -> Validation:
        return self._trainer.engine.metadata.validation

    @property
    def _is_out_of_patience(self) -> bool:
        return self._stopping is not None and self._state.stale >= self._stopping.patience

    @cached_property
    def _subject(self) -> dict[str, object]:
        return _subject_of(self._trainer.experiment)

    def _measure(self, metric: str) -> tuple[str, str]:
        return metric, self._trainer.experiment.task.definition_of(metric)

    def _is_outdated(self) -> bool:
        """Tells whether the best score so far cannot be compared with those to come."""
        trainer, state = self._trainer, self._state
        if state.best is None:
            return False
        taken = trainer.engine.metadata.hooks.get(best.BEST_HOOK, {})
        interval = trainer.settings.validation_interval or 0
        # The first release kept no record of the best state's epoch.
        epoch = taken.get("epoch", state.examples / trainer.epoch_size - state.stale * interval)
        is_too_early = max(0, epoch) + 1e-6 < trainer.settled_epoch
        # Other validation data is no reason for a run that has stopped to go on.
        subject = {
            k: v for k, v in self._subject.items() if k != _COUNT or not self._is_out_of_patience
        }
        return is_too_early or not _agree(trainer.engine.metadata, subject)

    def _forget_best(self) -> None:
        log.info(
            "The best state had other overriders, inputs or scoring, so the best starts afresh."
        )
        examples = min(self._state.examples, self._trainer.progress.examples)
        state = replace(self._state, examples=examples, best=None, stale=0)
        self._trainer.keep_hook_state(VALIDATION_HOOK, asdict(state))
        self._checkpointer.set_best_aside()

    def _validate(self) -> None:
        trainer, epoch = self._trainer, self._trainer.progress.epoch
        scores = trainer.validate(self._between_batches)
        state, verdict = self._state_after(scores), ""
        if trainer.steps_to(trainer.settled_epoch):
            state, verdict = replace(state, best=None, stale=0), ", not yet fully compressed"
        if is_best := state.best is not None and not state.stale:
            trainer.keep_hook_state(best.BEST_HOOK, {"epoch": epoch, **self._subject})
            verdict = ", the best"
        loss = "" if LOSS in scores.metrics else f", loss {AMOUNT.format(scores.loss)}"
        log.info(
            "epoch %.4g, validation %s%s%s", trainer.progress.shown_epoch, scores, loss, verdict
        )
        self._log.add_validation(scores.with_further)
        trainer.keep_hook_state(VALIDATION_HOOK, asdict(state))
        trainer.note_validation(state.stale)
        if is_best:
            self._checkpointer.save_best()

    def _state_after(self, scores: Scores) -> Validation:
        metric, definition = self._measure(scores.ranking.metric)
        past = self._state
        if past.scores and past.measure != (metric, definition):
            log.info("Earlier validations went by another measure, so the best starts afresh.")
            past = Validation()
        scale = scores.ranking.scales[metric]
        margin = self._stopping.min_delta if self._stopping else 0
        is_better = scores.merit > scale.merit(past.best) + margin
        value, stale = (scores.metrics[metric], 0) if is_better else (past.best, past.stale + 1)
        examples = self._trainer.progress.examples
        return Validation(
            examples, scores.with_further, metric, scale.percentage, value, stale, definition
        )


def resuming_point(experiment: Experiment, start: Checkpoint | None) -> Checkpoint | None:
    """Returns `start`, or where its run stopped early if `experiment` only carries that run on.

    So more patience gives what a run that had it from the beginning would give.
    """
    start = start or experiment.checkpoint()
    if start is None or start.is_named or not best.is_result(start.metadata):
        return start
    if not _agree(start.metadata, _subject_of(experiment)):
        return start
    return best.stopping_point(start, experiment.run_folder) or start


def _subject_of(experiment: Experiment) -> dict[str, object]:
    """Returns, as JSON data, what must stay the same for validations to be compared."""
    settings = leaves(experiment.config.to_yaml()).items()
    compressing = sorted((k, as_override(v)) for k, v in settings if _COMPRESSING_KEY.search(k))
    subject: dict[str, object] = {
        "overriders": zlib.crc32(repr(compressing).encode()),
        "input": list(experiment.network.shapes.get(IMAGE, ())),
        "mirror": experiment.evaluation.mirror,
    }
    if experiment.section(TrainSettings).validation_interval:
        declared = experiment.dataset.declared_count("validate")
        subject[_COUNT] = declared or len(experiment.source("validate"))
    return subject


def _agree(metadata: Metadata, subject: dict[str, object]) -> bool:
    """Tells whether a state's best score was taken of `subject`, as far as that is known."""
    taken = metadata.hooks.get(best.BEST_HOOK, {})
    taken = {"mirror": False, **taken} if taken else {}  # Earlier releases never mirrored.
    return all(taken.get(key, value) == value for key, value in subject.items())
