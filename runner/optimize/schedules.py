"""Learning rates as functions of the fractional epoch. Argument names are TensorFlow 1's."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass

from runner.config.registry import Imported, Registry
from runner.config.settings import Component, setting
from runner.config.types import Fraction, Many, NonNegative, Positive


@dataclass(frozen=True)
class Clock:
    """Where a step lies in the run, in epochs. `total` is infinite for a run without a limit."""

    start: float
    end: float
    total: float


class Schedule(Component):
    """A learning rate that depends on the epoch."""

    warmup_epochs: NonNegative = setting(0, "Scale the rate up from 0 over these first epochs.")

    def rate(self, clock: Clock) -> float:
        """Returns the learning rate of a step."""
        warmth = min(1, clock.end / self.warmup_epochs) if self.warmup_epochs else 1
        return warmth * self.curve(clock)

    def curve(self, clock: Clock) -> float:
        """Returns the rate before warm-up."""
        raise NotImplementedError


SCHEDULES = Registry("schedule", Schedule)


@SCHEDULES.register("constant")
class Constant(Schedule):
    """The same rate throughout."""

    learning_rate: NonNegative = setting(..., "The rate, or the one that a decay starts from.")

    def curve(self, clock: Clock) -> float:
        return self.learning_rate


@SCHEDULES.register("exponential")
class Exponential(Constant):
    """learning_rate * decay_rate ** (epoch / decay_steps)."""

    decay_steps: Positive = setting(..., "The epochs over which the rate falls by `decay_rate`.")
    decay_rate: float = setting(..., "The factor.", gt=0, le=1)
    staircase: bool = setting(False, "Fall all at once, every `decay_steps` epochs.")

    def curve(self, clock: Clock) -> float:
        periods = clock.start / self.decay_steps
        return self.learning_rate * self.decay_rate ** (int(periods) if self.staircase else periods)


@SCHEDULES.register("cosine")
class Cosine(Constant):
    """Half a cosine wave down from learning_rate. Loshchilov and Hutter 2017."""

    decay_steps: Positive | None = setting(None, "Its epochs. By default, system.max_epochs.")
    alpha: Fraction = setting(0, "The share of the rate that is left at the end.")

    def curve(self, clock: Clock) -> float:
        done = min(1, clock.start / (self.decay_steps or clock.total))
        wave = (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (self.alpha + (1 - self.alpha) * wave)


@SCHEDULES.register("piecewise")
class Piecewise(Schedule):
    """One rate up to each boundary, and a last one beyond."""

    boundaries: Many[NonNegative] = setting(..., "The epochs after which the rate changes.")
    values: Many[NonNegative] = setting(..., "The rates: one more than there are boundaries.")

    def check_together(self) -> None:
        if len(self.values) != len(self.boundaries) + 1:
            raise ValueError("'values' needs one item more than 'boundaries'.")
        if list(self.boundaries) != sorted(self.boundaries):
            raise ValueError("'boundaries' must rise.")

    def curve(self, clock: Clock) -> float:
        return self.values[bisect.bisect_left(self.boundaries, clock.start)]


@SCHEDULES.adapter
class _Imported(Imported, Schedule):
    def curve(self, clock: Clock) -> float:
        rate = self.function(global_step=clock.start, **self.keywords)
        return float(rate() if callable(rate) else rate)  # TensorFlow's return a callable.
