"""What a plug-in's class must define, what it may, and finding its mistakes as it is defined."""

from __future__ import annotations

from collections.abc import Iterator
from types import NoneType
from typing import Any, Literal, NamedTuple, get_args, get_origin

from runner.config.registry import Registry
from runner.config.settings import Settings
from runner.data.preprocess import STEPS, Step
from runner.data.sources.base import FORMATS, Format, Target
from runner.errors import UserError, listing
from runner.net.layers import LAYERS
from runner.overriders import OVERRIDERS, Overrider
from runner.plugin.actions import Action
from runner.plugin.layers import Layer
from runner.tasks import TASKS, Task


class Contract(NamedTuple):
    """A base class, with its registry and the members that subclasses must and may define."""

    base: type[Settings]
    registry: Registry[Any] | None
    required: str
    optional: str = ""


CONTRACTS = (
    Contract(Layer, LAYERS, "apply", "shape couples_examples"),
    Contract(
        Task,
        TASKS,
        "output_shape losses judge score",
        "learns reduction metrics running_metric predict describe",
    ),
    Contract(Format, FORMATS, "open", "targets recognises"),
    Contract(Step, STEPS, "apply"),
    Contract(Overrider, OVERRIDERS, "apply", "update fits_input learnt density bits"),
    Contract(Action, None, "run", "writes_data"),
)


def contract_of(cls: Any) -> Contract:
    """Returns the contract that `cls` keeps, or raises a UserError that says how it breaks it."""
    kept = (each for each in CONTRACTS if isinstance(cls, type) and issubclass(cls, each.base))
    if (contract := next(kept, None)) is None:
        kinds = listing(each.base.__name__ for each in CONTRACTS)
        raise UserError(f"only a subclass of one of runner.plugin's {kinds} can be registered.")
    for breach in (*_of_members(cls, contract), *_of_settings(cls, contract), *_of_choices(cls)):
        raise UserError(f"{cls.__name__} {breach}")
    return contract


def _of_members(cls: Any, contract: Contract) -> Iterator[str]:
    base, required = contract.base, contract.required.split()
    own = {name for each in cls.__mro__ if each not in base.__mro__ for name in vars(each)}
    if missing := [name for name in required if name not in own]:
        yield f"must define {listing(missing)}."
    if "__init__" in own:
        yield "cannot have an __init__. Declare settings, and use functools.cached_property."
    free = {*required, *contract.optional.split(), "check_together"}
    free -= {field.name for field in cls.declared().values()}
    for name in sorted(own.intersection(dir(base)) - free):
        if not name.startswith("__"):
            yield (
                f"would hide {base.__name__}.{name}, which runner uses. Rename it; for a setting, "
                f"files can still say {name} if it has key={name!r}."
            )


def _of_settings(cls: Any, contract: Contract) -> Iterator[str]:
    for key, field in cls.declared().items():
        inherited = contract.base.declared().get(key)
        if inherited not in (None, field):
            yield f"cannot have the setting {key!r}, which every {contract.base.__name__} has."
        elif inherited is None and not _is_plain(field.hint):
            yield (
                f"gives {key!r} a type that files cannot. Use int, float, bool, str, a Literal, or "
                "a list[...], tuple[...] or union of those."
            )


def _is_plain(hint: Any) -> bool:
    if get_origin(hint) is None:
        return hint in (int, float, bool, str, NoneType, ...)
    if hasattr(hint, "__metadata__"):
        return _is_plain(get_args(hint)[0])
    return get_origin(hint) is Literal or all(map(_is_plain, get_args(hint)))


def _of_choices(cls: Any) -> Iterator[str]:
    targets = get_args(Target)
    if issubclass(cls, Task):
        for name, known in (("learns", targets), ("reduction", ("mean", "sum"))):
            if getattr(cls, name) not in known:
                yield f"has {name} = {getattr(cls, name)!r}. It must be one of {known}."
    if issubclass(cls, Format) and not (cls.targets and set(cls.targets) <= set(targets)):
        yield f"has targets = {cls.targets!r}. It must be a tuple of some of {targets}."
