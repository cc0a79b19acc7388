"""Typed settings. Each is declared once, and its errors point at the line that set it.

A `Settings` subclass declares the keys of one YAML mapping, and `read` fills it from a `Section` of
the configuration. "Extras" are the keys of that mapping which the class does not declare.
"""

from __future__ import annotations

import functools
import inspect
import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, get_args, get_origin

from runner.config.audit import Extras, check_keys
from runner.config.language.reader import DanglingReference, Section
from runner.config.language.tree import Table, from_python
from runner.config.types import Limits, classes_in, converter
from runner.errors import DEFAULT, Origin, UserError

log = logging.getLogger(__name__)

S = TypeVar("S", bound="Settings")


class _Declaration(NamedTuple):
    default: Any
    doc: str
    key: str | None
    bounds: dict[str, Any]


def setting(default: Any, doc: str, *, key: str | None = None, **bounds: Any) -> Any:
    """Declares a setting.

    Args:
        default: Written as a file would give it. `...` makes the setting required.
        key: What files call it, if that is not the attribute's name.
        **bounds: As for `Limits`.
    """
    return _Declaration(default, doc, key, bounds)


def group(doc: str) -> Any:
    """Declares a nested mapping of settings. It is optional if all of its settings are."""
    return setting({}, doc)


class Setting(NamedTuple):
    """A declared setting, with its type worked out."""

    name: str
    default: Any
    doc: str
    hint: Any
    convert: Callable[[Any], Any]

    @property
    def is_list(self) -> bool:
        """Whether its value is a list of any length."""
        hint = get_args(self.hint)[0] if get_origin(self.hint) is Annotated else self.hint
        return get_args(hint)[-1:] == (...,)

    def mentions(self, base: type) -> list[Any]:
        """Returns the subclasses of `base` in this setting's type."""
        return [kind for kind in classes_in(self.hint) if base in kind.__mro__]


class Settings:
    """A group of settings that knows where each was set, and is never changed.

    Subclasses declare `name: type = setting(...)`. Code can make one with those names as keywords.
    """

    extras: ClassVar[Extras] = "suspect"
    _section: Section | None = None

    def __init__(self, **values: Any) -> None:
        for declared in self.declared().values():
            vars(self)[declared.name] = declared.convert(
                values.pop(declared.name, declared.default)
            )
        if values:
            raise TypeError(f"{type(self).__name__} has no settings {list(values)}")

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"settings cannot be changed, so neither can {name!r}")

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in self.as_dict().items())})"
        )

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Setting]:
        """Returns the settings by key. Types are worked out on first use, to start up quickly."""
        found: dict[str, Setting] = {}
        for base in reversed(cls.__bases__):
            found |= base.declared() if issubclass(base, Settings) else {}
        return found | declared_in(cls)

    @classmethod
    def read(cls: type[S], section: Section) -> S:
        """Returns the settings in `section`, or raises a UserError that points at the mistake."""
        subject = cls.subject(section)
        check_keys(section, cls.declared(), subject, cls.treatment_of_extras(section))
        settings = cls.__new__(cls)
        values = vars(settings)
        values["_section"] = section
        for key, declared in cls.declared().items():
            if (value := _value(section, key, declared)) is ...:
                raise UserError(f"{subject} needs {key!r}. {declared.doc}", section.origin_of(key))
            try:
                values[declared.name] = declared.convert(value)
            except ValueError as error:
                raise UserError(f"{subject}: {key!r} {error}", section.origin_of(key)) from None
        try:
            settings.check_together()
        except ValueError as error:
            raise UserError(f"{subject}: {error}", section.table.origin) from None
        return settings

    @classmethod
    def coerce(cls, value: Any) -> Any:
        """Reads the value of a setting whose type is this class."""
        if isinstance(value, Section):
            return cls.read(value)
        return cls(**value) if isinstance(value, dict) else value

    @classmethod
    def subject(cls, section: Section) -> str:
        """Returns what messages call these settings."""
        return f"'{section.path}'"

    @classmethod
    def treatment_of_extras(cls, section: Section) -> Extras:
        """Returns how undeclared keys in `section` are treated, such as refused or ignored."""
        return cls.extras

    def check_together(self) -> None:
        """Raises ValueError if settings that are each valid contradict each other."""

    def as_dict(self) -> dict[str, Any]:
        """Returns the settings' values by key."""
        return {key: getattr(self, declared.name) for key, declared in self.declared().items()}

    def changed(self: S, **values: Any) -> S:
        """Returns a copy in which some attributes have other values, which are not checked."""
        settings = self.recast(type(self))
        vars(settings).update(values)
        return settings

    def recast(self, cls: type[S]) -> S:
        """Returns the same settings as an instance of the subclass `cls`."""
        settings = cls.__new__(cls)
        names = ("_section", *(each.name for each in self.declared().values()))
        vars(settings).update({name: getattr(self, name) for name in names})
        return settings

    def origin(self, key: str = "") -> Origin:
        """Returns the place that set `key`, or else the place of the whole group."""
        return DEFAULT if self._section is None else self._section.origin_of(key)

    def gives(self, key: str) -> bool:
        """Tells whether the configuration has `key` at all, even as null."""
        return self._section is not None and key in self._section


