"""The Trainer: the graph that makes training steps, and the run's place in the stream of examples.

Users write epochs and the core counts steps, so this is also where the one becomes the other.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from runner.checkpoint import averages
from runner.checkpoint.stored import Checkpoint, Metadata, Progress
from runner.data.reader import Part
from runner.data.sources.base import Split
from runner.engine.engine import Engine
from runner.engine.features import FeatureCache
from runner.engine.scoring import Scorer
from runner.errors import RunError, UserError
from runner.experiment.experiment import Experiment
from runner.lazy import Tensor, np, tf, v1
from runner.report.metrics import LOSS
from runner.tasks import Scores
from runner.training.optimization import scaling
from runner.training.optimization.schedules import Clock
from runner.training.settings import TrainSettings
from runner.training.step import TrainingStep
from runner.training.stopwatch import Stopwatch
from runner.training.updater import Updater

log = logging.getLogger(__name__)

MOST_STEPS = 64
"""How many steps one `Session.run` can make."""
_SCHEDULE_STATE = "schedule"


class StepResult(NamedTuple):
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


def plateaus_in(metadata: Metadata) -> int:
    """Returns how many plateaus a run's schedule has met so far."""
    return metadata.hooks.get(_SCHEDULE_STATE, {}).get("plateaus", 0)


