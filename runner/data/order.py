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
    """Endless passes over `count` examples, each pass in its own random order."""

    stop = ENDLESS

    def __init__(self, count: int, seed: int) -> None:
        self._count = count
        # NumPy promises that RandomState's numbers never change, and does not for Generator's.
        self._permutation = functools.lru_cache(3)(
            lambda epoch: np.random.RandomState([seed, epoch]).permutation(count)
        )

    def indices(self, positions: Array) -> Array:
        epochs, places = np.divmod(positions, self._count)
        indices = np.empty_like(positions)
        for epoch in set(epochs.tolist()):
            indices[epochs == epoch] = self._permutation(epoch)[places[epochs == epoch]]
        return indices
