"""The hooks that look at each step's metrics: to log them, and to catch a loss that diverges."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

from runner.errors import UserError
from runner.experiment.results import mark_finished, open_journal
from runner.report.journal import Journal
from runner.report.metrics import LOSS
from runner.training.hooks.base import Hook, Outcome
from runner.training.hooks.saving import Checkpointer
from runner.training.trainer import Diverged, StepResult, Trainer


class DivergenceCheck(Hook):
    """Fails the run at a loss that is not finite, before anything is logged or saved."""

    def after_steps(self, results: Sequence[StepResult]) -> None:
        for each in results:
            if not math.isfinite(each.metrics[LOSS]):
                raise Diverged(each.step, f"the loss is {each.metrics[LOSS]}")


class MetricLog(Hook):
    """Writes `metrics.jsonl` and TensorBoard's events into the folder that `checkpointer` holds."""

    def __init__(self, trainer: Trainer, checkpointer: Checkpointer) -> None:
        self._trainer, self._checkpointer = trainer, checkpointer
        self._journal: Journal | None = None

    @contextmanager
    def active(self) -> Iterator[None]:
        if (writer := self._checkpointer.writer) is None:
            yield
            return
        engine = self._trainer.engine
        self._journal = open_journal(
            engine.experiment, writer, engine.full_metadata(), engine.loaded
        )
        with closing(self._journal):
            try:
                yield
            except UserError:  # The steps before a bad example count, but their metrics are lost.
                self._journal.fill_to(self._trainer.progress.step)
                raise

    def after_steps(self, results: Sequence[StepResult]) -> None:
        if self._journal is not None:
            keys = StepResult._fields[:-1]
            rows = [dict(zip(keys, each, strict=False)) | each.metrics for each in results]
            self._journal.add(rows)

    def on_end(self, outcome: Outcome) -> None:
        if self._journal is not None and outcome == "finished":
            mark_finished(self._trainer.experiment)

    def add_validation(self, metrics: Mapping[str, float]) -> None:
        """Logs a validation of the current state."""
        if self._journal is not None:
            self._journal.add_validation(self._trainer.progress.step, metrics)
