"""A session that can make training steps. Train adds the loop, and Profile the tracing."""

from __future__ import annotations

import math
from typing import Any

from runner.checkpoint.stored import Checkpoint, Progress
from runner.data.order import Shuffled
from runner.lazy import tf, v1
from runner.optimize.schedules import Clock
from runner.sessions.base import Session
from runner.sessions.step import Step


class Learning(Session):
    """The training graph, and the run's place in the stream of examples."""

    def _build(self) -> None:
        experiment, seed = self._experiment, self._system.seed
        source = experiment.source("train")
        self._epoch_size = experiment.dataset.declared_count("train") or len(source)
        self._schedule = experiment.trainer.chosen_schedule
        self._input = self._open(source, Shuffled(len(source), seed), "train")
        self._rate = v1.placeholder(tf.float32, [], "learning_rate")
        step = Step(
            self._network,
            self._task,
            experiment.trainer,
            experiment.parameters,
            self._weights,
            self._towers,
            seed,
        )
        self._metrics, self._learn = step.build(self._input.next(), self._rate)

    def _load(self, checkpoint: Checkpoint | None) -> None:
        super()._load(checkpoint)
        self._progress = self._after(0)
        self._input.seek(self._session, self._progress.examples)

    def _advance(self, **options: Any) -> dict[str, float]:
        """Makes one step, and returns its metrics."""
        after = self._after(1)
        clock = Clock(self._progress.epoch, after.epoch, self._system.max_epochs or math.inf)
        feeds = {self._rate: self._schedule.rate(clock)}
        metrics, _ = self._run([self._metrics, self._learn], feeds, **options)
        self._progress = after
        return {name: float(value) for name, value in metrics.items()}

    def _after(self, steps: int) -> Progress:
        """Returns the progress once `steps` more are made."""
        examples = self._progress.examples + steps * self._system.batch_size
        return Progress(self._progress.step + steps, examples, examples / self._epoch_size)
