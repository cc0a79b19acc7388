"""Reads values from the configuration tree, evaluating them on demand.

Three things are evaluated: `$(path)` references to other keys, `^(name)` arguments of the enclosing
module (a reusable group of layers), and the tags `!arith`, `!eval` and `!exec`. A `Reader` does the
evaluation, and a `Section` is one mapping of the tree as seen through it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from runner.config.language import arith, code
from runner.config.language.names import NAMES, TEXTS, check_name
from runner.config.language.referred import referred_keys
from runner.config.language.spelling import Spelled, text_of, value_of
from runner.config.language.splice import ARGUMENT, REFERENCE, splice
from runner.config.language.tree import (
    MAX_DEPTH,
    Items,
    KeyId,
    Node,
    Table,
    Tagged,
    from_python,
    key_in,
    map_scalars,
    walk,
)
from runner.errors import Origin, UserError, brief, suggest

MAX_LOOKUPS = 50_000
"""The most lookups that reading one value may cause, through its references."""

Scope = Mapping[str, Callable[[], Any]] | None
"""The arguments of the enclosing module, each read on demand. None outside any module."""


class DanglingReference(UserError):
    """A `$(...)` whose path leads nowhere."""


@dataclass(frozen=True, eq=False, repr=False)
class Section(Mapping[Any, Any]):
    """A read-only view of a mapping, whose values come out evaluated."""

    table: Table
    reader: Reader
    path: str = ""
    scope: Scope = None

    def __getitem__(self, key: Any) -> Any:
        if key not in self.table:
            raise KeyError(key)
        return self.reader.value(self.table, key, self.path_of(key), self.scope)

    def __contains__(self, key: object) -> bool:
        return key in self.table

    def __iter__(self) -> Iterator[Any]:
        return iter(self.table)

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return "a mapping"

    def written(self, key: Any) -> Any:
        """Is like `self[key]`, but scalars such as `0123` and `no` come as `Spelled`."""
        return self.reader.written(self.table, key, self.path_of(key), self.scope)

    def path_of(self, key: Any) -> str:
        """Returns the dotted path of `key`."""
        return f"{self.path}.{key}" if self.path else str(key)

    def origin_of(self, key: Any) -> Origin:
        """Returns the last place that set `key`, or the mapping's own place if none did."""
        return self.table.origin_of(key)

    def excuse(self, key: Any) -> None:
        """Marks `key` and everything below it as read, so that the audit does not report them."""
        self.reader.read.add(self.table.id_of(key))
        if isinstance(below := self.table[key], Node):
            for table in (node for _, node in walk(below) if isinstance(node, Table)):
                self.reader.read.update(map(table.id_of, table))

    def within(self, scope: Scope) -> Section:
        """Returns a view of this mapping in which `^(name)` is looked up in `scope`."""
        return replace(self, scope=scope)

    def overlaid(self, other: Section) -> Section:
        """Returns a view with the keys of both mappings. Where both have a key, `other` wins."""
        table = Table(self.table.origin)
        for source in (self.table, other.table):
            table.update(source)
            table.history.update(source.history)
        return replace(self, table=table)

    def child(self, key: str) -> Section:
        """Returns the mapping at `key`. One that is absent or null reads as empty."""
        value = self.get(key)
        if value is None:
            return Section(Table(self.origin_of(key)), self.reader, self.path_of(key))
        if not isinstance(value, Section):
            raise UserError(
                f"{self.path_of(key)} must be a mapping of keys to values, not {brief(value)}.",
                self.origin_of(key),
            )
        return value


