"""Registries: the short names under which layers, optimizers and the like are known."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from runner.config import aliases
from runner.config.language import code
from runner.config.language.reader import Section
from runner.config.settings import Component, Named, setting
from runner.config.types import Before
from runner.errors import DEFAULT, Origin, UserError, brief, nearest, suggest

_CALL = re.compile(r"(?:\w+\.)*(\w+)\(.*", re.DOTALL)
"""A call that is pasted from Python, which YAML may have cut at a comma."""


class Imported(Component):
    """Stands in for a function or class of the user's own, with the keywords to call it with."""

    function: Any = setting(..., "What the name was found to be.")
    keywords: Any = setting(..., "The keys beside `type`.")


C = TypeVar("C", bound=Component)
K = TypeVar("K", bound=type[Any])


class NameTaken(UserError):
    """A name is registered twice."""


def claim(table: dict[str, Any], kind: str, name: str, entry: Any) -> None:
    """Adds a built-in `entry` to `table`, or raises NameTaken."""
    if name in table:
        raise NameTaken(f"the {kind} {name!r} is registered twice. Rename or remove one.")
    table[name] = entry


class Registry(dict[str, type[C]], Generic[C]):
    """The component classes of one kind, such as optimizers, by name. Plug-ins add to it.

    Attributes:
        synonyms: For other libraries' names, in snake case, the built-in name that each means. If
            there are any, a built-in name is also known in camel case.
        counterparts: For other libraries' names, the name to suggest instead.
    """

    def __init__(self, kind: str, base: type[C]) -> None:
        super().__init__()
        self.kind, self.base = kind, base
        self.synonyms: dict[str, str] = {}
        self.counterparts: dict[str, str] = {}
        self._built_in: dict[str, type[C]] = {}
        self._adapter: type[Any] | None = None

    def register(self, name: str) -> Callable[[K], K]:
        """Returns a decorator that registers a built-in class under a name not yet taken."""

        def add(cls: K) -> K:
            claim(self, self.kind, name, cls)
            self._built_in[name] = cls
            return cls

        return add

    def adapter(self, cls: K) -> K:
        """Decorates the `Imported` subclass that wraps a user's own function as a component."""
        self._adapter = cls
        return cls

    @property
    def field(self) -> Before:
        """The `Annotated` metadata for a setting that takes a name or a mapping with a `type`."""
        return Before(self._from_value)

    def read(self, section: Section, name: Any = None, origin: Origin | None = None) -> C:
        """Returns the component that `name`, or else the `type` in `section`, selects."""
        if name is None:
            name, origin = section.get("type"), section.origin_of("type")
        origin = origin or section.table.origin
        if name is None:
            raise UserError(f"'{section.path}' needs a 'type'. {suggest('', self)}", origin)
        found = self._find(name, origin, section.reader.allow_code)
        if isinstance(found, type) and hasattr(found, "__adapter__"):  # A plug-in's class.
            found = found.__adapter__()
        if isinstance(found, type) and issubclass(found, self.base):
            component = found.read(section)
            vars(component)["type"] = component.type or name  # A bare name has no `type` key.
            return component
        if self._adapter is None or not callable(found):
            raise UserError(f"{brief(name)} is no {self.kind}.", origin)
        keys = [key for key in section if key != "type" and not str(key).startswith("_")]
        keywords = {key: section.reader.plain(section[key]) for key in keys}
        return self._adapter(type=name, function=found, keywords=keywords)

    def default(self, name: str) -> C:
        """Returns the component called `name`, with its default settings."""
        return self._find(name, DEFAULT, allow_code=False)()

    def _find(self, name: Any, origin: Origin, allow_code: bool) -> Any:
        """Returns the class of a registered name or an alias, or whatever an import gives."""
        if callable(name):  # The value of an !eval.
            return name
        if not isinstance(name, str):
            raise UserError(f"{brief(name)} is not the name of a {self.kind}.", origin)
        known = aliases.of(self.kind)
        if alias := known.get(aliases.canonical(name)):  # mayo's names never mean a plug-in.
            return self._built_in[alias]
        if (short := name.strip().lower()) in self:
            return self[short]
        snake = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip()).lower()
        if self.synonyms and (own := self.synonyms.get(snake, snake)) in self._built_in:
            return self._built_in[own]
        if call := _CALL.fullmatch(name.strip()):
            raise UserError(
                f"{brief(name)} is written as a call in Python. Write {{type: {call[1]}}}, with "
                "each argument as a further key.",
                origin,
            )
        is_import = "." in name or ":" in name
        if is_import and allow_code:
            return code.import_name(name, origin, allowed=True)
        hint = suggest(name, [*self, *known] if is_import else [*self, *self.synonyms])
        if foreign := nearest(name, self.counterparts, cutoff=0.9):
            hint = f"Did you mean {self.counterparts[foreign[0]]!r}?"
        message = f"unknown {self.kind} {brief(name)}. {hint}"
        if is_import:
            message += " To import it as Python code that you trust, pass --allow-code."
        raise UserError(message, origin)

    def _from_value(self, value: Any) -> Any:
        if isinstance(value, Section):
            return self.read(value)
        if isinstance(value, Named):
            return self.read(value.arguments, value.name, value.origin)
        if isinstance(value, str):  # A declared default.
            return self.default(value)
        if value is not None and not isinstance(value, self.base):
            raise ValueError(f"it should name a {self.kind}, or be a mapping with a 'type'")
        return value
