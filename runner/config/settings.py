"""Typed settings. Each is declared once, and checked against the place that set it."""

from __future__ import annotations

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationError,
    ValidatorFunctionWrapHandler,
    model_validator,
)

from runner.config.reader import DanglingReference, Section
from runner.config.tree import Table, from_python
from runner.errors import DEFAULT, Origin, UserError, brief, nearest, suggest

log = logging.getLogger(__name__)

S = TypeVar("S", bound="Settings")
T = TypeVar("T")

Extras = Literal["refuse", "suspect", "tolerate", "ignore", "elsewhere"]
"""What an unknown key gets. Where that is not an error, it is a warning.

refuse: always an error. suspect: an error from an override, or if it is close to a known key.
tolerate: an error from an override. ignore: never an error. elsewhere: not checked here.
"""


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
"""A list, which may be written as its only item, or as null when empty."""
AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]


def setting(default: Any, doc: str, **constraints: Any) -> Any:
    """Declares a setting with its documentation. A default of `...` makes it required."""
    return Field(default, description=doc, **constraints)


def group(doc: str) -> Any:
    """Declares a mapping of further settings, which may be left out if all of them may."""
    return Field({}, description=doc, validate_default=True)


class Settings(BaseModel):
    """A frozen group of settings that knows where each was set."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        arbitrary_types_allowed=True,
        protected_namespaces=(),
        defer_build=True,  # A command uses few of the classes, and building them all is slow.
    )
    extras: ClassVar[Extras] = "suspect"

    _section: Section | None = PrivateAttr(None)

    @classmethod
    def read(cls: type[S], section: Section) -> S:
        """Returns the settings in `section`, or raises a UserError that points at the mistake."""
        return cls.model_validate(section)

    @classmethod
    def fields(cls) -> dict[str, Any]:
        """Returns the fields by the keys that files use for them."""
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def subject(cls, section: Section) -> str:
        """Returns what messages call these settings."""
        return f"'{section.path}'"

    @classmethod
    def treatment_of_extras(cls, section: Section) -> Extras:
        """Returns what the unknown keys of `section` get."""
        return cls.extras

    def origin(self, key: str = "") -> Origin:
        """Returns the place that set `key`, or else the place of the whole group."""
        return DEFAULT if self._section is None else self._section.origin_of(key)

    def gives(self, key: str) -> bool:
        """Tells whether the configuration has `key` at all, even as null."""
        return self._section is not None and key in self._section

    @model_validator(mode="wrap")
    @classmethod
    def _from_section(cls, data: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        if not isinstance(data, Section):
            return handler({} if data is None else data)
        check_keys(data, cls.fields(), cls.subject(data), cls.treatment_of_extras(data))
        try:
            settings = handler(cls._values(data))
        except ValidationError as error:
            raise _explain(error, data, cls) from None
        settings._section = data
        return settings

    @classmethod
    def _values(cls, section: Section) -> dict[str, Any]:
        values = {}
        for key, field in cls.fields().items():
            if key not in section:
                continue
            try:
                value = section[key]
            except DanglingReference as error:
                origin = section.origin_of(key)
                if field.is_required() or origin.kind == "argument":
                    raise
                if origin != DEFAULT:  # mayo's files rely on this: its VGG-16 does.
                    log.warning("%s '%s' is taken as not set.", error, section.path_of(key))
                continue
            kinds = _classes_in(field.annotation)
            if isinstance(value, bool) and kinds & {int, float} and bool not in kinds:
                raise UserError(
                    f"{cls.subject(section)}: {key!r} takes a number, not true or false.",
                    section.origin_of(key),
                )
            selects = any(Component in kind.__mro__ for kind in kinds)
            values[key] = _named(value, section, key) if selects else value
        return values


class Component(Settings):
    """Settings that a `type` key selects from a registry, with the behaviour that they set."""

    type: Any = setting(None, "Its registered name.")


@dataclass(frozen=True)
class Named:
    """A component given by its name alone. That of `x_fn` has its arguments in `x_params`."""

    name: Any
    origin: Origin
    arguments: Section


def _named(value: Any, section: Section, key: str) -> Any:
    if isinstance(value, list):
        return [_named(item, section, key) for item in value]
    if not (isinstance(value, str) or callable(value)):
        return value
    origin = section.origin_of(key)
    if key.endswith("_fn"):
        return Named(value, origin, section.child(key.removesuffix("_fn") + "_params"))
    return Named(value, origin, Section(Table(origin), section.reader, section.path_of(key)))


def check_keys(section: Section, known: Collection[str], subject: str, extras: Extras) -> None:
    """Refuses or warns of each key that is not known, not private and not referred to."""
    for key in section if extras != "elsewhere" else ():
        key_id = section.table.id_of(key)
        if key in known or str(key).startswith("_") or key_id in section.reader.referred:
            continue
        section.excuse(key)
        origin = section.origin_of(key)
        message = f"{subject} has no setting {brief(key)}. {suggest(key, known)}"
        if (
            extras == "refuse"
            or (extras != "ignore" and key_id[0].kind == "argument")
            or (extras == "suspect" and nearest(key, known, cutoff=0.8))
        ):
            raise UserError(message, origin)
        log.warning("%s: %s It is ignored.", origin, message)


def _classes_in(annotation: Any) -> set[type]:
    found = {annotation} if isinstance(annotation, type) else set()
    return found.union(*map(_classes_in, get_args(annotation)))


def _explain(error: ValidationError, section: Section, cls: type[Settings]) -> UserError:
    """Turns pydantic's report into one message about the first mistake."""
    problems = error.errors(include_url=False)
    first, subject = problems[0], cls.subject(section)
    if not first["loc"]:
        return UserError(f"{subject}: {_rule(first)}", section.table.origin)
    key = str(first["loc"][0])
    origin = section.origin_of(key)
    if first["type"] == "missing" and isinstance(first["input"], dict):
        name = ".".join(map(str, first["loc"]))
        doc = cls.fields()[key].description if name == key else ""
        return UserError(f"{subject} needs {name!r}. {doc}".strip(), origin)
    rules = dict.fromkeys(_rule(each) for each in problems if each["loc"][:1] == (key,))
    rule = ", or ".join(each.removesuffix(".") for each in rules)
    rule += "" if rule.endswith("?") else "."
    return UserError(f"{subject}: {key!r} cannot be {brief(first['input'])}: {rule}", origin)


def _rule(problem: Any) -> str:
    if problem["type"] in ("model_type", "is_instance_of"):
        return "it should be a mapping of keys to values."
    text: str = problem["msg"].removeprefix("Value error, ").split(", unable to")[0]
    return text.replace("Input should", "it should").replace("valid tuple", "list")


def fill_defaults(table: Table, key: str, cls: type[Settings]) -> None:
    """Writes the defaults of `cls` into the mapping at `table[key]`, where it lacks them."""
    if table.get(key) is None:
        table.put(key, Table(DEFAULT), DEFAULT)
    if not isinstance(section := table[key], Table):
        return
    for name, field in cls.fields().items():
        groups = [kind for kind in _classes_in(field.annotation) if Settings in kind.__mro__]
        is_switched_off = section.get(name, ...) is None and type(None) in get_args(
            field.annotation
        )
        if groups and not is_switched_off:
            fill_defaults(section, name, groups[0])
        elif name not in section:
            section.put(name, from_python(field.default, DEFAULT), DEFAULT)
