"""The order in which examples are read.

A position counts the examples read so far, over all epochs. An Order maps it to an index in the
dataset and keeps no other state, so a run can resume from its position alone.
"""

from __future__ import annotations

import functools
from typing import Protocol

from runner.lazy import Array, np

ENDLESS = 2**62
"""The `stop` of a stream that never ends."""


class Order(Protocol):
    """A stream of indices, which ends before the position `stop`."""

    stop: int

    def indices(self, positions: Array) -> Array:
        """Returns the index of the example at each position."""


class Sequential:
    """The first `stop` examples, once each."""

    def __init__(self, stop: int) -> None:
        self.stop = stop

    def indices(self, positions: Array) -> Array:
        return positions


class Shuffled:
    """Endless passes over `count` examples, each pass in its own random order.

    Args:
        weights: How often each example comes in a pass, on average. Their mean is 1. An example
            with a weight of 2.3 comes two or three times.
    """

    stop = ENDLESS

    def __init__(self, count: int, seed: int, weights: Array | None = None) -> None:
        self._count, self._seed, self._weights = count, seed, weights
        self._pass = functools.lru_cache(3)(self._draw_pass)

    def indices(self, positions: Array) -> Array:
        epochs, places = np.divmod(positions, self._count)
        indices = np.empty_like(positions)
        for epoch in set(epochs.tolist()):
            indices[epochs == epoch] = self._pass(epoch)[places[epochs == epoch]]
        return indices

    def _draw_pass(self, epoch: int) -> Array:
        # NumPy promises that RandomState's numbers never change, and does not for Generator's.
        random = np.random.RandomState([self._seed, epoch])
        order = random.permutation(self._count)
        if self._weights is None:
            return order
        # Systematic sampling: lay the weights end to end, and pick at every whole step.
        marks = random.random_sample() + np.arange(self._count)
        picks = np.searchsorted(np.cumsum(self._weights[order])[:-1], marks, side="right")
        return random.permutation(order[picks])
