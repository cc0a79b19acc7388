"""Learning-rate schedules, as functions of the fractional epoch.

The settings have TensorFlow 1's names, but count epochs, even those named `decay_steps`.

Warm-up is linear. The noise of `noisy_linear_cosine` is not clipped, so its rate can be negative.
"""

from __future__ import annotations

import bisect
import math
import random
from dataclasses import dataclass
from typing import ClassVar

from runner.config.registry import Imported, Registry
from runner.config.settings import Component, setting
from runner.config.types import Count, Fraction, Index, Many, NonNegative, Positive


@dataclass(frozen=True)
class Clock:
    """The fractional epochs at which a step starts and ends, and the run's `total` epochs.

    `total` is infinite for a run without a limit. `batch_size` is the examples in the step.
    `plateaus` is how often the validation score has stalled, as the schedule defines that.
    """

    start: float
    end: float
    total: float
    batch_size: int = 1
    plateaus: int = 0


class Schedule(Component):
    """A learning rate that depends on the epoch."""

    needs_validation: ClassVar[bool] = False

    warmup_epochs: NonNegative = setting(0, "Scale the rate up from 0 over these first epochs.")
    base_batch_size: Count | None = setting(
        None, "Scale the rate by a step's examples, on all towers and workers, over this number."
    )

    def rate(self, clock: Clock) -> float:
        """Returns the learning rate of a step."""
        warmup_factor = min(1, clock.end / self.warmup_epochs) if self.warmup_epochs else 1
        batch_factor = clock.batch_size / self.base_batch_size if self.base_batch_size else 1
        return warmup_factor * batch_factor * self.curve(clock)

    def curve(self, clock: Clock) -> float:
        """Returns the rate before warm-up and scaling."""
        raise NotImplementedError

    def is_plateau(self, stale: int) -> bool:
        """Tells whether the last of `stale` validations that were no better ends a plateau."""
        return False


SCHEDULES = Registry("schedule", Schedule)


@SCHEDULES.register("constant")
class Constant(Schedule):
    """The same rate throughout."""

    learning_rate: NonNegative = setting(..., "The rate, or the one that a decay starts from.")

    def curve(self, clock: Clock) -> float:
        return self.learning_rate


class Periodic(Constant):
    """A decay that goes on without end."""

    decay_steps: Positive = setting(..., "The epochs of one period.")
    decay_rate: NonNegative = setting(..., "How fast the rate falls in a period.")
    staircase: bool = setting(False, "Fall all at once, every `decay_steps` epochs.")

    def periods(self, clock: Clock) -> float:
        """Returns how many periods have passed."""
        periods = clock.start / self.decay_steps
        return int(periods) if self.staircase else periods


@SCHEDULES.register("exponential")
class Exponential(Periodic):
    """learning_rate * decay_rate ** (epoch / decay_steps)."""

    decay_rate: float = setting(..., "The factor for each period.", gt=0, le=1)

    def curve(self, clock: Clock) -> float:
        return self.learning_rate * self.decay_rate ** self.periods(clock)


@SCHEDULES.register("natural_exp")
class NaturalExp(Periodic):
    """learning_rate * exp(-decay_rate * epoch / decay_steps)."""

    def curve(self, clock: Clock) -> float:
        return self.learning_rate * math.exp(-self.decay_rate * self.periods(clock))


@SCHEDULES.register("inverse_time")
class InverseTime(Periodic):
    """learning_rate / (1 + decay_rate * epoch / decay_steps)."""

    def curve(self, clock: Clock) -> float:
        return self.learning_rate / (1 + self.decay_rate * self.periods(clock))


class Finite(Constant):
    """A decay that comes to an end."""

    decay_steps: Positive | None = setting(None, "Its epochs. By default, system.max_epochs.")

    def length(self, clock: Clock) -> float:
        """Returns the epochs of the decay."""
        return self.decay_steps or clock.total

    def done(self, clock: Clock) -> float:
        """Returns the share of the decay that has passed."""
        return min(1, clock.start / self.length(clock))


def _wave(halves: float) -> float:
    """Returns a cosine that falls from 1 to 0 as `halves` goes from 0 to 1."""
    return (1 + math.cos(math.pi * halves)) / 2


