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
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, ClassVar, NamedTuple, TypeVar, get_args, get_origin

from runner.config.audit import Extras, check_keys
from runner.config.language.reader import DanglingReference, Section
from runner.config.language.spelling import Spelled, text_of, value_of
from runner.config.language.syntax import plain_scalar
from runner.config.language.tree import Items, Node, Table, from_python, map_scalars
from runner.config.types import Limits, classes_in, converter
from runner.errors import DEFAULT, Findings, Origin, UserError, listing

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

    @property
    def is_text(self) -> bool:
        """Whether it takes text, or a list of texts, and nothing else but null."""
        return classes_in(self.hint) - {type(None)} == {str}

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
        """Returns the settings in `section`, or raises a UserError that points at each mistake."""
        subject, findings = cls.subject(section), Findings()
        with findings.gathering():
            extras = cls.treatment_of_extras(section)
            check_keys(section, cls.declared(), subject, extras, cls.remedies())
        is_explained = bool(findings.errors)  # A stray key may be a missing one, misspelt.
        missing = [k for k, v in cls.declared().items() if v.default is ... and k not in section]
        settings = cls.__new__(cls)
        values = vars(settings)
        values["_section"] = section
        for key, declared in cls.declared().items():
            origin = section.origin_of(key)
            try:
                if (value := _written(section, key, declared)) is not ...:
                    values[declared.name] = _convert(value, section, key, declared)
                elif not is_explained:
                    rest = f" It also needs {listing(map(repr, missing[1:]))}." * (len(missing) > 1)
                    message = f"{subject} needs {key!r}. {declared.doc}{rest}"
                    findings.add(UserError(message, origin))
                    is_explained = True
            except ValueError as error:
                findings.add(UserError(f"{subject}: {key!r} {error}", origin))
            except DanglingReference:  # Callers tell this from a mistake: a file may be to come.
                if not findings.errors:
                    raise
            except UserError as error:
                findings.add(error)
        findings.raise_any()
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

    @classmethod
    def remedies(cls) -> dict[str, str]:
        """Returns advice for keys that users are likely to give here, and that belong elsewhere."""
        return {}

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


def _written(section: Section, key: str, declared: Setting) -> Any:
    """Returns the value in `section`, with its spellings, or else the default."""
    try:
        value = section.written(key) if key in section else declared.default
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
    return section.child(key) if declared.default == {} and is_blank else value


def _convert(written: Any, section: Section, key: str, declared: Setting) -> Any:
    """Returns a value as the declared type, which decides whether a scalar is text or a number."""
    if key not in section:
        return declared.convert(written)
    raw = section.table[key]
    is_listed = isinstance(raw, Items) and _takes_list(declared.hint)
    if declared.is_text and isinstance(raw, Node) and raw.spelling and not is_listed:
        section.excuse(key)  # An override such as `name=[old]` only looks like a list.
        text = from_python({key: raw.spelling.as_text()}, section.origin_of(key))
        return declared.convert(replace(section, table=text)[key])

    def named(item: Any) -> Any:
        return Named(item, section, key) if isinstance(item, str) or callable(item) else item

    value = map_scalars(_number_as_text if declared.is_text else value_of, written)
    try:
        if not declared.mentions(Component):
            return declared.convert(value)
        return declared.convert([*map(named, value)] if isinstance(value, list) else named(value))
    except (ValueError, UserError):
        if isinstance(value, Section):
            raise
        if not declared.is_text and (number := map_scalars(_text_as_number, value)) != value:
            return declared.convert(number)
        # Such as `no` for a name, or `2024` for a group that one folder can stand for.
        is_group = declared.mentions(Settings) and not declared.mentions(Component)
        if declared.is_text or is_group:
            with suppress(ValueError, UserError):
                return declared.convert(map_scalars(text_of, written))
        raise


def _number_as_text(scalar: Any) -> Any:
    """Leaves booleans, which some settings for text give a meaning, such as `load=false`."""
    is_number = isinstance(scalar, Spelled) and not isinstance(scalar.value, bool)
    return scalar.as_text() if is_number else value_of(scalar)


def _text_as_number(scalar: Any) -> Any:
    value = value_of(plain_scalar(scalar.strip())) if isinstance(scalar, str) else scalar
    return value if type(value) in (int, float) else scalar


def _takes_list(hint: Any) -> bool:
    return get_origin(hint) in (tuple, list) or any(map(_takes_list, get_args(hint)))
