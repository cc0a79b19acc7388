"""Checks the `graph` of one model or module, and sorts its layers into running order."""

from __future__ import annotations

import graphlib
import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

from runner.config.audit import Extras
from runner.config.settings import Settings, setting
from runner.config.types import Limits, Many
from runner.errors import Origin, UserError, suggest


class Entry(Settings):
    """One entry of a `graph`."""

    extras: ClassVar[Extras] = "refuse"

    sources: Annotated[Many[str], Limits(min_length=1)] = setting(
        ..., "The tensor to start from, or a list for a join.", key="from"
    )
    layers: Many[str] = setting((), "The layers to run, in sequence.", key="with")
    targets: Many[str] = setting(..., "The name of the result.", key="to")


@dataclass(frozen=True)
class Edge:
    """How a named tensor is produced: by the layer of that name, or as an alias of its source."""

    name: str
    sources: tuple[str, ...]
    is_layer: bool
    origin: Origin


class Graph:
    """The checked graph of a model or module.

    Attributes:
        edges: The edges that lead to an output, in topological order.
        dead_ends: The edges that are no output, and that nothing reads.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        layers: Collection[str],
        inputs: Sequence[str],
        outputs: Sequence[str],
        origin: Origin,
    ) -> None:
        self._producers: dict[str, Edge] = {}
        self._readers: dict[str, set[str]] = defaultdict(set)
        self._appearance: dict[str, int] = {}
        for entry in entries:
            for edge in _edges_of(entry, layers):
                self._add(edge, inputs)
        ordered = list(self._in_order())
        self._live = self._leading_to(outputs, inputs, origin)
        self.edges = [edge for edge in ordered if edge.name in self._live]
        self.dead_ends = [e for e in ordered if e.name not in outputs and not self._readers[e.name]]

    def stacking_order(self, join: Edge) -> tuple[str, ...]:
        """Returns the sources of a `concat` as mayo stacks them. Trained weights depend on it."""

        def rank(source: str) -> tuple[int, int]:
            """First come sources that other built layers read, last those that unbuilt ones do."""
            others = self._readers[source] - {join.name}
            if others & self._live:
                return 0, 0  # The sort is stable, so these stay as written.
            return 2 if others else 1, self._appearance[source]

        return tuple(sorted(join.sources, key=rank))

    def _add(self, edge: Edge, inputs: Sequence[str]) -> None:
        if edge.name in inputs or edge.name in self._producers:
            earlier = self._producers.get(edge.name)
            raise UserError(
                f"the tensor {edge.name!r} is produced twice: here, and "
                f"{f'at {earlier.origin}' if earlier else 'as an input'}. A layer can be placed "
                "once and names its own output, so give one of them another name.",
                edge.origin,
            )
        self._producers[edge.name] = edge
        for source in edge.sources:
            self._readers[source].add(edge.name)
        for name in (*edge.sources, edge.name):
            self._appearance.setdefault(name, len(self._appearance))

    def _in_order(self) -> Iterator[Edge]:
        """Yields edges after their sources, and otherwise as they were written."""
        sorter = graphlib.TopologicalSorter({n: e.sources for n, e in self._producers.items()})
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1]
            raise UserError(
                f"layers form a cycle: {' -> '.join(cycle)}. Break it in the graph.",
                self._producers[cycle[0]].origin,
            ) from None
        ready: list[tuple[int, str]] = []
        while sorter.is_active():
            for name in sorter.get_ready():
                heapq.heappush(ready, (self._appearance[name], name))
            _, name = heapq.heappop(ready)
            sorter.done(name)
            if name in self._producers:
                yield self._producers[name]

    def _leading_to(
        self, outputs: Sequence[str], inputs: Sequence[str], origin: Origin
    ) -> set[str]:
        """Returns the tensors that the `outputs` depend on."""
        live: set[str] = set()
        pending = [(output, output, origin) for output in outputs]
        while pending:
            name, output, reader = pending.pop()
            if name in live or name in inputs:
                continue
            if name not in self._producers:
                raise UserError(
                    f"there is no path to {output!r}: no entry of the graph produces {name!r}. "
                    + suggest(name, [*inputs, *self._producers]),
                    reader,
                )
            live.add(name)
            edge = self._producers[name]
            pending += [(source, output, edge.origin) for source in edge.sources]
        return live


def _edges_of(entry: Entry, layers: Collection[str]) -> Iterator[Edge]:
    """Yields an edge for each layer in `with`, and an alias if `to` is not the last one's name."""
    if len(entry.targets) != 1:
        raise UserError(
            "'to' takes one name: layers and modules have one result.", entry.origin("to")
        )
    if len(entry.sources) > 1 and not entry.layers:
        raise UserError(
            "several tensors in 'from' need a layer to join them.", entry.origin("from")
        )
    sources, origin = entry.sources, entry.origin("from")
    for name in entry.layers:
        if name not in layers:
            known = [each for each in layers if not each.startswith("_")]
            raise UserError(
                f"no layer is named {name!r}. {suggest(name, known)}", entry.origin("with")
            )
        yield Edge(name, sources, True, origin)
        sources, origin = (name,), entry.origin("with")
    if entry.layers[-1:] != entry.targets:
        yield Edge(entry.targets[0], sources, False, origin)
