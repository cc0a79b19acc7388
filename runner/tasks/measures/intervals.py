"""95% confidence intervals: how far a metric would move on other examples of the same kind."""

from __future__ import annotations

import math
from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

from runner.lazy import Array, np

_TAILS = (0.025, 0.975)
_FEWEST_SAMPLES, _MOST_SAMPLES = 200, 1000
_FEWEST_EXAMPLES = 10
_BUDGET = 10**8
"""The scores that all samples together may visit, which takes a second or so."""


class Interval(NamedTuple):
    """The ends of a 95% confidence interval."""

    low: float
    high: float


def wilson(share: float, count: int) -> Interval:
    """Returns the interval of a `share` of successes in `count` trials. Wilson 1927."""
    prior = NormalDist().inv_cdf(_TAILS[1]) ** 2
    centre = (share * count + prior / 2) / (count + prior)
    margin = math.sqrt(prior * (count * share * (1 - share) + prior / 4)) / (count + prior)
    return Interval(max(0.0, centre - margin), min(1.0, centre + margin))


def bootstrap(metric: Callable[[Array], Array], count: int, cost: int) -> Interval | None:
    """Returns the percentile interval of a metric over samples of `count` examples. Efron 1979.

    The samples have a fixed seed, so equal verdicts give equal intervals. A handful of examples
    gets none, since samples of those vary far less than other examples would.

    Args:
        metric: Given how often each example is in each sample, as [count, B], returns [B] values.
            A sample in which the metric is not defined gets NaN, and is left out.
        cost: The scores that `metric` visits for one sample. The more, the fewer samples.
    """
    if count < _FEWEST_EXAMPLES:
        return None
    samples = min(max(_BUDGET // max(cost, 1), _FEWEST_SAMPLES), _MOST_SAMPLES)
    random, weights = np.random.RandomState(0), np.empty((count, samples), np.uint8)
    for column in weights.T:
        column[:] = np.bincount(random.randint(count, size=count), minlength=count)
    values = metric(weights)
    return None if np.isnan(values).all() else Interval(*np.nanquantile(values, _TAILS).tolist())
