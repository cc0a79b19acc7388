"""Flattens a model's nested modules into one list of placed layers."""

from __future__ import annotations

import functools
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from runner.config.audit import Extras, check_keys
from runner.config.language.reader import Section
from runner.config.settings import Settings, setting
from runner.config.types import Limits, Many
from runner.errors import Origin, UserError
from runner.net.graph import Edge, Entry, Graph

log = logging.getLogger(__name__)

INPUT = "input"
MAX_LAYERS = 20_000
MAX_NESTING = 32

_NAME = re.compile(r"[A-Za-z0-9_.\-]+")
_MODULE_KEYS = ("type", "kwargs", "inputs", "outputs", "layers", "graph")


class Model(Settings):
    """The `model` section."""

    extras: ClassVar[Extras] = "tolerate"

    name: str = setting(
        ..., "Starts each variable's name.", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.\-]*$"
    )
    description: Any = setting(None, "Free text.")
    layers: Section = setting(..., "Each layer's name, with its definition.")
    graph: Many[Entry] = setting(..., "Entries of from, with and to, in any order.")


class _Body(Settings):
    """A module's wiring. The module's other keys are its arguments, which `_open` checks."""

    extras: ClassVar[Extras] = "elsewhere"

    inputs: Annotated[Many[str], Limits(min_length=1)] = setting((INPUT,), "Names for `from`.")
    outputs: Annotated[Many[str], Limits(min_length=1, max_length=1)] = setting(
        ("output",), "The name of the one result."
    )
    layers: Section = setting(..., "Each layer's name, with its definition.")
    graph: Many[Entry] = setting(..., "Entries of from, with and to, in any order.")


@dataclass(frozen=True)
class Placement:
    """A layer's definition, under its full name, with the full names of what it reads."""

    name: str
    definition: Section
    inputs: tuple[str, ...]
    origin: Origin


def flatten(model: Model) -> list[Placement]:
    """Returns the layers that have a path to the output, in running order; the last gives it."""
    flattener = _Flattener()
    needed = {flattener.place(model, model.name, {INPUT: INPUT}, "output")}
    kept = []
    # A module may ignore one of its inputs, which only shows once all are flattened.
    for placement in reversed(flattener.placements):
        if placement.name in needed:
            needed.update(placement.inputs)
            kept.append(placement)
    return kept[::-1]


class _Flattener:
    def __init__(self) -> None:
        self.placements: list[Placement] = []
        self._placed = 0

    def place(self, body: Model | _Body, prefix: str, inputs: dict[str, str], output: str) -> str:
        """Places the layers of one model or module, and returns the full name of its result."""
        keys = {str(key): key for key in body.layers}
        graph = Graph(body.graph, keys, list(inputs), output, body.origin("graph"))
        tensors = dict(inputs)
        for edge in graph.edges:
            if not edge.is_layer:
                tensors[edge.name] = tensors[edge.sources[0]]
                continue
            name, origin = f"{prefix}/{edge.name}", body.layers.origin_of(keys[edge.name])
            self._check(name, edge, origin)
            definition = body.layers.child(keys[edge.name])
            kind = str(definition.get("type")).lower()
            sources = _stacked(graph, edge, name) if kind == "concat" else edge.sources
            reads = tuple(tensors[source] for source in sources)
            if kind == "module":
                tensors[edge.name] = self._instantiate(definition, name, reads, edge.origin)
            else:
                self.placements.append(Placement(name, definition, reads, origin))
                tensors[edge.name] = name
        _spare_unbuilt(body.layers, {edge.name for edge in graph.edges if edge.is_layer})
        return tensors[output]

    def _instantiate(self, module: Section, name: str, reads: Sequence[str], origin: Origin) -> str:
        body = _open(module, name)
        if len(body.inputs) != len(reads):
            raise UserError(
                f"module {name!r} has the inputs {list(body.inputs)} and is given {len(reads)} "
                "tensors. Make 'from' and the module's 'inputs' agree.",
                origin,
            )
        return self.place(body, name, dict(zip(body.inputs, reads, strict=True)), body.outputs[0])

    def _check(self, name: str, edge: Edge, origin: Origin) -> None:
        self._placed += 1
        if not _NAME.fullmatch(edge.name):
            raise UserError(
                f"the layer name {edge.name!r} may hold only letters, digits, ., _ and -.", origin
            )
        if self._placed > MAX_LAYERS or name.count("/") > MAX_NESTING:
            raise UserError(
                f"the model passes the limit of {MAX_LAYERS:,} layers, or of modules "
                f"{MAX_NESTING} deep. Does a module contain itself?",
                origin,
            )


def _open(module: Section, name: str) -> _Body:
    """Reads a module's wiring in the scope of its arguments, which are read in the outer one."""
    defaults = module.child("kwargs")
    check_keys(module, [*_MODULE_KEYS, *map(str, defaults)], f"module {name!r}", "refuse")
    scope = {
        str(key): functools.partial((module if key in module else defaults).__getitem__, key)
        for key in defaults
    }
    return _Body.read(module.within(scope))


def _stacked(graph: Graph, join: Edge, name: str) -> tuple[str, ...]:
    order = graph.stacking_order(join)
    if order != join.sources:
        log.warning(
            "%s: layer %r stacks %s as mayo does, not in the order written. Write them so.",
            *(join.origin, name, ", ".join(order)),
        )
    return order


def _spare_unbuilt(layers: Section, built: set[str]) -> None:
    """Exempts from every check the layers that a file defines and this graph does not build."""
    for key in layers:
        is_template = str(key).startswith("_")
        if str(key) not in built and not is_template and layers.table.id_of(key)[0].kind == "file":
            layers.excuse(key)
