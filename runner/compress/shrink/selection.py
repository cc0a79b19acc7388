"""Chooses the channels to remove, across the whole network, in rounds.

Each round surveys the network as it then is, and makes the cuts that lose least for what they save.
The layers that read a removed channel then read, in its place, its best imitation from those left.
"""

from __future__ import annotations

import bisect
import heapq
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from runner.compress.shrink.budget import Budget, widths_of
from runner.compress.shrink.survey import Findings
from runner.lazy import Array, np
from runner.net.channels.dead import transfer
from runner.net.channels.dependencies import Dependencies, Group

ROUNDS = 5
"""How many rounds lead to the budget, if the estimate of the cost is right."""
_RIDGE = 0.01
"""The share of each channel's power that is taken for noise, which keeps the imitations tame."""

Arrays = Mapping[str, Array]


class Cut(NamedTuple):
    """Takes the group with the index `group` down to its next width, by removing `units`."""

    group: int
    units: Array
    loss: float
    loss_per_saving: float


def select(
    budget: Budget, arrays: Arrays, survey: Callable[[Arrays], Findings]
) -> tuple[Array, Arrays]:
    """Returns which units to keep, and weights for the whole network that read no others."""
    dependencies, left = budget.dependencies, 1.0
    kept, factor = dependencies.all_units(), budget.share ** (1 / ROUNDS)
    while left > budget.share:
        findings = survey(arrays)
        possible = list(_cuts(budget, kept, findings.importance))
        if not possible:  # A timing may come out otherwise than when the budget was checked.
            raise budget.refusal(left)
        cuts = _fewest(possible, kept, budget.estimate, budget.estimate(kept) * factor)
        left = budget.measure(_after(cuts, kept))
        if left <= budget.share and budget.kind == "latency":
            cuts = _fewest(cuts, kept, budget.measure, budget.share)
        elif left <= budget.share:
            cuts = _mildest(possible, kept, budget)
        before, kept = kept, _after(cuts, kept)
        arrays = _imitated(dependencies, arrays, findings, before, kept)
    return kept, {**arrays, **survey(arrays).statistics}


def _cuts(budget: Budget, kept: Array, losses: Array) -> Iterator[Cut]:
    """Yields every cut that is possible, from the best bargain to the worst."""
    cost = budget.estimate(kept)

    def cuts_of(index: int, group: Group) -> Iterator[Cut]:
        units = group.units[kept[group.units]]
        units = units[np.argsort(-losses[units], kind="stable")]
        saving = cost - budget.estimate(kept & (np.arange(len(kept)) != units[-1]))
        for width in (each for each in widths_of(group) if each < len(units) and saving > 0):
            units, gone = units[:width], units[width:]
            yield Cut(index, gone, losses[gone].sum(), losses[gone].mean() / saving)

    groups = itertools.starmap(cuts_of, enumerate(budget.dependencies.groups))
    yield from heapq.merge(*groups, key=lambda cut: cut.loss_per_saving)


def _after(cuts: Sequence[Cut], kept: Array) -> Array:
    kept = kept.copy()
    for each in cuts:
        kept[each.units] = False
    return kept


def _fewest(cuts: list[Cut], kept: Array, cost: Callable[[Array], float], goal: float) -> list[Cut]:
    """Returns the shortest start of `cuts` that brings `cost` down to `goal`, or else them all."""
    counts = range(1, len(cuts))
    too_few = bisect.bisect(counts, False, key=lambda n: cost(_after(cuts[:n], kept)) <= goal)
    return cuts[: 1 + too_few]


def _mildest(cuts: Sequence[Cut], kept: Array, budget: Budget) -> list[Cut]:
    """Returns cuts that meet the budget at little loss.

    The best bargain may be a large cut that goes far past the budget. So each cut that would meet
    it is only noted, and the search goes on without that group.
    """
    taken, endings, closed = list[Cut](), list[list[Cut]](), set[int]()
    for cut in cuts:
        if cut.group in closed:
            continue
        if budget.estimate(_after([*taken, cut], kept)) <= budget.share:
            endings.append([*taken, cut])
            closed.add(cut.group)
        else:
            taken.append(cut)
    return min(endings, key=lambda each: sum(cut.loss for cut in each))


def _imitated(
    dependencies: Dependencies, arrays: Arrays, findings: Findings, before: Array, after: Array
) -> Arrays:
    """Moves the weights that read newly removed units to those left, by least squares."""
    arrays = dict(arrays)
    for each in (each for each in dependencies.axes if each.is_read):
        old, new = np.flatnonzero((before & ~after)[each.units]), np.flatnonzero(after[each.units])
        if not len(old):
            continue
        if each.source and each.source in findings.moments:
            shares = _regression(findings.moments[each.source], old, new)
        else:
            new, shares = new[:0], np.zeros((0, len(old)))
        arrays[each.variable] = transfer(arrays[each.variable], each.axis, old, new, shares)
    return arrays


def _regression(moments: Array, old: Array, new: Array) -> Array:
    """Returns [new, old]: the mix of the channels `new` that comes closest to each of `old`."""
    products = moments[np.ix_(new, new)].astype(float)
    powers = products.diagonal()
    noise = _RIDGE * powers + 1e-6 * powers.mean() + math.ulp(1)  # A channel may be always zero.
    return np.linalg.solve(products + np.diag(noise), moments[np.ix_(new, old)])
