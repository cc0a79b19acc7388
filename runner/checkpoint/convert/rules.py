"""The `convert` section: where weights come from, and the rules that make them fit a model."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from runner.checkpoint.convert import hub, sources
from runner.checkpoint.convert.calls import CALLS, Call, Transpose
from runner.config.language import syntax
from runner.config.language.reader import Reader, Section
from runner.config.language.tree import Table
from runner.config.settings import Settings, setting
from runner.config.text import read_text
from runner.config.types import Before, Limits, Many, converter
from runner.errors import Origin, UserError, brief
from runner.lazy import Array
from runner.net.network import Network


@dataclass(frozen=True)
class Renaming:
    """The `rename` rules, which are applied to each tensor's name in order.

    Each step is a regular expression, its replacement, and where the rule was written. A
    replacement of None drops the tensors that match.
    """

    steps: tuple[tuple[re.Pattern[str], str | None, Origin], ...] = ()

    @classmethod
    def coerce(cls, value: Any) -> Any:
        """Builds the rules from the `rename` mapping of a configuration."""
        if not isinstance(value, Section):
            return cls() if value == {} else value
        return cls(tuple(_step(key, value[key], value.origin_of(key)) for key in value))

    def apply(self, names: Iterable[str]) -> dict[str, str]:
        """Returns the old name for each new one, or raises a UserError if two would share it."""
        current = {name: name for name in names}
        origins: dict[str, Origin] = {}
        for pattern, replacement, origin in self.steps:
            for old in [old for old, name in current.items() if pattern.search(name)]:
                origins[old] = origin
                if replacement is None:
                    del current[old]
                else:
                    current[old] = pattern.sub(replacement, current[old])
        found: dict[str, str] = {}
        for old, new in current.items():
            if (other := found.setdefault(new, old)) != old:
                raise UserError(
                    f"the rename rules turn both {other!r} and {old!r} into {new!r}. Keep them "
                    "apart, or drop one with a replacement of null.",
                    origins.get(old) or origins[other],
                )
        return found


@dataclass(frozen=True)
class Permuting:
    """The `permute` rules: NumPy calls to apply, keyed by a tensor's new name or by its rank."""

    calls: dict[str | int, tuple[Call, ...]]

    @classmethod
    def coerce(cls, value: Any) -> Any:
        """Builds the rules from the `permute` mapping of a configuration."""
        if not isinstance(value, Section):
            return cls({}) if value == {} else value
        return cls(dict(_calls(value, key) for key in value))

    def apply(self, name: str, array: Array) -> Array:
        """Returns `array` after the calls for `name`, or else after those for its rank."""
        for call in self.calls.get(name, self.calls.get(array.ndim, ())):
            try:
                array = call.apply(array)
            except (ValueError, OverflowError, MemoryError) as error:
                raise UserError(
                    f"{call.type} fails on {name}, of shape {list(array.shape)}: {error}. Correct "
                    "the rule, or give that name one of its own.",
                    call.origin(),
                ) from None
        return array


def _joins(value: Any) -> dict[str, tuple[str, ...]]:
    if not isinstance(value, Mapping):
        raise ValueError("it should map names to lists of names, as in {qkv: [query, key, value]}")
    parts = converter(Annotated[Many[str], Limits(min_length=2)])
    return {str(whole): parts(each) for whole, each in value.items() if each is not None}


class Rules(Settings):
    """What a rules file of mayo's holds."""

    rename: Renaming = setting({}, "Regular expressions and their replacements; null drops.")
    permute: Permuting = setting({}, "NumPy calls for each new name, or else each rank.")

    @classmethod
    def subject(cls, section: Section) -> str:
        return super().subject(section) if section.path else "a rules file"


