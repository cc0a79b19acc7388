"""The Train session."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator
from pathlib import Path

from runner.checkpoint import hdf5
from runner.checkpoint.stored import Checkpoint, Progress
from runner.errors import RunError
from runner.lazy import Array, np
from runner.report.progress import meter
from runner.sessions.learning import Learning

log = logging.getLogger(__name__)

_SMOOTHING = 0.9
"""The share of a shown metric that a step keeps."""


class Train(Learning):
    """Trains a network, going on from the checkpoint that is configured.

    with Train(config) as session:
        session.train()
    """

    _saved: tuple[Progress, Path] | None = None

    def train(self) -> None:
        """Trains up to `system.max_epochs` or `system.max_steps`, and saves.

        Raises:
            RunError: The loss is no longer finite, or a checkpoint cannot be written.
        """
        if not (steps := self._steps_left()):
            log.info(
                "Training is already finished, at epoch %.4g and step %d. To go on, raise "
                "system.max_epochs or system.max_steps, or put reset-num-epochs before train.",
                *(self._progress.epoch, self._progress.step),
            )
            return
        self._announce()
        total = None if math.isinf(steps) else self._after(int(steps)).examples
        shown: dict[str, float] = {}
        with meter("train", total, done=self._progress.examples, keep=True) as bar:
            while self._steps_left():
                before = self._progress
                metrics = self._advance()
                if not math.isfinite(metrics["loss"]):
                    raise self._diverged(f"the loss is {metrics['loss']}")
                shown = {k: v + _SMOOTHING * (shown.get(k, v) - v) for k, v in metrics.items()}
                bar.advance(self._system.batch_size, self._status(shown))
                if self._is_save_due(before):
                    self._save()
        if path := self._save():
            log.info("Saved %s.", path)

    def state(self) -> Checkpoint:
        if self._saved and self._saved[0] == self._progress:
            return hdf5.read(self._saved[1])
        return super().state()

    def _steps_left(self) -> float:
        """Returns a whole number, or infinity."""
        system, limits = self._system, [math.inf]
        if system.max_steps is not None:
            limits.append(system.max_steps - self._progress.step)
        if system.max_epochs:
            examples = round(system.max_epochs * self._epoch_size, 6) - self._progress.examples
            limits.append(math.ceil(examples / system.batch_size))
        return max(0, min(limits))

    def _announce(self) -> None:
        if defaults := self._experiment.trainer.defaults_used():
            log.info("Using the default %s.", " and ".join(defaults))
        if self._start is not None:
            log.info("Going on from %s, at epoch %.4g.", self._start, self._progress.epoch)

    def _status(self, metrics: dict[str, float]) -> str:
        parts = (f"{k} {v:.4f}" if k == "loss" else f"{k} {v:.1%}" for k, v in metrics.items())
        return ", ".join((f"epoch {self._progress.epoch:.2f}", *parts))

    def _is_save_due(self, before: Progress) -> bool:
        saving = self._system.checkpoint.save
        if saving is None or saving.interval <= 0:
            return False
        period = saving.interval * self._epoch_size
        return self._progress.examples // period > before.examples // period

    def _save(self) -> Path | None:
        """Saves the current state, unless that is done or saving is off."""
        if self._system.checkpoint.save is None:
            return None
        progress = self._progress
        if self._saved is None or self._saved[0] != progress:
            epoch, past = divmod(progress.examples, self._epoch_size)
            ends_epoch = past < self._system.batch_size
            name = f"checkpoint-{epoch}" if ends_epoch else f"step-{progress.step}"
            folder = self._experiment.run_folder
            self._saved = (
                progress,
                folder.write(name, self._variables, self._sound(), self._record()),
            )
        return self._saved[1]

    def _sound(self) -> Iterator[tuple[str, Array]]:
        """Yields the variables. A step can ruin them while its own loss is still finite."""
        for name, array in self._saver.fetch(self._session):
            if array.dtype.kind == "f" and not np.isfinite(array).all():
                raise self._diverged(f"{name} holds NaN or infinity")
            yield name, array

    def _diverged(self, symptom: str) -> RunError:
        return RunError(
            f"training diverged at step {self._progress.step}: {symptom}. Earlier checkpoints are "
            "untouched. Lower train.learning_rate, give it warmup_epochs, or set train.clip_norm. "
            "The latest may be too far gone: system.checkpoint.load takes an epoch, or null."
        )
