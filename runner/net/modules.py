"""The `model` section, and flattening its nested modules into one list of layers.

A module is a layer that has `layers` and a `graph` of its own. A layer within one gets a full name
such as `resnet/block1/conv`, which is also the name of its output.
"""

from __future__ import annotations

import functools
import keyword
import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

from runner.config.audit import Extras, check_keys
from runner.config.language.reader import Section
from runner.config.settings import Settings, setting
from runner.config.types import Before, Count, Limits, Many
from runner.errors import Origin, UserError, listing
from runner.net.graph import Edge, Entry, Graph

log = logging.getLogger(__name__)

INPUT, OUTPUT = "input", "output"
"""The names of the image input, and of the default output."""
MAX_LAYERS = 20_000
MAX_NESTING = 32

_NAME = re.compile(r"[A-Za-z0-9_.\-]+")
_MODULE_KEYS = ("type", "kwargs", "inputs", "outputs", "layers", "graph", "repeat")


def _unless_number(default: str) -> Before:
    """A file may keep a count of its own under this key, as in `$(model.outputs)`."""
    return Before(lambda value: default if type(value) is int else value)


class Model(Settings):
    """The `model` section."""

    extras: ClassVar[Extras] = "tolerate"

    name: str = setting(
        ..., "Starts each variable's name.", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.\-]*$"
    )
    description: Any = setting(None, "Free text.")
    inputs: Annotated[Many[str], _unless_number(INPUT)] = setting(
        (INPUT,), "What the graph starts from: `input` is the image, any other a field of the data."
    )
    outputs: Annotated[Many[str], Limits(min_length=1), _unless_number(OUTPUT)] = setting(
        (OUTPUT,), "What it ends in. The task learns `output`, or else the first."
    )
    layers: Section = setting(..., "Each layer's name, with its definition.")
    graph: Many[Entry] = setting(..., "Entries of from, with and to, in any order.")

    def check_together(self) -> None:
        _check_names(self.inputs, self.origin("inputs"))
        _check_names(self.outputs, self.origin("outputs"))
        if INPUT not in self.inputs:
            message = f"model.inputs must have {INPUT!r}, the image. Add it to the list."
            raise UserError(message, self.origin("inputs"))


def _check_names(names: Sequence[str], origin: Origin) -> None:
    """Refuses a list of inputs or outputs whose names an exported function could not have."""
    for index, name in enumerate(names):
        if name in names[:index]:
            raise UserError(f"{name!r} is listed twice. Remove one.", origin)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or keyword.iskeyword(name):
            raise UserError(
                f"{name!r} cannot name an input or an output. Use a letter and then letters, "
                "digits or _, and no word that Python reserves.",
                origin,
            )


class _Body(Settings):
    """A module's wiring. The module's other keys are its arguments, which `_open` checks."""

    extras: ClassVar[Extras] = "elsewhere"

    inputs: Annotated[Many[str], Limits(min_length=1)] = setting((INPUT,), "Names for `from`.")
    outputs: Annotated[Many[str], Limits(min_length=1, max_length=1)] = setting(
        (OUTPUT,), "The name of the one result."
    )
    layers: Section = setting(..., "Each layer's name, with its definition.")
    graph: Many[Entry] = setting(..., "Entries of from, with and to, in any order.")


class _Repetition(Settings):
    """How often a module runs."""

    extras: ClassVar[Extras] = "elsewhere"

    repeat: Count = setting(
        ..., "Run so many copies in a row, each with its own weights.", le=MAX_LAYERS
    )


@dataclass(frozen=True)
class Placement:
    """A layer's definition, under its full name, with the full names of what it reads."""

    name: str
    definition: Section
    inputs: tuple[str, ...]
    origin: Origin


class FlatModel(NamedTuple):
    """A model without modules.

    Attributes:
        placements: The layers that have a path to an output, in running order.
        outputs: For each of `model.outputs`, the full name of the layer that gives it.
    """

    placements: list[Placement]
    outputs: dict[str, str]


