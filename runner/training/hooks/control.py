"""The hook that answers signals and command files, and keeps the heartbeat."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property

from runner.control import signals
from runner.control.commands import Command
from runner.control.job import Job
from runner.training.hooks.base import Hook, Interrupted
from runner.training.hooks.saving import Checkpointer
from runner.training.trainer import StepResult, Trainer


class Control(Hook):
    """Holds signals back while the loop runs, and acts on them at its pauses.

    Args:
        status: Describes the run in a line.
        commands: Those that it answers besides the built-in ones.
    """

    def __init__(
        self,
        trainer: Trainer,
        checkpointer: Checkpointer,
        status: Callable[[], str],
        commands: Mapping[str, Command],
    ) -> None:
        self._trainer, self._checkpointer = trainer, checkpointer
        self._status, self._commands = status, commands
        self._has_stepped = False

    @contextmanager
    def active(self) -> Iterator[None]:
        with signals.deferred() as self._requests:
            yield

    def after_steps(self, results: Sequence[StepResult]) -> None:
        self._has_stepped = True

    def on_pause(self) -> None:
        _ = self._job  # It makes the folder for commands, now that the run folder is held.
        if self._has_stepped:
            self.attend()

    def attend(self) -> None:
        """Does what has been asked since the last call. A request to stop raises Interrupted."""
        self._job.attend(self._trainer.progress.step, self._checkpointer.save_and_wait)
        self._checkpointer.saves_at_end = self._job.saves_at_end
        if self._job.must_stop:
            raise Interrupted

    def conclude(self, *, is_finished: bool) -> bool:
        """Writes the last heartbeat, and returns False if a command has stopped the run.

        Raises:
            Stopped: A signal has stopped it.
        """
        job = self._job
        job.beat(self._trainer.progress.step, "finished" if is_finished else "stopped", now=True)
        if number := job.stop_signal or self._requests.stop:
            signals.stop_now(number)
        return not job.must_stop

    @cached_property
    def _job(self) -> Job:
        trainer = self._trainer
        folder = trainer.experiment.run_folder.path if trainer.writes else None
        return Job(folder, self._requests, self._status, self._commands, trainer.engine.team.gather)