class Trainer:
    """Makes steps from the state `start`, or else from the configured checkpoint. It saves nothing.

    Args:
        is_shared: Whether all the workers of a cluster make each step together.
        caches_features: Whether leading frozen layers may run only once. Its owner then calls
            `cache_features` before the first step, and loads no other state.

    Attributes:
        epoch_size, step_size: The examples in an epoch, and in a step.
        horizon: The epochs that the learning rate's schedule spans, or None for no end.
        settled_epoch: From then on, scheduled updates compress the network no further.
        input_wait: The share of the last `advance` that went on waiting for batches.
    """

    def __init__(
        self,
        experiment: Experiment,
        start: Checkpoint | None,
        *,
        is_shared: bool = True,
        caches_features: bool = False,
    ) -> None:
        start = start or experiment.checkpoint()
        self.experiment = experiment = experiment.as_resumed(start)
        self.settings, network = experiment.section(TrainSettings), experiment.network
        trained_layers = {node.name for node in network.nodes} - self.settings.frozen(network)
        self.engine = Engine(experiment, is_shared=is_shared, trained_layers=trained_layers)
        self.epoch_size = experiment.dataset.declared_count("train") or len(
            experiment.source("train")
        )
        self.horizon = experiment.system.max_epochs
        self.updater = Updater(experiment)
        self.settled_epoch = experiment.compression.settled_epoch(experiment.attachments)
        self._schedule = self.settings.chosen_schedule
        self.input_wait = 0.0
        self._scorer: Scorer | None = None
        # A teacher needs the images, which the features would replace.
        needs_images = self.settings.distill is not None or not caches_features
        self._cache_size = 0 if needs_images else self.settings.feature_cache
        may_cache = self._cache_size and self.settings.freeze and self._repeats_input()
        self._features = self._feature_cache(experiment, "train") if may_cache else None
        self._validation_features: FeatureCache | None = None
        with self.engine.building(on_towers=True):
            self._build()
        with self.engine.starting():
            self.load(start)

    @property
    def progress(self) -> Progress:
        """The steps, examples and epochs so far."""
        return self.engine.metadata.progress

    @property
    def writes(self) -> bool:
        """Whether this process is the one to write to the run folder."""
        return self.engine.team.is_chief and self.experiment.system.checkpoint.save is not None

    def load(self, checkpoint: Checkpoint | None) -> None:
        """Takes a state, and moves the input to the example that comes next in it."""
        engine = self.engine
        missing = engine.load(checkpoint)
        extra = engine.variables.keys() - engine.weights.keys()
        of_averages = set(filter(averages.is_average, extra))
        of_optimizer = {name for name in extra - of_averages if not scaling.is_state(name)}
        # Each of these groups shares a count of steps, so all of it starts afresh or none does.
        for group in (of_averages, of_optimizer):
            if group & missing:
                engine.initialize(group - missing)
        weights = {name for name, each in self.experiment.parameters.items() if not each.state}
        if self.progress.examples and of_optimizer & missing and not weights & missing:
            log.warning("%s lacks state for this optimizer, so that starts afresh.", checkpoint)
        engine.metadata = replace(engine.metadata, progress=self.after(0))
        self._input.seek(engine.session, self.progress.examples)

    def cache_features(self) -> None:
        """Runs the leading frozen layers over the training data, if their outputs are kept."""
        if self._features is not None:
            self._features.fill(self.snapshot)
            self._input.seek(self.engine.session, self.progress.examples)

    def restart_average(self) -> None:
        """Has the next step replace any moving average, which may be an earlier run's."""
        if averages.COUNT in self.engine.variables:
            self.engine.initialize([averages.COUNT])

    def advance(self, steps: int = 1, *, learns: bool = True, **options: Any) -> list[StepResult]:
        """Makes up to MOST_STEPS steps in one `Session.run`, which gets the `options`.

        Unless it `learns`, the learning rate is 0.
        """
        ends = [self.after(1 + index) for index in range(steps)]
        spans = pairwise(each.epoch for each in (self.after(0), *ends))
        rates = [self.rate(*span) * learns for span in spans]
        start = time.perf_counter()
        feeds = self._input.feeds(steps * self.settings.accumulate)
        feeding = time.perf_counter() - start
        feeds |= {self._rates: rates + [0] * (MOST_STEPS - steps), self._count: steps}
        try:
            rows, waited = self.engine.session.run((self._metrics, self._waited), feeds, **options)
        except UserError:  # A bad example spoils its own step, and none before it.
            self._count_steps(int(self.engine.session.run(self._made)), start)
            raise
        self._count_steps(steps, start)
        seconds = time.perf_counter() - start
        speed, self.input_wait = steps * self.step_size / seconds, (feeding + waited) / seconds
        return [
            StepResult(end.step, end.epoch, rate, speed, dict(zip(self.names, row, strict=True)))
            for end, rate, row in zip(ends, rates, rows.tolist(), strict=False)
        ]

    def rate(self, start: float, end: float) -> float:
        """Returns the learning rate of the step between two epochs."""
        horizon, plateaus = self.horizon or math.inf, plateaus_in(self.engine.metadata)
        return self._schedule.rate(Clock(start, end, horizon, self.step_size, plateaus))

    def snapshot(self) -> Checkpoint:
        """Copies the variables, or raises Diverged: a step can ruin them at a finite loss."""
        arrays = self.engine.fetch()
        for name, array in arrays.items():
            if array.dtype.kind == "f" and not np.isfinite([array.min(), array.max()]).all():
                raise Diverged(self.progress.step, f"{name} holds NaN or infinity")
        return Checkpoint.in_memory(arrays, self.engine.full_metadata())

    def update_overriders(self, ramp: float = 1) -> None:
        """Fits masks and ranges to the current weights. A `ramp` of densities goes from 0 to 1."""
        self.engine.assign(self.updater.changes(self.snapshot(), ramp))

    def validate(self, between_batches: Callable[[], None] = lambda: None) -> Scores:
        """Scores the current state on the validation data, in a graph that is built once."""
        state = self.snapshot()
        if self._scorer is None:
            experiment = self.experiment.as_trained(state)
            if not experiment.evaluation.mirror:
                self._validation_features = self._feature_cache(experiment, "validate")
            self._scorer = Scorer(experiment, state, self._validation_features)
        self._scorer.load(state)
        del state  # It is a copy of every variable.
        if self._validation_features is not None:
            self._validation_features.fill(self.snapshot, between_batches)
        return self._scorer.score(between_batches)

    def note_validation(self, stale: int) -> None:
        """Lets the schedule react to `stale` validations in a row that have been no better."""
        if not self._schedule.is_plateau(stale):
            return
        span = self.after(0).epoch, self.after(1).epoch
        before = self.rate(*span)
        self.keep_hook_state(_SCHEDULE_STATE, {"plateaus": plateaus_in(self.engine.metadata) + 1})
        if (rate := self.rate(*span)) < before:
            log.info("Validation has stalled, so the learning rate falls to %.3g.", rate)

    def keep_hook_state(self, name: str, state: Mapping[str, Any]) -> None:
        """Has checkpoints hold a hook's JSON data. It is found again in `engine.metadata.hooks`."""
        metadata = self.engine.metadata
        self.engine.metadata = replace(metadata, hooks={**metadata.hooks, name: state})

    def after(self, steps: int) -> Progress:
        """Returns the progress once `steps` more are made."""
        examples = self.progress.examples + steps * self.step_size
        return Progress(self.progress.step + steps, examples, examples / self.epoch_size)

    def steps_left(self) -> float:
        """Returns the steps until `system.max_epochs` or `max_steps`, which may be infinity."""
        system = self.experiment.system
        by_count = math.inf if system.max_steps is None else system.max_steps - self.progress.step
        return max(0, min(by_count, self.steps_to(system.max_epochs or None)))

    def steps_to(self, epoch: float | None) -> float:
        """Returns the steps until `epoch` is reached: 0 if it has been, and infinity for None."""
        if epoch is None or math.isinf(epoch):
            return math.inf
        examples = round(epoch * self.epoch_size, 6) - self.progress.examples
        return max(0, math.ceil(examples / self.step_size))

    def steps_to_multiple(self, epochs: float | None, since: int) -> float:
        """Returns the steps until the first multiple of `epochs` after the example `since`."""
        if epochs is None or epochs <= 0:
            return math.inf
        period = round(epochs * self.epoch_size, 6) or 1
        return self.steps_to((since // period + 1) * period / self.epoch_size)

    def close(self) -> None:
        """Closes its engine, and those that it has opened to validate and to update."""
        if self._scorer is not None:
            self._scorer.engine.close()
        self.updater.close()
        self.engine.close()

    def _repeats_input(self) -> bool:
        """Tells whether the run, from first step to last, shows any image twice as it is."""
        system, count = self.experiment.system, len(self.experiment.source("train"))
        size = self.engine.layout.batch_size * self.engine.team.count * self.settings.accumulate
        by_epochs = (system.max_epochs or math.inf) * self.epoch_size
        by_steps = math.inf if system.max_steps is None else system.max_steps * size
        return min(by_epochs, by_steps) > count and not self.settings.mixes

    def _feature_cache(self, experiment: Experiment, split: Split) -> FeatureCache | None:
        frozen = self.settings.frozen(experiment.network)
        return FeatureCache.of(experiment, split, frozen, self._cache_size)

    def _build(self) -> None:
        """Adds a loop that makes `_count` steps at the `_rates`, and gives their `_metrics`."""
        step = TrainingStep(self.engine, self.engine.team.count, self._features)
        self._input, self.step_size = step.input, step.size
        self._rates = v1.placeholder(tf.float32, [MOST_STEPS], "learning_rates")
        self._count = v1.placeholder(tf.int32, [], "steps")
        # It counts the steps of one run, for when that fails part of the way.
        self._made = v1.Variable(0, False, name="made", collections=[v1.GraphKeys.LOCAL_VARIABLES])
        stopwatch, layout = Stopwatch(), self.engine.layout

        def one_step(next_parts: Callable[[], list[Part]], rate: Tensor) -> tuple[Tensor, Any]:
            if not layout.is_remote:  # A remote run starts only once its batches are there.
                next_parts = partial(stopwatch.timed, next_parts)
            metrics, learn = step.build(next_parts, rate)
            self.names = sorted(metrics, key=lambda name: name != LOSS)
            with tf.control_dependencies([learn]):
                counted = self._made.assign_add(1, read_value=False)
            return tf.stack([metrics[name] for name in self.names]), counted

        with tf.control_dependencies([self._made.initializer, stopwatch.reset]):
            count = tf.identity(self._count)
        self._metrics = layout.loop(one_step, self._input, self._rates, count)
        self._waited = stopwatch.seconds(after=self._metrics)

    def _count_steps(self, steps: int, start: float) -> None:
        metadata = self.engine.metadata
        seconds = metadata.seconds + time.perf_counter() - start
        self.engine.metadata = replace(metadata, progress=self.after(steps), seconds=seconds)
