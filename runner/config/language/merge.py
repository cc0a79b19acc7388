"""Merges a file or an override into the configuration tree.

The tree is edited in place, so a mapping that YAML aliases share stays shared, and a change to it
shows through every alias.

Merging onto a reference edits its target.
"""

from __future__ import annotations

import re
from typing import Any

from runner.config.language.reader import Reader
from runner.config.language.tree import MAX_DEPTH, Items, Node, Table, check_depth, key_in, too_deep
from runner.errors import Origin, UserError, brief

_PATH = re.compile(r"[\w-]+(\.[\w-]+)+")
_LITERAL = (
    ("convert", "rename"),
    ("convert", "permute"),
    ("search", "variables"),
    ("sweep", "space"),
)
"""The mappings whose keys are patterns or names. A dot in such a key does not split it."""

Path = tuple[Any, ...]


def merge(root: Table, update: Table) -> None:
    """Merges `update` into `root`. Mappings merge key by key; any other value replaces the old.

    A key with dots is a path: `a.b: 1` means `a: {b: 1}`.
    """
    check_depth(update, update.origin)
    _Merger(root).merge(root, update, ())
    check_depth(root, update.origin)


class _Merger:
    """One merge into `root`. Each `path` is the tuple of keys from the root to a value."""

    def __init__(self, root: Table) -> None:
        self._root = root
        self._adopted: dict[int, Node] = {}

    def merge(self, target: Table, update: Table, path: Path) -> None:
        for key, value, origin in _snapshot(update):
            parts = _parts(key, path)
            if len(path) + len(parts) > MAX_DEPTH:
                raise too_deep(origin)
            node: Node = target
            for depth, part in enumerate(parts[:-1], 1):
                node = self._descend(node, (*path, *parts[:depth]), part, origin)
            self._assign(node, (*path, *parts), value, origin)

    def _descend(self, node: Node, path: Path, part: str, origin: Origin) -> Node:
        """Returns the mapping or list at the last key of `path`, adding a mapping if need be."""
        key = _key(node, path, origin)
        child = self._current(node, key)
        if child is None:
            child = Table(origin)
            node.put(key, child, origin)
        if not isinstance(child, Node):
            raise UserError(
                f"'{_dotted(path)}' is {brief(child)}, which has no keys to set. Give {part!r} a "
                "whole mapping instead, as in {key: value}.",
                origin,
            )
        return child

    def _assign(self, node: Node, path: Path, value: Any, origin: Origin) -> None:
        """Sets the last key of `path` in `node`, or merges if both values are mappings."""
        key = _key(node, path, origin)
        current = self._current(node, key) if isinstance(value, Table) else None
        if not isinstance(current, Table):
            self._adopt(value, path)
            node.put(key, value, origin)
        elif current is not value:
            self.merge(current, value, path)

    def _current(self, node: Node, key: Any) -> Any:
        """Returns the value at `key`, or the mapping or list that it refers to."""
        if key_in(node, key) is None:
            return None
        target = Reader(self._root).referent(node, key)
        return node[key] if target is None else target

    def _adopt(self, value: Any, path: Path) -> None:
        """Expands the dotted keys inside a value that is new to the tree, keeping its identity."""
        if not isinstance(value, Node) or id(value) in self._adopted:
            return
        self._adopted[id(value)] = value
        if isinstance(value, Items):
            for index, item in enumerate(value):
                self._adopt(item, (*path, index))
            return
        written = Table(value.origin)
        for key, item, origin in _snapshot(value):
            written.put(key, item, origin)
        value.clear()
        value.history.clear()
        value.replaced.clear()
        self.merge(value, written, path)


def _parts(key: Any, path: Path) -> list[Any]:
    """Splits a key of the mapping at `path` into the nested keys that its dots stand for."""
    if not isinstance(key, str):
        return [key]
    if len(path) <= 2 and (*path, *key.split("."))[:2] in _LITERAL:
        return key.split(".", 2 - len(path))
    return key.split(".") if _PATH.fullmatch(key) else [key]


def _snapshot(table: Table) -> list[tuple[Any, Any, Origin]]:
    return [(key, value, table.origin_of(key)) for key, value in table.items()]


def _key(node: Node, path: Path, origin: Origin) -> Any:
    """Returns the last part of `path` as a key or index of `node`. A list must have that index."""
    key = key_in(node, path[-1])
    if key is None and isinstance(node, Items):
        raise UserError(
            f"'{_dotted(path[:-1])}' is a list of {len(node)} and has no item {path[-1]!r}. "
            "Items count from 0; to add one, set the whole list.",
            origin,
        )
    return path[-1] if key is None else key


def _dotted(path: Path) -> str:
    return ".".join(map(str, path))