@SCHEDULES.register("polynomial")
class Polynomial(Finite):
    """From learning_rate to end_learning_rate, as the share that is left to the `power`."""

    end_learning_rate: NonNegative = setting(0.0001, "The rate at the end.")
    power: NonNegative = setting(1, "The exponent; 1 gives a straight line.")
    cycle: bool = setting(False, "At each end, stretch the decay by another `decay_steps`.")

    def curve(self, clock: Clock) -> float:
        lengths = clock.start / self.length(clock)
        done = lengths / max(1, math.ceil(lengths)) if self.cycle else self.done(clock)
        fall = self.learning_rate - self.end_learning_rate
        return self.end_learning_rate + fall * (1 - done) ** self.power


@SCHEDULES.register("cosine")
class Cosine(Finite):
    """Half a cosine wave down from learning_rate. Loshchilov and Hutter 2017."""

    alpha: Fraction = setting(0, "The share of the rate that is left at the end.")

    def curve(self, clock: Clock) -> float:
        return self.learning_rate * (self.alpha + (1 - self.alpha) * _wave(self.done(clock)))


@SCHEDULES.register("cosine_restarts")
class CosineRestarts(Constant):
    """One half cosine wave after another. Loshchilov and Hutter 2017."""

    first_decay_steps: Positive = setting(..., "The epochs of the first wave.")
    t_mul: float = setting(2, "Each wave is this many times as long as the one before.", ge=1)
    m_mul: Fraction = setting(1, "Each wave is this many times as high as the one before.")
    alpha: Fraction = setting(0, "The share of the rate that is left at the end of a wave.")

    def curve(self, clock: Clock) -> float:
        lengths, growth = clock.start / self.first_decay_steps, self.t_mul
        if growth == 1:
            restarts, done = divmod(lengths, 1)
        else:
            reach = 1 + lengths * (growth - 1)  # It is growth ** n when wave n starts.
            restarts = math.floor(math.log(reach, growth) + 1e-12)  # log(243, 3) is below 5.
            done = (reach / growth**restarts - 1) / (growth - 1)
        wave = self.m_mul**restarts * _wave(done)
        return self.learning_rate * (self.alpha + (1 - self.alpha) * wave)


@SCHEDULES.register("linear_cosine")
class LinearCosine(Finite):
    """learning_rate * ((alpha + a falling line) * a cosine wave + beta). Bello et al. 2017."""

    num_periods: NonNegative = setting(0.5, "The number of whole waves.")
    alpha: NonNegative = setting(0, "Added to the line.")
    beta: NonNegative = setting(0.001, "Added to the product.")

    def line(self, clock: Clock) -> float:
        """Returns the factor that falls from 1 to 0."""
        return 1 - self.done(clock)

    def curve(self, clock: Clock) -> float:
        wave = _wave(2 * self.num_periods * self.done(clock))
        return self.learning_rate * ((self.alpha + self.line(clock)) * wave + self.beta)


@SCHEDULES.register("noisy_linear_cosine")
class NoisyLinearCosine(LinearCosine):
    """`linear_cosine` with normal noise on its line. The noise follows from the epoch alone."""

    initial_variance: NonNegative = setting(1, "The variance of the noise at the start.")
    variance_decay: NonNegative = setting(0.55, "The power of 1 + epoch that divides it.")

    def line(self, clock: Clock) -> float:
        age = 1 + min(clock.start, self.length(clock))
        deviation = math.sqrt(self.initial_variance * age**-self.variance_decay)
        return random.Random(clock.start).gauss(super().line(clock), deviation)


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


@SCHEDULES.register("plateau")
class Plateau(Constant):
    """Falls whenever eval.metric has stopped improving, as PyTorch's ReduceLROnPlateau does."""

    needs_validation: ClassVar[bool] = True

    factor: float = setting(0.1, "What each fall multiplies the rate by.", gt=0, lt=1)
    patience: Index = setting(2, "The validations that may be no better. It falls at the next.")
    min_learning_rate: NonNegative = setting(0, "It falls no further.")

    def check_together(self) -> None:
        if self.min_learning_rate > self.learning_rate:
            raise ValueError("'min_learning_rate' cannot be above 'learning_rate'.")

    def curve(self, clock: Clock) -> float:
        return max(self.learning_rate * self.factor**clock.plateaus, self.min_learning_rate)

    def is_plateau(self, stale: int) -> bool:
        return stale > 0 and stale % (self.patience + 1) == 0


@SCHEDULES.adapter
class _Imported(Imported, Schedule):
    """A schedule that the user names by its Python import path. `global_step` gets the epoch."""

    def curve(self, clock: Clock) -> float:
        rate = self.function(global_step=clock.start, **self.keywords)
        return float(rate() if callable(rate) else rate)  # TensorFlow's are callables.