def flatten(model: Model) -> FlatModel:
    """Returns the model's layers in one list, or raises a UserError for a mistake in its wiring."""
    flattener = _Flattener()
    outputs = flattener.place(model, model.name, {name: name for name in model.inputs})
    needed, kept = set(outputs.values()), []
    # A module may ignore one of its inputs, which only shows once all are flattened.
    for placement in reversed(flattener.placements):
        if placement.name in needed:
            needed.update(placement.inputs)
            kept.append(placement)
    for name in (name for name, source in outputs.items() if source in model.inputs):
        message = f"the model runs no layer on the way to {name!r}. Name some in 'with'."
        raise UserError(message, model.origin("graph"))
    for name in (name for name in model.inputs if name not in needed):
        raise UserError(
            f"no layer on the way to an output reads the input {name!r}. Name it in a 'from', or "
            "take it out of model.inputs.",
            model.origin("inputs"),
        )
    return FlatModel(kept[::-1], outputs)


class _Flattener:
    """Expands modules recursively, and collects their layers in `placements`."""

    def __init__(self) -> None:
        self.placements: list[Placement] = []
        self._placed = 0

    def place(self, body: Model | _Body, prefix: str, inputs: Mapping[str, str]) -> dict[str, str]:
        """Places the layers of one model or module.

        `inputs` and the result map the body's own names for its inputs and outputs to full names.
        """
        keys = {str(key): key for key in body.layers}
        graph = Graph(body.graph, keys, list(inputs), body.outputs, body.origin("graph"))
        if isinstance(body, Model):
            _warn_of_dead_ends(graph, body)
        tensors = dict(inputs)
        for edge in graph.edges:
            if not edge.is_layer:
                tensors[edge.name] = tensors[edge.sources[0]]
                continue
            name, origin = f"{prefix}/{edge.name}", body.layers.origin_of(keys[edge.name])
            definition = body.layers.child(keys[edge.name])
            kind = str(definition.get("type")).lower()
            sources = _stacked(graph, edge, name) if kind == "concat" else edge.sources
            reads = tuple(tensors[source] for source in sources)
            if kind == "module":
                for copy in _copies(definition, edge.name, keys):
                    self._check(f"{prefix}/{copy}", edge, origin)
                    reads = (self._instantiate(definition, f"{prefix}/{copy}", reads, edge.origin),)
                (tensors[edge.name],) = reads
            else:
                self._check(name, edge, origin)
                self.placements.append(Placement(name, definition, reads, origin))
                tensors[edge.name] = name
        _spare_unbuilt(body.layers, {edge.name for edge in graph.edges if edge.is_layer})
        return {name: tensors[name] for name in body.outputs}

    def _instantiate(self, module: Section, name: str, reads: Sequence[str], origin: Origin) -> str:
        """Places a module's layers, given its inputs `reads`. Returns its output's full name."""
        body = _open(module, name)
        if len(body.inputs) != len(reads):
            raise UserError(
                f"module {name!r} has the inputs {list(body.inputs)} and is given {len(reads)} "
                "tensors. Make 'from' and the module's 'inputs' agree.",
                origin,
            )
        (result,) = self.place(body, name, dict(zip(body.inputs, reads, strict=True))).values()
        return result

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


def _copies(module: Section, name: str, siblings: Collection[str]) -> list[str]:
    """Returns the names under which a module is placed: `name`, or with `repeat`, numbered ones."""
    if "repeat" not in module or "repeat" in module.child("kwargs"):
        return [name]
    names = [f"{name}{index}" for index in range(_Repetition.read(module).repeat)]
    for taken in filter(siblings.__contains__, names):
        raise UserError(
            f"a copy of {name!r} would be named {taken!r}, as another layer is. Rename one.",
            module.origin_of("repeat"),
        )
    return names


def _open(module: Section, name: str) -> _Body:
    """Reads a module's body with its arguments in scope. Those resolve in the outer scope."""
    defaults = module.child("kwargs")
    check_keys(module, [*_MODULE_KEYS, *map(str, defaults)], f"module {name!r}", "refuse")
    scope = {
        str(key): functools.partial((module if key in module else defaults).__getitem__, key)
        for key in defaults
    }
    return _Body.read(module.within(scope))


def _warn_of_dead_ends(graph: Graph, model: Model) -> None:
    for edge in graph.dead_ends:
        log.warning(
            "%s: nothing reads %r, so it is not built. To keep it, set model.outputs=[%s].",
            *(edge.origin, edge.name, listing([*model.outputs, edge.name])),
        )


def _stacked(graph: Graph, join: Edge, name: str) -> tuple[str, ...]:
    """Returns a `concat`'s inputs in mayo's order, and warns if that is not the written one."""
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