class Conversion(Rules):
    """The `convert` section."""

    source: str | None = setting(None, "A file of weights, or hf:owner/name.", key="from")
    join: Annotated[Any, Before(_joins)] = setting(
        {}, "For a level of a weight's name, those of the tensors to stack along its last axis."
    )
    new_layers: Many[str] = setting((), "Globs of layers that are meant to start afresh.")
    rules: str | None = setting(None, "A file of `rename` and `permute`, which come before these.")

    def check(self) -> None:
        """Raises a UserError if `convert` could not start. Nothing is downloaded."""
        self.all_rules()
        if self.source and self.source.startswith(hub.PREFIX):
            hub.check(self.source, self.origin("from"))
        else:
            self.file()

    def file(self) -> Path:
        """Returns the local file of weights, fetching it first if it is on the hub."""
        if not self.source:
            raise UserError(
                f"convert needs convert.from: a file of weights, or {hub.PREFIX}owner/name. Set it "
                "before the action, or name a model that does, such as timm_resnet18.yaml."
            )
        find = hub.fetch if self.source.startswith(hub.PREFIX) else sources.locate
        return find(self.source, self.origin("from"))

    def fresh_layers(self, network: Network) -> set[str]:
        """Returns the layers that `new_layers` names. A module's name covers all its layers."""
        return {name for glob in self.new_layers for name in network.matching(glob)}

    def all_rules(self) -> Conversion:
        """Returns a copy in which the rules of the file that `rules` names come first."""
        if self.rules is None:
            return self
        first = _read_rules(Path(os.path.expanduser(self.rules)), self.origin("rules"))
        return self.changed(
            rename=Renaming(first.rename.steps + self.rename.steps),
            permute=Permuting(first.permute.calls | self.permute.calls),
        )

    def parts_of(self, name: str) -> list[str]:
        """Returns the new names of the tensors that `join` makes the weight `name` of, if any."""
        levels = name.split("/")
        for at, level in enumerate(levels):
            if level in self.join:
                return ["/".join([*levels[:at], x, *levels[at + 1 :]]) for x in self.join[level]]
        return []


def _read_rules(path: Path, origin: Origin) -> Rules:
    if not os.path.isfile(path):
        raise UserError(f"there is no rules file {path}. Correct convert.rules.", origin)
    place = Origin(str(path))
    table = syntax.parse(read_text(path, max_bytes=syntax.MAX_FILE_BYTES), place)
    if not (isinstance(table, Table) and table.keys() & Rules.declared()):
        raise UserError("a rules file needs 'rename' or 'permute' at its top level.", place)
    return Rules.read(Reader(table).root)


def _step(key: Any, replacement: Any, origin: Origin) -> tuple[re.Pattern[str], str | None, Origin]:
    """Checks one `rename` rule, and returns it as a step of `Renaming`."""
    if isinstance(replacement, bool) or not isinstance(replacement, str | int | None):
        raise UserError(
            f"the replacement for {brief(key)} must be text, or null to drop the tensor, not "
            f"{brief(replacement)}. Put it in single quotes.",
            origin,
        )
    text = None if replacement is None else str(replacement)
    try:
        pattern = re.compile(str(key))
        pattern.sub(text or "", "")  # This checks the groups that the replacement refers to.
    except (re.error, IndexError, OverflowError) as error:
        raise UserError(
            f"cannot rename {brief(key)} to {brief(text)}: {error}. Write both as Python's re.sub "
            "takes them, in single quotes.",
            origin,
        ) from None
    return pattern, text, origin


def _calls(section: Section, key: Any) -> tuple[str | int, tuple[Call, ...]]:
    """Checks one `permute` rule, and returns its tensor name or rank with its calls."""
    value = section[key]
    items = value if isinstance(value, list) else [] if value is None else [value]
    if not all(isinstance(item, Section) for item in items):
        raise UserError(
            f"permute {brief(key)} takes a list of calls, such as "
            f"[{{type: transpose, axes: [1, 0]}}], not {brief(value)}.",
            section.origin_of(key),
        )
    calls = tuple(map(CALLS.read, items))
    if not str(key).isdecimal():
        return str(key), calls
    axes = calls[0].axes if calls and isinstance(calls[0], Transpose) else None
    if axes is not None and len(axes) != int(key):
        raise UserError(
            f"a tensor of rank {key} cannot be transposed by {list(axes)}. Give {key} axes.",
            calls[0].origin("axes"),
        )
    return int(key), calls
