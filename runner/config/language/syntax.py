"""Parses YAML into a tree that records the line of each value, and writes such a tree as YAML."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import yaml

from runner.config.language.spelling import Spelled, value_of
from runner.config.language.tree import (
    MAX_DEPTH,
    Items,
    Node,
    Table,
    Tagged,
    drop_spellings,
    too_deep,
)
from runner.errors import Origin, UserError, brief, suggest

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 1_000_000
"""How many values a document may hold once its aliases are expanded."""

TAGS = ("!arith", "!eval", "!exec")
_STANDARD = "tag:yaml.org,2002:"
_SCALARS = {_STANDARD + name for name in ("null", "bool", "int", "float", "str")}
# YAML 1.1 wants a dot and a signed exponent, so it reads 1e-3 as text. Nobody means that.
_EXPONENT = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
_INVISIBLE = re.compile("[\u00a0\u2007\u200b\u202f\u3000]")
_MERGE = object()
"""Stands for YAML's merge key, `<<`, during parsing."""


class _Loader(yaml.SafeLoader):
    """A subclass, so that adding a resolver does not change PyYAML for other users."""


class _LoaderWithoutComments(_Loader):
    def peek(self, index: int = 0) -> str:
        """Has the scanner take `#` for a letter. It copies text from the buffer, not from here."""
        character: str = super().peek(index)
        return "z" if character == "#" else character


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return not isinstance(data, Table | Items)

    def represent_node(self, node: Node) -> yaml.Node:
        if node.spelling and node.spelling.is_text:
            return self.represent_text(node.spelling.text)
        return self.represent_dict(node) if isinstance(node, Table) else self.represent_list(node)

    def represent_tagged(self, value: Tagged) -> yaml.Node:
        return self.represent_scalar(value.tag, value.text)

    def represent_spelled(self, scalar: Spelled) -> yaml.Node:
        if scalar.is_text:
            return self.represent_text(scalar.text)
        node = self.represent_data(scalar.value)
        return self.represent_scalar(node.tag, scalar.text) if scalar.is_ambiguous else node

    def represent_text(self, text: str) -> yaml.Node:
        # Unless it is escaped, this line break is read back as a space.
        return self.represent_scalar(_STANDARD + "str", text, '"' if "\x85" in text else None)


for _class in (_Loader, _Dumper):
    _class.add_implicit_resolver(_STANDARD + "float", _EXPONENT, list("-+.0123456789"))
_Dumper.add_representer(Table, _Dumper.represent_node)
_Dumper.add_representer(Items, _Dumper.represent_node)
_Dumper.add_representer(Spelled, _Dumper.represent_spelled)
_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(Tagged, _Dumper.represent_tagged)


def dump(data: Any, *, compact: bool = False) -> str:
    """Returns YAML that `parse` reads back as the same tree. Shared nodes become aliases.

    If `compact`, a list or a mapping of scalars takes one line.
    """
    return yaml.dump(
        data,
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        width=100,
        indent=4,
        default_flow_style=None if compact else False,
    )


def inline(data: Any) -> str:
    """Is like `dump`, but gives one line that can stand within braces or brackets."""
    text = yaml.dump(
        [data],
        Dumper=_Dumper,
        sort_keys=False,
        allow_unicode=True,
        width=MAX_FILE_BYTES,
        default_flow_style=True,
    )
    return text.strip()[1:-1]


def parse(text: str, origin: Origin, *, spellings: bool = False, comments: bool = True) -> Any:
    """Returns the tree of the one YAML document in `text`, or None if there is none.

    Args:
        spellings: Whether scalars such as `0123` and `no` come as `Spelled`.
        comments: Whether `#` starts a comment.
    """

    def at(line: int) -> Origin:
        return replace(origin, line=line + 1) if origin.kind == "file" else origin

    try:
        tree = _Builder((_Loader if comments else _LoaderWithoutComments)(text), at).document()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise UserError(_describe(error, text), at(mark.line if mark else 0)) from None
    except yaml.reader.ReaderError as error:
        raise UserError(
            f"broken YAML: it holds the control character 0x{error.character:02x}. "
            "Remove it, and save the file as UTF-8 text.",
            at(text.count("\n", 0, error.position)),
        ) from None
    if not spellings and isinstance(tree, Node):
        drop_spellings(tree)
    return tree if spellings else value_of(tree)


def plain_scalar(text: str) -> Any:
    """Returns what `text` means without quotes: null, a boolean, a number, or else itself."""
    loader: Any = _Loader("")
    return _implied(loader, loader.resolve(yaml.ScalarNode, text, (True, False)), text)


def _implied(loader: Any, tag: str, text: str) -> Any:
    """Returns a scalar that looks like a `tag`. Dates, `0x_` and the like stay as they are."""
    try:
        return _construct(loader, tag, text) if tag in _SCALARS else text
    except ValueError:
        return text


def _construct(loader: Any, tag: str, text: str) -> Any:
    value = loader.construct_object(yaml.ScalarNode(tag, text))
    return value if value is None or str(value) == text else Spelled(value, text)


