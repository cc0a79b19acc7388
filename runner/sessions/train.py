"""The Train session."""

from __future__ import annotations

import logging
import math
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial

from runner.checkpoint.formats import hdf5
from runner.checkpoint.saver import bytes_of
from runner.checkpoint.stored import Checkpoint
from runner.checkpoint.writer import CheckpointWriter
from runner.config.config import Config
from runner.control import commands, signals
from runner.control.job import Job
from runner.errors import UserError
from runner.experiment import recording
from runner.experiment.experiment import Experiment
from runner.report.journal import Journal
from runner.report.progress import meter
from runner.sessions.tuning import Tuning
from runner.training.hooks import narration
from runner.training.hooks.saving import Saves
from runner.training.pace import Pace
from runner.training.trainer import Diverged, Stepped

log = logging.getLogger(__name__)

_SMOOTHING = 0.9
"""The share of a shown metric that a step keeps."""


class _Interrupted(Exception):
    """A request to stop came during validation, which resuming then repeats."""


class Train(Tuning):
    """Trains a network, going on from the checkpoint that is configured.

    with Train(config) as session:
        session.train()
    """

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        super().__init__(config, start)
        run = self._metadata.run or uuid.uuid4().hex
        author = replace(self._experiment.author, action="train")
        self._metadata = replace(self._metadata, run=run, author=author, layout=str(self._layout))
        self._commands: dict[str, commands.Command] = {"attach_debugger": self._debug}
        self._shown: dict[str, float] = {}
        self._saves: Saves | None = None
        self._journal: Journal | None = None

    def register_command(self, name: str, function: Callable[[Train], object]) -> None:
        """Has creating `commands/<name>` in the run folder call `function` with this session."""
        self._commands[commands.spelling(name)] = partial(function, self)

    def train(self) -> bool:
        """Trains up to `system.max_epochs` or `system.max_steps`, and saves.

        Returns:
            False if a command ended the run before that.

        Raises:
            RunError: The loss is no longer finite, or a checkpoint cannot be written.
            SystemExit: After saving, for SIGINT or SIGTERM.
        """
        if not (self._has_work() or self._is_validation_due()):
            narration.explain_idleness(self._progress, has_stopped_early=bool(self._steps_left()))
            return True
        narration.announce(self._experiment.trainer, self._start, self._current_metadata())
        with signals.deferred() as requests, self._saving() as saves:
            folder = self._experiment.run_folder.path if self._writes else None
            job = Job(folder, requests, self._status, self._commands, self._team.gather)
            try:
                with suppress(_Interrupted):
                    self._loop(job, saves)
            except UserError:  # The steps before a bad example are sound.
                if self._journal is not None:
                    self._journal.fill_to(self._progress.step)
                self._save(saves)
                raise
            if job.saves_at_end:
                self._save(saves, report=True)
            is_finished = not (self._has_work() or self._is_validation_due())
            job.beat(self._progress.step, "finished" if is_finished else "stopped", now=True)
        if not is_finished:
            log.info("Stopped at step %d. Repeat the command to go on.", self._progress.step)
        elif self._steps_left():
            log.info("Stopping early, since validation no longer improves.")
        if number := job.stop_signal or requests.stop:
            signals.stop_now(number)
        return not job.must_stop

    def state(self) -> Checkpoint:
        if self._saves is None:
            return super().state()
        if self._saves.last and self._saves.last[0] == self._metadata:
            return hdf5.read(self._saves.last[1])
        return self._snapshot()

    def _loop(self, job: Job, saves: Saves) -> None:
        pace = Pace(self._system.run_timeout())
        with meter("train", self._last_example(), done=self._progress.examples, keep=True) as bar:
            self._validate_if_due(job, saves)
            while self._has_work() and not job.must_stop:
                to_save = self._steps_to_cross(saves.interval, self._progress.examples)
                to_update = self._steps_to_update()
                pauses = self._steps_left(), to_save, to_update, self._steps_to_validate()
                steps = int(min(*pauses, *self._team.gather(pace.steps)))

                with pace.timing(steps):
                    self._watch(self._advance(steps))
                bar.advance(steps * self._step_size, self._status())

                if steps == to_update:
                    self._update_overriders(self._experiment.compression.ramp(self._progress.epoch))
                self._validate_if_due(job, saves)
                if saves.is_overdue() or steps == to_save:
                    self._save(saves)
                self._attend(job, saves)

    def _attend(self, job: Job, saves: Saves) -> None:
        job.attend(self._progress.step, partial(self._save, saves, report=True))

    def _last_example(self) -> int | None:
        steps = self._steps_left()
        return None if math.isinf(steps) else self._after(int(steps)).examples

    def _steps_to_update(self) -> float:
        epoch = self._experiment.compression.next_update(self._progress.epoch)
        return max(1, self._steps_to(epoch))

    def _has_work(self) -> bool:
        stopping = self._experiment.trainer.early_stopping
        has_given_up = stopping and self._metadata.validation.stale >= stopping.patience
        return bool(self._steps_left()) and not has_given_up

    def _watch(self, steps: Sequence[Stepped]) -> None:
        for step, *_, metrics in steps:
            if not math.isfinite(metrics["loss"]):
                raise Diverged(step, f"the loss is {metrics['loss']}")
            shown = self._shown
            self._shown = {k: v + _SMOOTHING * (shown.get(k, v) - v) for k, v in metrics.items()}
        if self._journal is not None:
            keys = Stepped._fields[:-1]
            self._journal.add(
                [dict(zip(keys, each, strict=False)) | each.metrics for each in steps]
            )

    def _status(self) -> str:
        return narration.status(self._progress, self._shown)

    def _steps_to_validate(self) -> float:
        interval = self._experiment.trainer.validation_interval
        return self._steps_to_cross(interval, self._metadata.validation.examples)

    def _is_validation_due(self) -> bool:
        return not self._steps_to_validate()

    def _validate_if_due(self, job: Job, saves: Saves) -> None:
        def between_batches() -> None:
            self._attend(job, saves)
            if job.must_stop:
                raise _Interrupted

        if self._is_validation_due():
            validation, scores = self._open_validator().validate(self._snapshot(), between_batches)
            if self._journal is not None:
                self._journal.add_validation(self._progress.step, scores.metrics)
            self._metadata = replace(self._metadata, validation=validation)
            if not validation.stale:
                saves.save_best()

    @contextmanager
    def _saving(self) -> Iterator[Saves]:
        """Takes the run folder, once it is seen to have room and to lose nothing."""
        saving, writer = self._system.checkpoint.save, None
        with ExitStack() as stack:
            if saving is not None and self._writes:
                writer = stack.enter_context(CheckpointWriter(self._experiment.run_folder, saving))
                epochs = self._steps_left() * self._step_size / self._epoch_size
                size = sum(map(bytes_of, self._variables.values())) + len(self._yaml)
                writer.check_room(size, epochs / saving.interval if saving.interval > 0 else 1)
                writer.make_way(self._metadata, self._snapshot)
                journal = recording.open_journal(self._experiment, writer, self._current_metadata())
                self._journal = stack.enter_context(closing(journal))
            self._saves = Saves(writer, saving, self._snapshot)
            yield self._saves

    def _save(self, saves: Saves, *, report: bool = False) -> None:
        epoch, past = divmod(self._progress.examples, self._epoch_size)
        ends_epoch = epoch and past < self._step_size
        saves.save(
            f"checkpoint-{epoch}" if ends_epoch else f"step-{self._progress.step}", self._metadata
        )
        if report:
            saves.report()

    def _debug(self) -> None:
        if not (sys.stdin and sys.stdin.isatty()):
            log.warning("attach_debugger needs a terminal, and this job has none.")
            return
        import pdb

        debugger = pdb.Pdb(nosigint=True)
        # Quitting the debugger must not end the run.
        debugger.set_quit = debugger.set_continue  # type: ignore[method-assign]
        debugger.set_trace()
