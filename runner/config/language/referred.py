"""Finds the keys that `$(...)` references name, without evaluating anything."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from runner.config.language.splice import REFERENCE_START
from runner.config.language.tree import KeyId, Node, Table, Tagged, entries, key_in, walk


def referred_keys(root: Table, but_from: Collection[tuple[str, str]] = ()) -> set[KeyId]:
    """Returns every key on the path of some reference below `root`.

    Args:
        but_from: Pairs of a section and a key in it, under which references do not count.
    """
    found: set[KeyId] = set()
    for place, node in walk(root):
        for key, raw in entries(node):
            text = raw.text if isinstance(raw, Tagged) else raw
            if not isinstance(text, str) or (*place, key)[:2] in but_from:
                continue
            for start, end in REFERENCE_START.findall(text):
                path = "".join(start.split())
                base = node if path.startswith(".") else root
                found.update(_keys_along(base, path.removeprefix("."), is_whole=end == ")"))
    return found


def _keys_along(node: Any, path: str, *, is_whole: bool) -> Iterator[KeyId]:
    """Yields the keys along a dotted path.

    Unless `is_whole`, the last part is only a prefix, as in `$(a.b^(n))`, and every key that starts
    with it is yielded.
    """
    *parts, last = path.split(".")
    for part in parts:
        if not isinstance(node, Node) or (key := key_in(node, part)) is None:
            return
        if isinstance(node, Table):
            yield node.id_of(key)
        node = node[key]
    if isinstance(node, Table):
        matches = str.__eq__ if is_whole else str.startswith
        yield from (node.id_of(key) for key in node if matches(str(key), last))
