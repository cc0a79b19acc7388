"""A session that can make training steps. Train adds the loop, and Profile the tracing."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from typing import Any

from runner.checkpoint.stored import Checkpoint, Progress
from runner.data.order import Shuffled
from runner.lazy import tf, v1
from runner.optimize import ema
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

    @property
    def _progress(self) -> Progress:
        return self._record.progress

    def _load(self, checkpoint: Checkpoint | None) -> None:
        super()._load(checkpoint)
        self._record = replace(self._record, progress=self._after(0))
        self._input.seek(self._session, self._progress.examples)

    def _initialize(self, names: set[str]) -> None:
        # Each of these shares a count of steps, so all of it starts afresh or none does.
        averages = set(filter(ema.is_state, self._variables))
        optimizer = self._variables.keys() - self._weights.keys() - averages
        super()._initialize(names.union(*(each for each in (averages, optimizer) if each & names)))

    def _advance(self, **options: Any) -> dict[str, float]:
        """Makes one step, and returns its metrics."""
        after, start = self._after(1), time.perf_counter()
        clock = Clock(self._progress.epoch, after.epoch, self._system.max_epochs or math.inf)
        feeds = {self._rate: self._schedule.rate(clock)}
        metrics, _ = self._session.run([self._metrics, self._learn], feeds, **options)
        seconds = self._record.seconds + time.perf_counter() - start
        self._record = replace(self._record, progress=after, seconds=seconds)
        return {name: float(value) for name, value in metrics.items()}

    def _after(self, steps: int) -> Progress:
        """Returns the progress once `steps` more are made."""
        examples = self._progress.examples + steps * self._system.batch_size
        return Progress(self._progress.step + steps, examples, examples / self._epoch_size)

    def _steps_left(self) -> float:
        """Returns a whole number, or infinity."""
        system, limits = self._system, [math.inf]
        if system.max_steps is not None:
            limits.append(system.max_steps - self._progress.step)
        if system.max_epochs:
            examples = round(system.max_epochs * self._epoch_size, 6) - self._progress.examples
            limits.append(math.ceil(examples / system.batch_size))
        return max(0, min(limits))

    def _has_crossed(self, epochs: float | None, since: int) -> bool:
        """Tells whether a multiple of `epochs` lies past the position `since`, and not ahead."""
        if epochs is None or epochs <= 0:
            return False
        period = round(epochs * self._epoch_size, 6) or 1
        return self._progress.examples // period > since // period