def _describe(error: yaml.MarkedYAMLError, text: str) -> str:
    """Returns PyYAML's complaint, with a hint at the likely cause."""
    message = f"broken YAML: {error.problem}"
    if error.context and error.context_mark and "\n" in text:
        message += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    if "'\\t'" in message:
        return message + ". YAML takes no tabs: use spaces."
    if odd := _INVISIBLE.search(text):
        line, name = text.count("\n", 0, odd.start()) + 1, unicodedata.name(odd[0]).lower()
        return message + f". Line {line} holds a {name}: retype it."
    if re.search("^```", text, re.MULTILINE):
        return message + ". Remove the ``` lines around it."
    if "escape" in message:
        return message + ". Put text that has backslashes in single quotes."
    return message + ". Check the indentation, brackets and quotes there."


class _Builder:
    """Builds a tree from PyYAML's events, which lets it stop as soon as a limit is passed.

    `at` turns a line number, counted from 0, into an Origin. Each anchor is kept with the number of
    values that it expands to, so that its aliases count towards `MAX_VALUES`.
    """

    def __init__(self, loader: _Loader, at: Callable[[int], Origin]) -> None:
        self._loader: Any = loader
        self._at = at
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self._numbers: list[Spelled] = []
        self._keys: set[str] = set()

    def document(self) -> Any:
        found = None
        while not isinstance(event := self._loader.get_event(), yaml.StreamEndEvent):
            if isinstance(event, yaml.DocumentStartEvent):
                value, origin = self._value(depth=0)
                if found is not None and value is not None:
                    raise UserError(
                        "a second YAML document starts here. Remove the '---' above it, "
                        "or give it a file of its own.",
                        origin,
                    )
                found = found if value is None else value
        # Keys have no spelling. A layer `1_1` is `11`, in checkpoints too, so its mentions are.
        for number in self._numbers:
            if number.text in self._keys:
                number.text = str(number.value)
        return found

    def _value(self, depth: int) -> tuple[Any, Origin]:
        event = self._loader.get_event()
        origin = self._at(event.start_mark.line)
        if depth > MAX_DEPTH:
            raise too_deep(origin)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(str(event.anchor), origin), origin
        size_before = self._size
        self._size += 1
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, origin)
            if isinstance(value, Spelled) and not isinstance(value.value, bool):
                self._numbers.append(value)
        elif event.tag not in (None, _STANDARD + "map", _STANDARD + "seq"):
            raise UserError(
                f"the tag {event.tag} cannot stand on a list or mapping. If that is an "
                "expression, put it in quotes.",
                origin,
            )
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._items(depth + 1)
        else:
            value = self._table(origin, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value, origin

    def _alias(self, anchor: str, origin: Origin) -> Any:
        if anchor not in self._anchors:
            raise UserError(
                f"*{anchor} names no anchor that is complete above it in this file (text that "
                f"starts with * needs quotes). {suggest(anchor, self._anchors)}",
                origin,
            )
        value, size = self._anchors[anchor]
        self._size += size
        if self._size > MAX_VALUES:
            raise UserError(
                f"aliases expand to more than {MAX_VALUES:,} values. Repeat less.", origin
            )
        return value

    def _scalar(self, event: yaml.ScalarEvent, origin: Origin) -> Any:
        if event.tag in TAGS:
            return Tagged(event.tag, event.value)
        tag = event.tag
        if tag in (None, "!"):
            tag = self._loader.resolve(yaml.ScalarNode, event.value, event.implicit)
            if tag == _STANDARD + "merge":
                return _MERGE if self._loader.check_event(yaml.NodeEvent) else event.value
            return _implied(self._loader, tag, event.value)
        if tag not in _SCALARS:
            raise UserError(f"unknown tag {brief(tag)}. {suggest(tag, TAGS)}", origin)
        try:
            return _construct(self._loader, tag, event.value)
        except (ValueError, LookupError):
            kind = tag.removeprefix(_STANDARD)
            message = f"{brief(event.value)} is no valid {kind}. If it is text, put it in quotes."
            raise UserError(message, origin) from None

    def _items(self, depth: int) -> Items:
        items = Items()
        while not self._loader.check_event(yaml.SequenceEndEvent):
            value, origin = self._value(depth)
            items.append("<<" if value is _MERGE else value)
            items.origins.append(origin)
        self._loader.get_event()
        return items

    def _table(self, origin: Origin, depth: int) -> Table:
        """Reads a mapping. Its own keys win over those that `<<` brings in."""
        table, own = Table(origin), Table(origin)
        while not self._loader.check_event(yaml.MappingEndEvent):
            key, key_origin = self._value(depth)
            value, _ = self._value(depth)
            if key is _MERGE:
                _inherit(table, value, key_origin)
                continue
            if isinstance(key, Table | Items | Tagged):
                raise UserError("a key must be plain text. Put it in quotes.", key_origin)
            if isinstance(key, Spelled):
                self._keys.add(key.text)
                key = key.value
            if key in own:
                log.warning(
                    "%s: %r repeats the key at %s; the last wins.",
                    *(key_origin, key, own.origin_of(key)),
                )
            own.put(key, "<<" if value is _MERGE else value, key_origin)
        self._loader.get_event()
        for key, value in own.items():
            table.put(key, value, own.origin_of(key))
        return table


def _inherit(table: Table, value: Any, origin: Origin) -> None:
    """Applies `<<`, which copies one level. Of a list of mappings, the earlier ones win."""
    for base in reversed(value) if isinstance(value, Items) else [value]:
        if not isinstance(base, Table):
            raise UserError("'<<' takes a mapping, such as *name, or a list of them.", origin)
        for key, item in base.items():
            table.put(key, item, base.origin_of(key))
