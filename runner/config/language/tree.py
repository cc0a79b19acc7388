"""The unevaluated configuration tree: mappings and lists that record where each value was set.

That place is the value's `Origin`: a line of a file, a `key=value` argument, or a default.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from runner.config.language.spelling import Spelled, value_of
from runner.errors import Origin, UserError, brief

MAX_DEPTH = 100
"""How deep mappings and lists may nest."""

KeyId = tuple[Origin, Any]
"""Identifies a key by its name and the place that created it, which survives copying the tree."""


@dataclass(frozen=True)
class Tagged:
    """An `!arith`, `!eval` or `!exec` scalar, not yet evaluated."""

    tag: str
    text: str


class Table(dict[Any, Any]):
    """A mapping. YAML aliases of it are this same object, so that an edit shows in all of them.

    Attributes:
        history: For each key, every place that set it, oldest first.
        replaced: For each key, its earlier values with their origins, oldest first.
        spelling: The override's text that it was read from, if any, for a setting that takes text.
    """

    spelling: Spelled | None = None

    def __init__(self, origin: Origin) -> None:
        super().__init__()
        self.origin = origin
        self.history: dict[Any, tuple[Origin, ...]] = {}
        self.replaced: dict[Any, tuple[tuple[Origin, Any], ...]] = {}

    def put(self, key: Any, value: Any, origin: Origin) -> None:
        """Sets `key`, and records that `origin` did."""
        if key in self and key in self.history:
            self.replaced[key] = (*self.replaced.get(key, ()), (self.origin_of(key), self[key]))
        self[key] = value
        self.history[key] = (*self.history.get(key, ()), origin)

    def origin_of(self, key: Any) -> Origin:
        """Returns the last place that set `key`, or the mapping's own place if none did."""
        return self.history[key][-1] if key in self.history else self.origin

    def id_of(self, key: Any) -> KeyId:
        """Identifies `key` by the place that created it."""
        return self.history[key][0], key


class Items(list[Any]):
    """A list, with the origin of each item. In an evaluated copy, `source` is the original."""

    spelling: Spelled | None = None

    def __init__(
        self,
        values: Iterable[Any] = (),
        origins: Iterable[Origin] = (),
        source: Items | None = None,
    ) -> None:
        super().__init__(values)
        self.source = source
        self.origins = list(origins)

    def put(self, index: int, value: Any, origin: Origin) -> None:
        """Replaces an item, and records that `origin` did."""
        self[index] = value
        self.origins[index] = origin

    def origin_of(self, index: int) -> Origin:
        """Returns the last place that set an item."""
        return self.origins[index]


Node = Table | Items


def entries(node: Node) -> Iterable[tuple[Any, Any]]:
    """Returns the keys, or indices, of `node` with their values."""
    return node.items() if isinstance(node, Table) else enumerate(node)


def key_in(node: Node, part: Any) -> Any | None:
    """Returns the existing key or index of `node` that a path's `part` names, or None."""
    if isinstance(node, Table) and part in node:
        return part
    if not (str(part).isdecimal() and len(str(part)) < 20):
        return None
    keys = node if isinstance(node, Table) else range(len(node))
    return int(part) if int(part) in keys else None


def walk(root: Node) -> Iterator[tuple[tuple[Any, ...], Node]]:
    """Yields each mapping and list once, parents first, with the first path that leads to it."""
    seen: set[int] = set()
    pending: list[tuple[tuple[Any, ...], Node]] = [((), root)]
    while pending:
        path, node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield path, node
            children = [((*path, k), v) for k, v in entries(node) if isinstance(v, Node)]
            pending.extend(reversed(children))


def map_scalars(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies `function` to an evaluated value, or to each item if it is a list, at any depth."""
    if isinstance(value, Items):
        return Items((map_scalars(function, item) for item in value), value.origins, value.source)
    return function(value)


def drop_spellings(root: Node) -> None:
    """Leaves each scalar below `root` as YAML reads it."""
    for _, node in walk(root):
        node.spelling = None
        for key, value in list(entries(node)):
            node[key] = value_of(value)


def check_depth(root: Node, origin: Origin) -> None:
    """Raises a UserError if the tree nests deeper than `MAX_DEPTH`, or contains itself."""
    level: list[Node] = [root]
    for _ in range(MAX_DEPTH):
        below = {id(v): v for node in level for _, v in entries(node) if isinstance(v, Node)}
        level = list(below.values())
        if not level:
            return
    raise too_deep(origin)


def too_deep(origin: Origin) -> UserError:
    """Returns the error for passing `MAX_DEPTH`."""
    return UserError(
        f"values nest more than {MAX_DEPTH} levels deep, or contain themselves. Flatten them.",
        origin,
    )


def from_python(value: Any, origin: Origin) -> Any:
    """Returns plain Python data as a tree, all of it set by `origin`."""
    if isinstance(value, Mapping):
        table = Table(origin)
        for key, item in value.items():
            table.put(key, from_python(item, origin), origin)
        return table
    if isinstance(value, list | tuple):
        return Items((from_python(item, origin) for item in value), [origin] * len(value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # NumPy's scalars and arrays.
        return from_python(value.tolist(), origin)
    if value is None or isinstance(value, str | int | float):
        return value
    raise UserError(f"{brief(value)} is not data that YAML can hold.", origin)
