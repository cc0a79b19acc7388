"""What a network with fewer channels would cost, and the widths that it may have.

Where whole heads or groups go, a width is the nearest below a multiple of `_LANES`, and at least
two heads or groups stay.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from runner.errors import Origin, UserError, listing
from runner.lazy import Array
from runner.net.channels.dependencies import FEWEST_UNITS, Dependencies, Group

_LANES = 16
"""Runtimes pad a layer's channels to whole vectors, so a width between two multiples is no faster.
This is the longest in use, that of AVX-512."""
_NARROW = (8, 4)
"""The widths below that, which save time on shorter vectors."""


def widths_of(group: Group) -> list[int]:
    """Returns the numbers of units that a `group` may be cut to, from the most to the fewest."""
    channels = (*range(_LANES, len(group.units) * group.size, _LANES), *_NARROW)
    widths = {each // group.size for each in channels}
    return sorted({max(FEWEST_UNITS, n) for n in widths if n < len(group.units)}, reverse=True)


@dataclass(frozen=True)
class Budget:
    """A `share` of the MACs, the size or the latency. Methods take `kept`, bool [units].

    Attributes:
        time: Measures the latency with the `kept` units, as a share of that with all.
        origin: Where the budget was set.
    """

    kind: str
    share: float
    dependencies: Dependencies
    time: Callable[[Array], float]
    origin: Origin

    def estimate(self, kept: Array) -> float:
        """Returns the share that is left, quickly. For latency, that of the MACs stands in."""
        return self._count(kept) / max(self._count_of_all, 1)

    def measure(self, kept: Array) -> float:
        """Returns the share that is left."""
        return self.time(kept) if self.kind == "latency" else self.estimate(kept)

    def check(self) -> None:
        """Raises a UserError unless the narrowest network meets it."""
        kept = self.dependencies.all_units()
        for group in self.dependencies.groups:
            kept[group.units[min(widths_of(group), default=len(group.units)) :]] = False
        if (least := 1 if kept.all() else self.measure(kept)) > self.share:
            raise self.refusal(least)

    def refusal(self, least: float) -> UserError:
        """Returns the error for a network that cannot go below the share `least`."""
        digits = 1 - math.floor(math.log10(least))
        nearest = math.ceil(least * 10**digits) / 10**digits
        rigid = self.dependencies.rigid_layers
        cause = f" These layers cannot lose channels: {listing(rigid, 4)}." if rigid else ""
        remedy = (
            f"The nearest that can be met, with every layer at its narrowest, is "
            f"shrink.{self.kind}={nearest:g}."
            if nearest < 1
            else "No narrower form of this network saves anything."
        )
        message = f"shrink.{self.kind}={self.share:g} is out of reach. {remedy}{cause}"
        return UserError(message, self.origin)

    @cached_property
    def _count_of_all(self) -> int:
        return self._count(self.dependencies.all_units())

    def _count(self, kept: Array) -> int:
        if self.kind == "size":
            return self.dependencies.count_weights(kept)
        return self.dependencies.narrow_network(kept).macs
