"""The hook that saves checkpoints: when it does, and under which names."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.checkpoint.best import find_best, is_best
from runner.checkpoint.folder import BEST
from runner.checkpoint.formats import hdf5
from runner.checkpoint.saver import bytes_of
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.checkpoint.writer import CheckpointWriter
from runner.config import system
from runner.errors import UserError
from runner.training.hooks.base import Hook
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


class Checkpointer(Hook):
    """Holds the run folder while the loop runs, and saves as `system.checkpoint.save` says.

    Attributes:
        writer: What holds the folder. It is None in a process that writes nothing.
        saves_at_end: Whether leaving the loop saves the last state.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._settings = trainer.experiment.system.checkpoint.save or system.Saving(interval=0)
        self._checked = trainer.progress.examples
        self._saved_at = time.monotonic()
        self._last: tuple[Metadata, Path] | None = None
        self._best: Checkpoint | None = None
        self.writer: CheckpointWriter | None = None
        self.saves_at_end = True

    @contextmanager
    def active(self) -> Iterator[None]:
        if not self._trainer.writes:
            yield
            return
        experiment = self._trainer.experiment
        load = experiment.system.checkpoint.load
        with CheckpointWriter(experiment.run_folder, self._settings, load) as self.writer:
            self._prepare(self.writer)
            try:
                yield
            except UserError:  # The steps before a bad example are sound.
                self.save()
                raise
            if self.saves_at_end:
                self.save_and_wait()

    def steps_to_pause(self) -> float:
        return self._trainer.steps_to_multiple(self._settings.interval, since=self._checked)

    def on_pause(self) -> None:
        if self.writer is not None:
            self.writer.check()
        minutes = self._settings.minutes
        is_overdue = minutes is not None and time.monotonic() - self._saved_at >= 60 * minutes
        if not self.steps_to_pause() or (
            is_overdue and self._checked < self._trainer.progress.examples
        ):
            self.save()
        self._checked = self._trainer.progress.examples

    def save(self) -> None:
        """Starts to save the current state in the background, unless it has been saved."""
        trainer, metadata = self._trainer, self._trainer.engine.metadata
        if self.writer is None or (self._last is not None and self._last[0] == metadata):
            return
        epoch, past = divmod(trainer.progress.examples, trainer.epoch_size)
        ends_epoch = epoch and past < trainer.step_size
        name = f"checkpoint-{epoch}" if ends_epoch else f"step-{trainer.progress.step}"
        self._last = metadata, self.writer.save(name, trainer.snapshot)
        self._saved_at = time.monotonic()

    def save_and_wait(self) -> None:
        """Saves the current state, and names the file once it is on disk."""
        self.save()
        if self.writer is not None and self._last is not None:
            self.writer.wait()
            log.info("Saved %s.", self._last[1])

    def save_best(self) -> None:
        """Starts to save the current state as `best`, or holds it if nothing is written here."""
        if self.writer is not None:
            self.writer.save(BEST, self._trainer.snapshot, is_latest=False)
        elif self._trainer.settings.early_stopping:
            self._best = self._trainer.snapshot()

    def best_state(self) -> Checkpoint | None:
        """Returns the state that has scored best in this run, if it is still to be had."""
        experiment, engine = self._trainer.experiment, self._trainer.engine
        for each in (self._best, engine.loaded):
            if each is not None and is_best(each.metadata, engine.metadata):
                return each
        return find_best(engine.metadata, [experiment.run_folder, *experiment.checkpoint_folders()])

    def set_best_aside(self) -> None:
        """Moves `best` to `earlier-<n>`, where nothing takes it for this run's."""
        path = self._trainer.experiment.run_folder.files().get(BEST)
        if self.writer is None or path is None:
            return
        if (loaded := self._trainer.engine.loaded) and loaded.path == path:
            self.save()  # After a kill, the line could not load `best` again.
        self.writer.wait()
        self.writer.set_aside([path])

    def saved_state(self) -> Checkpoint | None:
        """Returns the last save if it is the current state, which spares a copy in memory."""
        if self._last is None or self._last[0] != self._trainer.engine.metadata:
            return None
        return hdf5.read(self._last[1])

    def _prepare(self, writer: CheckpointWriter) -> None:
        """Sees that the folder has room, and moves aside what this run could overwrite."""
        trainer, engine, interval = self._trainer, self._trainer.engine, self._settings.interval
        epochs = trainer.steps_left() * trainer.step_size / trainer.epoch_size
        size = sum(map(bytes_of, engine.variables.values())) + len(engine.yaml)
        writer.check_room(size, epochs / interval if interval > 0 else 1)
        writer.make_way(engine.metadata, trainer.snapshot)
