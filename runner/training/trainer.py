"""A session that can make training steps. Train adds the loop, and Profile the tracing."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from runner.checkpoint.stored import Checkpoint, Progress
from runner.data.order import Shuffled
from runner.data.pipeline import Batch
from runner.errors import RunError, UserError
from runner.lazy import Tensor, np, tf, v1
from runner.sessions.base import Session
from runner.training import ema
from runner.training.schedules import Clock
from runner.training.step import TrainingStep
from runner.training.updater import Updater

MOST_STEPS = 64
"""How many steps one `Session.run` can make."""


class Stepped(NamedTuple):
    """One step: where it ended, its learning rate, the images a second, and its metrics."""

    step: int
    epoch: float
    rate: float
    speed: float
    metrics: dict[str, float]


class Diverged(RunError):
    """The loss or a weight is no longer finite."""

    def __init__(self, step: int, symptom: str) -> None:
        super().__init__(
            f"training diverged at step {step}: {symptom}. Earlier checkpoints are untouched. "
            "Lower train.learning_rate, give it warmup_epochs, or set train.clip_norm. The latest "
            "may be too far gone: system.checkpoint.load takes an epoch, or null."
        )


class Learning(Session):
    """The training graph, and the run's place in the stream of examples."""

    def close(self) -> None:
        self._updater.close()
        super().close()

    def _is_separable(self) -> bool:
        frozen = self._experiment.trainer.frozen(self._network)
        learners = (node for node in self._network.nodes if node.name not in frozen)
        return super()._is_separable() and not any(node.layer.couples_examples for node in learners)

    def _build(self) -> None:
        experiment = self._experiment
        source = experiment.source("train")
        self._epoch_size = experiment.dataset.declared_count("train") or len(source)
        self._step_size = self._layout.batch_size * self._team.count * experiment.trainer.accumulate
        self._schedule, self._horizon = experiment.trainer.chosen_schedule, self._system.max_epochs
        self._updater = Updater(experiment)
        self._input = self._open(source, Shuffled(len(source), self._system.seed), "train")
        self._rates = v1.placeholder(tf.float32, [MOST_STEPS], "learning_rates")
        self._count = v1.placeholder(tf.int32, [], "steps")
        self._made = v1.Variable(0, False, name="made", collections=[v1.GraphKeys.LOCAL_VARIABLES])
        step = TrainingStep(experiment, self._weights, self._layout, self._step_size)

        def one_step(next_batch: Callable[[], Batch], rate: Tensor) -> tuple[Tensor, Any]:
            metrics, learn = step.build(next_batch, rate)
            self._names = sorted(metrics, key=lambda name: name != "loss")
            with tf.control_dependencies([learn]):
                counted = self._made.assign_add(1, read_value=False)
            return tf.stack([metrics[name] for name in self._names]), counted

        with tf.control_dependencies([self._made.initializer]):
            count = tf.identity(self._count)
        self._metrics = self._layout.loop(one_step, self._input, self._rates, count)

    @property
    def _progress(self) -> Progress:
        return self._metadata.progress

    def _load(self, checkpoint: Checkpoint | None) -> None:
        super()._load(checkpoint)
        self._metadata = replace(self._metadata, progress=self._after(0))
        self._input.seek(self._session, self._progress.examples)

    def _initialize(self, names: set[str]) -> None:
        # Each of these shares a count of steps, so all of it starts afresh or none does.
        averages = set(filter(ema.is_state, self._variables))
        optimizer = set(filter(self._is_optimizers, self._variables))
        super()._initialize(names.union(*(each for each in (averages, optimizer) if each & names)))

    def _advance(self, steps: int = 1, *, learns: bool = True, **options: Any) -> list[Stepped]:
        """Makes up to MOST_STEPS steps, and returns the metrics of each. Unless it `learns`,
        the learning rate is 0."""
        ends = [self._after(1 + index) for index in range(steps)]
        horizon = self._horizon or math.inf
        spans = pairwise(each.epoch for each in (self._after(0), *ends))
        rates = [self._schedule.rate(Clock(*span, horizon)) * learns for span in spans]
        start = time.perf_counter()
        feeds = self._input.feeds(steps * self._experiment.trainer.accumulate)
        feeds |= {self._rates: rates + [0] * (MOST_STEPS - steps), self._count: steps}
        try:
            rows = self._session.run(self._metrics, feeds, **options).tolist()
        except UserError:  # A bad example spoils its own step, and none before it.
            self._note(int(self._session.run(self._made)), start)
            raise
        self._note(steps, start)
        speed = steps * self._step_size / (time.perf_counter() - start)
        return [
            Stepped(end.step, end.epoch, rate, speed, dict(zip(self._names, row, strict=True)))
            for end, rate, row in zip(ends, rates, rows, strict=False)
        ]

    def _update_overriders(self, progress: float = 1) -> None:
        self._saver.assign(self._session, self._updater.changes(self._snapshot(), progress))

    def _snapshot(self) -> Checkpoint:
        """Copies the variables. A step can ruin them while its own loss is still finite."""
        arrays = dict(self._saver.fetch(self._session))
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
                raise Diverged(self._progress.step, f"{name} holds NaN or infinity")
        return Checkpoint.in_memory(arrays, self._current_metadata())

    def _note(self, steps: int, start: float) -> None:
        seconds = self._metadata.seconds + time.perf_counter() - start
        self._metadata = replace(self._metadata, progress=self._after(steps), seconds=seconds)

    def _after(self, steps: int) -> Progress:
        """Returns the progress once `steps` more are made."""
        examples = self._progress.examples + steps * self._step_size
        return Progress(self._progress.step + steps, examples, examples / self._epoch_size)

    def _steps_left(self) -> float:
        """Returns a whole number, or infinity."""
        system, limits = self._system, [math.inf]
        if system.max_steps is not None:
            limits.append(system.max_steps - self._progress.step)
        return max(0, min(*limits, self._steps_to(system.max_epochs or None)))

    def _steps_to(self, epoch: float | None) -> float:
        """Returns the steps until `epoch` is reached. With None, it never is."""
        if epoch is None:
            return math.inf
        examples = round(epoch * self._epoch_size, 6) - self._progress.examples
        return max(0, math.ceil(examples / self._step_size))

    def _steps_to_cross(self, epochs: float | None, since: int) -> float:
        """Returns the steps until a multiple of `epochs` past the position `since` is reached."""
        if epochs is None or epochs <= 0:
            return math.inf
        period = round(epochs * self._epoch_size, 6) or 1
        return self._steps_to((since // period + 1) * period / self._epoch_size)
