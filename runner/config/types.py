"""The types of settings, and checking values against them.

pydantic-core does the checking. pydantic's own models would be the usual way to reach it, but
importing and building them takes longer than a whole `runner export` may.
"""

from __future__ import annotations

import typing
from collections.abc import Callable
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic_core import SchemaValidator, ValidationError

from runner.errors import brief

T = TypeVar("T")

_BOUNDS = ("gt", "ge", "lt", "le", "min_length", "max_length", "pattern")
_MAPPING = "it should be a mapping of keys to values"


class Before:
    """Annotates a type with a function that converts a value before its type is checked.

    The function may raise ValueError to refuse the value.
    """

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function = function


class Limits:
    """Annotates a type with pydantic-core's bounds: `gt`, `le`, `min_length`, `pattern`..."""

    def __init__(self, **bounds: Any) -> None:
        if strays := bounds.keys() - _BOUNDS:
            raise TypeError(f"{min(strays)!r} is no bound. There are {', '.join(_BOUNDS)}.")
        self.bounds = bounds


def _as_list(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


Many = Annotated[tuple[T, ...], Before(_as_list)]
"""A list, which may be written as its only item, or as null when empty."""
AnyCase = Before(lambda value: value.lower() if isinstance(value, str) else value)
Count = Annotated[int, Limits(gt=0)]
Index = Annotated[int, Limits(ge=0)]
Positive = Annotated[float, Limits(gt=0)]
NonNegative = Annotated[float, Limits(ge=0)]
Fraction = Annotated[float, Limits(ge=0, le=1)]


def converter(hint: Any) -> Callable[[Any], Any]:
    """Returns a function that converts a value to the type `hint`, or raises ValueError.

    If a class in `hint` has a `coerce` method, that is called to make an instance from the value.
    """
    validator = SchemaValidator(_schema(hint, {}))

    def convert(value: Any) -> Any:
        try:
            return validator.validate_python(value)
        except ValidationError as error:
            problems = error.errors(include_url=False)
            rules = ", or ".join(dict.fromkeys(map(_rule, problems)))
            raise ValueError(f"cannot be {brief(problems[0]['input'])}: {rules}.") from None

    return convert


def classes_in(hint: Any) -> set[type]:
    """Returns every class that `hint` mentions."""
    found = {hint} if isinstance(hint, type) and get_origin(hint) is None else set()
    return found.union(*map(classes_in, get_args(hint)))


def _schema(hint: Any, bounds: dict[str, Any]) -> Any:
    """Translates a type hint into a pydantic-core schema. `bounds` come from its `Limits`."""
    kind, args = get_origin(hint), get_args(hint)
    if kind is Annotated:
        for limits in args[1:]:
            bounds = bounds | limits.bounds if isinstance(limits, Limits) else bounds
        schema = _schema(args[0], bounds)
        for before in args[1:]:  # The last one written runs first.
            schema = _before(before.function, schema) if isinstance(before, Before) else schema
        return schema
    if kind in (UnionType, typing.Union):
        choices = [_schema(arg, bounds) for arg in args if arg is not NoneType]
        schema = choices[0] if len(choices) == 1 else {"type": "union", "choices": choices}
        return {"type": "nullable", "schema": schema} if NoneType in args else schema
    if kind is Literal:
        return {"type": "literal", "expected": list(args)}
    if kind is tuple:
        items = [_schema(arg, {}) for arg in args if arg is not ...]
        repeats = {"variadic_item_index": 0} if args[-1] is ... else {}
        return {"type": "tuple", "items_schema": items, **repeats, **bounds}
    if kind is list:
        return {"type": "list", "items_schema": _schema(args[0], {}), **bounds}
    if hint in (int, float):
        return _before(_no_bool, {"type": hint.__name__, "allow_inf_nan": False, **bounds})
    if hint in (str, bool):
        return {"type": hint.__name__, "coerce_numbers_to_str": True, **bounds}
    if hint is Any:
        return {"type": "any"}
    if kind is not None:
        raise TypeError(f"a setting cannot be of the type {hint}")
    return _before(
        getattr(hint, "coerce", lambda value: value), {"type": "is-instance", "cls": hint}
    )


def _before(function: Callable[[Any], Any], schema: Any) -> Any:
    called = {"type": "no-info", "function": function}
    return {"type": "function-before", "function": called, "schema": schema}


def _no_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("it should be a number")
    return value


def _rule(problem: Any) -> str:
    """Rewords one of pydantic-core's errors as a clause such as "it should be a list"."""
    if problem["type"] == "is_instance_of":
        return _MAPPING
    text: str = problem["msg"].removeprefix("Value error, ").split(", unable to")[0]
    for theirs, ours in (
        ("Input", "it"),
        ("String", "it"),
        ("Tuple", "it"),
        ("valid tuple", "list"),
    ):
        text = text.replace(theirs, ours)
    return text.removesuffix(" after validation").removesuffix(".")
