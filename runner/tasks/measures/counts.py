"""Metrics of decisions: they need only how often each class was true, guessed, and both."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from runner.lazy import Array, np


class Counts(NamedTuple):
    """For each class, the examples that have it, those that were given it, and those with both."""

    true: Array
    guessed: Array
    right: Array

    @classmethod
    def of_labels(cls, labels: Sequence[int], guesses: Sequence[int]) -> Counts:
        """Counts one true and one guessed class for each example. A negative one is no class."""
        true, guessed = np.array(labels, int), np.array(guesses, int)
        kinds, classes = (true, guessed, true[true == guessed]), max(0, *labels, *guesses) + 1
        return cls(*(np.bincount(each[each >= 0], minlength=classes) for each in kinds))

    @classmethod
    def of_masks(cls, is_true: Array, is_guessed: Array) -> Counts:
        """Counts two boolean arrays of [examples, classes]."""
        return cls(is_true.sum(0), is_guessed.sum(0), (is_true & is_guessed).sum(0))

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have examples."""
        return mean_or_zero(ratio(self.right, self.true))

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the classes that are true or guessed at least once."""
        return mean_or_zero(ratio(2 * self.right, self.true + self.guessed))

    @property
    def micro_f1(self) -> float:
        """The F1 of all decisions together."""
        return float(2 * self.right.sum() / max(self.true.sum() + self.guessed.sum(), 1))


def ratio(part: Array, whole: Array) -> Array:
    """Returns `part / whole`, with NaN where the whole is 0."""
    return part / np.where(whole > 0, whole, np.nan)


def macro(by_class: Array) -> Array:
    """Returns the mean over the first axis of the values that are not NaN, if there are any."""
    return ratio(np.nansum(by_class, axis=0), (~np.isnan(by_class)).sum(axis=0))


def mean_or_zero(by_class: Array) -> float:
    """Returns the mean of the values that are not NaN, or 0 if all are."""
    return float(np.nan_to_num(macro(by_class)))