class Reader:
    """Evaluates the values of one tree, and records in `read` which keys were read.

    Args:
        given: Values by dotted path. A reference to such a path gets this value, not the tree's.
        for_null: Is like `given`, but only where the tree has null.
    """

    def __init__(
        self,
        root: Table,
        *,
        allow_code: bool = False,
        given: Mapping[str, Any] | None = None,
        for_null: Mapping[str, Any] | None = None,
    ) -> None:
        self.root = Section(root, self)
        self.allow_code = allow_code
        self.given, self._for_null = dict(given or {}), for_null or {}
        self.read: set[KeyId] = set()
        self._in_progress: dict[tuple[int, Any, int], str] = {}
        self._lookups = 0

    def value(self, node: Node, key: Any, path: str, scope: Scope) -> Any:
        """Returns `node[key]`, evaluated. A mapping comes out as a Section."""
        return _unspelled(self.written(node, key, path, scope))

    def written(self, node: Node, key: Any, path: str, scope: Scope) -> Any:
        """Is like `value`, but scalars such as `0123` and `no` come as `Spelled`."""
        if isinstance(node, Table):
            self.read.add(node.id_of(key))
        raw, origin = node[key], node.origin_of(key)
        if path in NAMES and isinstance(node, Table) and isinstance(raw, Node) and raw.spelling:
            Section(node, self).excuse(key)
            raw = raw.spelling.as_text()
        with self._reading((id(node), key, id(scope)), path, origin):
            if isinstance(raw, Table):
                return Section(raw, self, path, scope)
            if isinstance(raw, Items):
                items = (self.written(raw, i, f"{path}.{i}", scope) for i in range(len(raw)))
                return Items(items, raw.origins, source=raw)
            if isinstance(raw, str | Tagged):
                owner = node if isinstance(node, Table) else Table(origin)
                siblings = Section(owner, self, path.rpartition(".")[0], scope)
                raw = self._evaluate(raw, origin, path, scope, siblings)
        raw = text_of(raw) if path in TEXTS else raw
        if path in NAMES and isinstance(raw, str):
            check_name(path, raw, origin)
        return raw

    def plain(self, value: Any) -> Any:
        """Returns an evaluated value as ordinary dicts and lists, all the way down."""
        if isinstance(value, Section):
            name = (id(value.table), ..., id(value.scope))
            with self._reading(name, value.path, value.table.origin):
                return {key: self.plain(item) for key, item in value.items()}
        return [self.plain(item) for item in value] if isinstance(value, list) else value

    def lookup(self, path: str) -> Any:
        """Returns the value at a dotted path."""
        return _unspelled(self._follow(path))

    def _follow(self, path: str, origin: Origin | None = None, start: Section | None = None) -> Any:
        """Returns what is written at a path below `start` or the root. Errors cite `origin`."""
        if start is None and path in self.given:
            return self.given[path]
        value: Any = self.root if start is None else start
        parts = path.split(".")
        for depth, part in enumerate(parts):
            node = value.table if isinstance(value, Section) else value
            key = key_in(node, part) if isinstance(node, Node) else None
            if key is None:
                owner = f"'{'.'.join(parts[:depth])}'" if depth else "the configuration"
                hint = suggest(part, node) if isinstance(node, Table) and node else ""
                message = f"$({path}) leads nowhere: {owner} has no {part!r}. {hint}"
                raise DanglingReference(message.strip(), origin)
            value = value.written(key) if isinstance(value, Section) else value[key]
        value = map_scalars(lambda x: x.as_referred_to() if isinstance(x, Spelled) else x, value)
        return self._for_null.get(path) if value is None and start is None else value

    def referent(self, node: Node, key: Any) -> Node | None:
        """Returns the raw mapping or list that `node[key]` refers to, if it refers to one."""
        if not (isinstance(node[key], str) and node[key].lstrip().startswith("$(")):
            return None
        try:
            value = self.value(node, key, str(key), None)
        except UserError:
            return None  # It may make sense once more is merged; if not, reading it will say so.
        if isinstance(value, Items):
            return value.source
        return value.table if isinstance(value, Section) else None

    @cached_property
    def referred(self) -> set[KeyId]:
        """The keys that some `$(...)` names, whether or not anything reads that reference."""
        return referred_keys(self.root.table)

    def _evaluate(
        self, raw: str | Tagged, origin: Origin, path: str, scope: Scope, siblings: Section
    ) -> Any:
        """Substitutes the arguments and references in a scalar, and then applies its tag.

        A scalar that is just one reference yields the referenced value, of whatever type. A path
        that starts with a dot is looked up among `siblings`, the mapping that holds the scalar.
        """
        text = raw.text if isinstance(raw, Tagged) else raw
        while match := (scope is not None and ARGUMENT.search(text)) or REFERENCE.search(text):
            name = "".join(match[1].split())
            if match.re is ARGUMENT:
                value = _argument(name, scope or {}, origin)
            elif name.startswith("."):
                value = self._follow(name[1:], origin, siblings)
            else:
                value = self._follow(name, origin)
            if match[0] == text.strip() and (isinstance(raw, str) or raw.tag == "!arith"):
                return value if isinstance(raw, str) else _unspelled(value)
            value = _unspelled(value) if isinstance(value, list) else value
            if any(isinstance(each, Section) for each in _leaves(value)):
                raise UserError(
                    f"{match[0]} holds a mapping, which cannot be written into text. "
                    "Refer to one of its keys.",
                    origin,
                )
            text = splice(match, value, expression=isinstance(raw, Tagged))
            self._spend(origin, characters=len(text))
        return self._apply(raw.tag, text, origin, path) if isinstance(raw, Tagged) else text

    def _apply(self, tag: str, text: str, origin: Origin, path: str) -> Any:
        """Returns the value of a tagged scalar whose references have been substituted."""
        if tag != "!arith":
            result = code.run_tag(tag, text, origin, allowed=self.allow_code)
            if not isinstance(result, dict):
                return result
            table = Table(origin)
            for key, item in result.items():
                table.put(key, item, origin)
            return Section(table, self, path)
        try:
            return from_python(arith.evaluate(text), origin)
        except ValueError as error:
            cause = str(error) if str(error)[-1:] in ".?" else f"{error}."
            raise UserError(f"!arith {brief(text.strip())} fails: {cause}", origin) from None

    @contextmanager
    def _reading(self, name: tuple[int, Any, int], path: str, origin: Origin) -> Iterator[None]:
        """Marks the value `name` as being evaluated, to detect cycles and overlong chains."""
        if name in self._in_progress:
            cycle = [*list(self._in_progress.values())[list(self._in_progress).index(name) :], path]
            raise UserError(
                f"references form a cycle: {' -> '.join(cycle)}. Give one of them a value.", origin
            )
        if len(self._in_progress) > MAX_DEPTH:
            raise UserError(f"references chain more than {MAX_DEPTH} deep. Use fewer.", origin)
        if not self._in_progress:
            self._lookups = 0
        self._spend(origin)
        self._in_progress[name] = path
        try:
            yield
        finally:
            del self._in_progress[name]

    def _spend(self, origin: Origin, characters: int = 0) -> None:
        """Counts one lookup, and raises once the lookups or the text pass their limits."""
        self._lookups += 1
        if self._lookups > MAX_LOOKUPS or characters > arith.MAX_ITEMS:
            raise UserError(
                f"references expand to more than {MAX_LOOKUPS:,} values or "
                f"{arith.MAX_ITEMS:,} characters. Repeat less.",
                origin,
            )


def _unspelled(value: Any) -> Any:
    return map_scalars(value_of, value)


def _argument(name: str, scope: Mapping[str, Callable[[], Any]], origin: Origin) -> Any:
    if name not in scope:
        raise UserError(
            f"^({name}) is not among the module's kwargs. {suggest(name, scope)}", origin
        )
    return scope[name]()


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield value
