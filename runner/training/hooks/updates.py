"""The hook that updates overriders, as `compress.update` schedules it."""

from __future__ import annotations

from runner.training.hooks.base import Hook
from runner.training.trainer import Trainer


class OverriderUpdates(Hook):
    """It needs no state: a checkpoint is only ever saved after the update that is due."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._compression = trainer, trainer.experiment.compression
        self._plan_next()

    def steps_to_pause(self) -> float:
        return self._due - self._trainer.progress.step

    def on_pause(self) -> None:
        if not self.steps_to_pause():
            self._trainer.update_overriders(self._compression.ramp(self._trainer.progress.epoch))
            self._plan_next()

    def _plan_next(self) -> None:
        progress = self._trainer.progress
        steps = self._trainer.steps_to(self._compression.next_update(progress.epoch))
        self._due = progress.step + max(1, steps)
