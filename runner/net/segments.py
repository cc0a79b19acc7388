"""Cutting a network into the segments that the backward pass recomputes one at a time."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Collection, Sequence

from runner.net.network import Network, Node

Segments = Sequence[Sequence[Node]]


def cut_after(network: Network, layers: Collection[str]) -> Segments:
    """Returns the layers in running order, in segments that end at the named `layers`."""
    ends = [index + 1 for index, node in enumerate(network.nodes[:-1]) if node.name in layers]
    bounds = itertools.pairwise([0, *ends, len(network.nodes)])
    return [network.nodes[start:end] for start, end in bounds]


def bottlenecks(network: Network) -> list[int]:
    """Returns the indices of the layers that no skip connection bypasses.

    The network's inputs do not count, since they are held throughout a step.
    """
    last_read = {name: i for i, node in enumerate(network.nodes) for name in node.inputs}
    found, needed_until = [], 0
    for index, node in enumerate(network.nodes[:-1]):
        if needed_until <= index:
            found.append(index)
        needed_until = max(needed_until, last_read.get(node.name, 0))
    return found


def evenly_spaced(network: Network) -> set[str]:
    """Returns the layers to cut after: about sqrt(n) of the n bottlenecks, evenly by memory.

    What is kept and what is recomputed then both grow like the root of the depth. Chen et al. 2016.
    """
    cuts = bottlenecks(network)
    memory = list(itertools.accumulate(math.prod(network.shapes[n.name]) for n in network.nodes))
    places = [memory[index] for index in cuts]
    parts, chosen = math.isqrt(len(cuts)) + 1, set()
    for share in (memory[-1] * part / parts for part in range(1, parts)):
        above = min(bisect.bisect(places, share), len(cuts) - 1)
        _, nearest = min((abs(places[each] - share), each) for each in (max(above - 1, 0), above))
        chosen.add(network.nodes[cuts[nearest]].name)
    return chosen
