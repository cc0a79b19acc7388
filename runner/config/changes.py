"""Compares two configurations, each given as YAML text, key by key."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from runner.config.config import IMPORT, Config, reader_of, with_moment_of_dataset
from runner.config.language import syntax
from runner.config.language.reader import Section
from runner.config.language.tree import Items, Table, Tagged, entries
from runner.errors import DEFAULT, UserError

_FORMER_DEFAULTS = {"system.preprocess.num_threads": 8}
_FORMERLY_FIXED = {"dataset.task.preprocess.validate.0.size": ("timm_resnet.yaml", 235)}
"""What a shipped file now computes, with that file and the value that the first release had."""


def leaves(text: str) -> dict[str, Any]:
    """Returns what a configuration's YAML sets, by dotted key. Nothing is evaluated.

    The paths of plug-ins are left out, so that a run is the same when its folder has moved.
    """
    root = syntax.parse(text, DEFAULT)
    found = _leaves(root, ()) if isinstance(root, Table) else ()
    return {key: value for key, value in found if key != IMPORT}


def restored(text: str) -> Config:
    """Returns the configuration whose `to_yaml` gave `text`. It may run no code."""
    config = Config()
    if isinstance(root := syntax.parse(text, DEFAULT, spellings=True), Table):
        root.pop(IMPORT, None)
        config._merge(root)
    return config


def as_formerly_shipped(config: Config, conventions: int) -> Config:
    """Returns a copy with the values that shipped files gave under those `conventions`."""
    config = with_moment_of_dataset(config) if conventions < 3 else config.copy()
    for key, (file, value) in _FORMERLY_FIXED.items() if conventions == 1 else ():
        parent, _, name = key.rpartition(".")
        with suppress(UserError):
            section = reader_of(config).lookup(parent)
            if isinstance(section, Section) and section.origin_of(name).source.endswith(file):
                section.table[name] = value
    return config


def changes(old: str, new: str) -> dict[str, tuple[Any, Any]]:
    """Returns the old and new value of each key that differs.

    A missing key counts as null. A `system` setting that both leave at its default is no change,
    even if a later release has added it or given it another default. Nor is a reference or
    arithmetic that comes to the value that the other has.
    """
    before, after = leaves(old), leaves(new)
    for key, default in leaves(Config().to_yaml()).items():
        was_default = key not in before or (key, before[key]) in _FORMER_DEFAULTS.items()
        if was_default and after.get(key) == default:
            before[key] = default
    for key, (_, value) in _FORMERLY_FIXED.items():
        if before.get(key) == value and _is_computed(after.get(key)):
            after[key] = value
    pairs = {key: (before.get(key), after.get(key)) for key in before | after}
    changed = {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}
    if computed := [key for key, pair in changed.items() if any(map(_is_computed, pair))]:
        readers = [reader_of(restored(text)) for text in (old, new)]
        for key in computed:
            with suppress(UserError):
                first, second = (each.plain(each.lookup(key)) for each in readers)
                if first == second:
                    del changed[key]
    return changed


def as_override(value: Any) -> str:
    """Formats an unevaluated value as it would be written after the `=` of an override."""
    if isinstance(value, Table):
        return f"{{{', '.join(f'{key}: {as_override(item)}' for key, item in value.items())}}}"
    if isinstance(value, Tagged):
        return f"{value.tag} {value.text}"
    if isinstance(value, list):
        return f"[{', '.join(map(as_override, value))}]"
    return "null" if value is None else str(value).lower() if type(value) is bool else str(value)


def _is_computed(value: Any) -> bool:
    return "$(" in str(value) or "!arith" in str(value)


def _leaves(value: Any, path: tuple[Any, ...]) -> Iterator[tuple[str, Any]]:
    """Yields (dotted key, value) pairs. A list of scalars counts as one value."""
    is_nested = isinstance(value, Items) and any(isinstance(x, Table | Items) for x in value)
    if is_nested or isinstance(value, Table):
        for key, item in entries(value):
            yield from _leaves(item, (*path, key))
    else:
        yield ".".join(map(str, path)), _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, Items):
        return list(map(_plain, value))
    return f"{value.tag} {value.text}" if isinstance(value, Tagged) else value