class Component(Settings):
    """Settings that a `type` key selects from a registry, with the behaviour that they set."""

    type: Any = setting(None, "Its registered name.")


class Named:
    """A component given by its name alone. Under a key `x_fn`, its arguments are in `x_params`."""

    def __init__(self, name: Any, section: Section, key: str) -> None:
        self.name, self.origin = name, section.origin_of(key)
        self.arguments = Section(Table(self.origin), section.reader, section.path_of(key))
        if key.endswith("_fn"):
            self.arguments = section.child(key.removesuffix("_fn") + "_params")


def fill_defaults(table: Table, key: str, cls: type[Settings]) -> None:
    """Writes the defaults of `cls` into the mapping at `table[key]`, where it lacks them."""
    if table.get(key) is None:
        table.put(key, Table(DEFAULT), DEFAULT)
    if not isinstance(section := table[key], Table):
        return
    for name, declared in cls.declared().items():
        is_switched_off = section.get(name, ...) is None and declared.mentions(type(None))
        if (groups := declared.mentions(Settings)) and not is_switched_off:
            fill_defaults(section, name, groups[0])
        elif name not in section:
            section.put(name, from_python(declared.default, DEFAULT), DEFAULT)


def declared_in(cls: type) -> dict[str, Setting]:
    """Returns by key the settings that the body of `cls` declares, without those of its bases."""
    own = ((name, each) for name, each in vars(cls).items() if isinstance(each, _Declaration))
    return {each.key or name: _setting(cls, name, each) for name, each in own}


def _setting(cls: type, name: str, declaration: _Declaration) -> Setting:
    if (hint := inspect.get_annotations(cls).get(name)) is None:
        raise TypeError(f"the setting {name!r} needs a type, as in `{name}: int = setting(...)`")
    if isinstance(hint, str):  # Source text, under `from __future__ import annotations`.
        hint = eval(hint, vars(sys.modules[cls.__module__]))
    if declaration.bounds:
        hint = Annotated[hint, Limits(**declaration.bounds)]
    return Setting(name, declaration.default, declaration.doc, hint, converter(hint))


def _value(section: Section, key: str, declared: Setting) -> Any:
    """Returns the raw value for `declared.convert`: the one in `section`, or else the default."""
    try:
        value = section.get(key, declared.default)
    except DanglingReference as error:
        origin = section.origin_of(key)
        # `export` writes the default as it is declared, with its reference.
        if origin == DEFAULT or section.table.get(key) == declared.default:
            return declared.default
        if origin.kind == "argument" or declared.default is ... or "$(" in str(declared.default):
            raise
        # mayo's files rely on this: its VGG-16 does.
        log.warning("%s '%s' is taken as not set.", error, section.path_of(key))
        return declared.default
    is_blank = value is declared.default or (value is None and not declared.mentions(type(None)))
    if declared.default == {} and is_blank:
        return section.child(key)
    if key not in section or not declared.mentions(Component):
        return value

    def named(item: Any) -> Any:
        return Named(item, section, key) if isinstance(item, str) or callable(item) else item

    return list(map(named, value)) if isinstance(value, list) else named(value)
