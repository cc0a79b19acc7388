"""The hook that says so when training mostly waits for its input."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from runner.config.cores import usable_cores
from runner.training.hooks.base import Hook
from runner.training.trainer import StepResult, Trainer

log = logging.getLogger(__name__)

_SECONDS = 20.0
"""How long the steps that are judged together take. A brief stall is not worth a warning."""


class InputWait(Hook):
    """Warns once, if over half of a stretch of steps goes on waiting for batches."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._seconds, self._waited = trainer, 0.0, 0.0
        self._has_started = self._has_warned = False

    def after_steps(self, results: Sequence[StepResult]) -> None:
        if not self._has_started:  # The first batch can take long, with nothing read ahead.
            self._has_started = True
            return
        seconds = len(results) * self._trainer.step_size / results[0].speed
        self._seconds += seconds
        self._waited += seconds * self._trainer.input_wait
        if self._seconds < _SECONDS:
            return
        if self._waited > self._seconds / 2 and not self._has_warned:
            self._has_warned = True
            log.warning(
                "training waited for input for %.0f%% of the last %.0f s. %s",
                *(100 * self._waited / self._seconds, self._seconds, self._remedies()),
            )
        self._seconds = self._waited = 0.0

    def _remedies(self) -> str:
        """Returns those that apply to this run."""
        experiment, cores = self._trainer.experiment, usable_cores()
        settings = experiment.system.preprocess
        if (threads := settings.threads) < cores:
            text = f"Raise system.preprocess.num_threads from {threads} to the {cores} cores here."
        else:
            text = (
                f"Give it more CPU cores than {cores}, or on a slow disk raise "
                f"system.preprocess.num_threads from {threads}."
            )
        if experiment.source("train").image.varies_in_size:
            text += (
                " Smaller images decode faster, and the action `records` packs them into few files."
                " If all fit in memory once decoded, raise system.preprocess.cache from"
                f" {settings.cache:g} MiB."
            )
        return text
