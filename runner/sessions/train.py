"""The Train session: a trainer, the loop, and the hooks that make it a run."""

from __future__ import annotations

import logging
import sys
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from runner.checkpoint.stored import ARITHMETIC, Checkpoint
from runner.config.config import Config
from runner.control import commands
from runner.experiment.experiment import Experiment
from runner.sessions.base import Session
from runner.training import loop
from runner.training.hooks import advice, progress
from runner.training.hooks.base import Hook
from runner.training.hooks.control import Control
from runner.training.hooks.input_wait import InputWait
from runner.training.hooks.logs import DivergenceCheck, MetricLog
from runner.training.hooks.saving import Checkpointer
from runner.training.hooks.updates import OverriderUpdates
from runner.training.hooks.validation import Validator, resuming_point
from runner.training.trainer import Trainer

log = logging.getLogger(__name__)


class Train(Session):
    """Trains a network, going on from the checkpoint that is configured.

    with Train(config) as session:
        session.train()
    """

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        experiment = Experiment.of(config)
        self._trainer = Trainer(experiment, resuming_point(experiment, start), caches_features=True)
        self._engine = engine = self._trainer.engine
        engine.metadata = replace(
            engine.metadata,
            run=engine.team.gather(engine.metadata.run or uuid.uuid4().hex)[0],  # The chief's.
            author=replace(engine.experiment.author, action="train"),
            layout=str(engine.layout),
            arithmetic=ARITHMETIC,
        )
        self._commands: dict[str, commands.Command] = {"attach_debugger": self._debug}
        self._checkpointer: Checkpointer | None = None
        self._best: Checkpoint | None = None

    def register_command(self, name: str, function: Callable[[Train], object]) -> None:
        """Has creating `commands/<name>` in the run folder call `function` with this session."""
        self._commands[commands.spelling(name)] = partial(function, self)

    def train(self) -> bool:
        """Trains up to `system.max_epochs` or `system.max_steps`, and saves.

        If `train.early_stopping` ends the run, `state` then gives the best state.

        Returns:
            False if a command ended the run before that.

        Raises:
            RunError: The loss is no longer finite, or a checkpoint cannot be written.
            SystemExit: After saving, for SIGINT or SIGTERM.
        """
        trainer, self._best = self._trainer, None
        bar, checkpointer = progress.ProgressBar(trainer), Checkpointer(trainer)
        metric_log = MetricLog(trainer, checkpointer)
        control = Control(trainer, checkpointer, bar.status, self._commands)
        validator = Validator(trainer, metric_log, checkpointer, between_batches=control.attend)
        hooks: list[Hook] = [
            DivergenceCheck(),
            metric_log,
            bar,
            InputWait(trainer),
            OverriderUpdates(trainer),
            validator,
            *trainer.settings.build_hooks(trainer),
            checkpointer,
            control,
        ]
        if loop.is_finished(trainer, hooks):
            progress.explain_idleness(trainer, loop.ending(hooks))
            advice.warn_of_unsettled_statistics(trainer, trainer.progress.step)
            self._best = validator.result()
            return True
        progress.announce(trainer)
        self._prepare()
        trainer.cache_features()
        self._checkpointer = checkpointer
        loop.run(trainer, hooks, trainer.steps_left())

        is_finished = loop.is_finished(trainer, hooks)
        if not is_finished:
            log.info("Stopped at step %d. Repeat the command to go on.", trainer.progress.step)
        elif trainer.steps_left() and (ending := loop.ending(hooks)):
            log.info("Stopping early, since %s.", ending.cause)
            advice.warn_of_unsettled_statistics(trainer, trainer.progress.step)
        if is_finished:
            self._best = validator.result()
        return control.conclude(is_finished=is_finished)

    def state(self) -> Checkpoint:
        if self._best is not None:
            return self._best
        if self._checkpointer is None:
            return super().state()
        return self._checkpointer.saved_state() or self._trainer.snapshot()

    def close(self) -> None:
        self._trainer.close()

    def _prepare(self) -> None:
        """Readies a run that has work to do, and warns of what would spoil it."""
        trainer = self._trainer
        if trainer.steps_left() and not trainer.progress.step:
            trainer.restart_average()
        advice.note_fresh_statistics(trainer)
        advice.warn_of_unconverted_weights(trainer)
        advice.warn_of_large_batch(trainer)
        advice.warn_of_single_values(trainer)
        advice.warn_of_missing_updates(trainer)
        advice.warn_of_unsettled_statistics(trainer, trainer.progress.step + trainer.steps_left())

    def _debug(self) -> None:
        if not (sys.stdin and sys.stdin.isatty()):
            log.warning("attach_debugger needs a terminal, and this job has none.")
            return
        import pdb

        debugger = pdb.Pdb(nosigint=True)
        # Quitting the debugger must not end the run.
        debugger.set_quit = debugger.set_continue  # type: ignore[method-assign]
        debugger.set_trace()
