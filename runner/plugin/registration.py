"""The one decorator of plug-ins. It finds a class's mistakes as the class is defined."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from runner.cli.actions import ACTIONS
from runner.config import plugins
from runner.config.registry import NameTaken, Registry
from runner.config.settings import Settings, shadowed
from runner.data.preprocess import STEPS, Step
from runner.data.sources.base import FORMATS, Format
from runner.errors import UserError, listing
from runner.net.layers import LAYERS
from runner.overriders import OVERRIDERS, Overrider
from runner.plugin.actions import Action, entry_for
from runner.plugin.layers import Layer
from runner.sessions.sections import SECTIONS
from runner.tasks import TASKS, Task

K = TypeVar("K", bound=type[Any])

_KINDS: dict[type[Settings], tuple[Registry[Any] | None, tuple[str, ...]]] = {
    Layer: (LAYERS, ("apply",)),
    Task: (TASKS, ("output_shape", "losses", "judge", "score")),
    Format: (FORMATS, ("open",)),
    Step: (STEPS, ("apply",)),
    Overrider: (OVERRIDERS, ("apply",)),
    Action: (None, ("run",)),
}
"""Each base class with its registry, and the methods that a subclass must write."""


def register(name: str) -> Callable[[K], K]:
    """Returns a decorator that makes a Layer, Task, Format, Step, Overrider or Action known.

    Raises:
        UserError: The name is taken or cannot be typed, or the class is not complete.
    """
    if not isinstance(name, str):
        raise UserError('register needs a name, as in @register("my_layer").')

    def add(cls: K) -> K:
        registry = _checked_registry(cls)
        _check_name(name, joint="-" if registry is None else "_")
        if registry is LAYERS and name == "module":
            raise NameTaken("the layer type 'module' is runner's own. Give this one another name.")
        with plugins.all_or_nothing():
            if registry is not None:
                plugins.add(registry, registry.kind, name, cls)
            else:
                plugins.add(ACTIONS, "action", name, cls, entry_for(name, cls))
                if cls.fields():
                    plugins.add(SECTIONS, "section", name, cls)
        return cls

    return add


def _checked_registry(cls: Any) -> Registry[Any] | None:
    bases = (base for base in _KINDS if isinstance(cls, type) and issubclass(cls, base))
    if (base := next(bases, None)) is None:
        kinds = listing(each.__name__ for each in _KINDS)
        raise UserError(f"only a subclass of one of runner.plugin's {kinds} can be registered.")
    registry, methods = _KINDS[base]
    if missing := [each for each in methods if getattr(cls, each) is getattr(base, each)]:
        raise UserError(f"{cls.__name__} must define {listing(missing)}.")
    for name in shadowed(cls):
        raise UserError(
            f"the setting {name!r} would hide {base.__name__}.{name}. Rename it; files can still "
            f"say {name} if its setting() has key={name!r}."
        )
    cls.fields()  # This works out the settings' types.
    return registry


def _check_name(name: str, joint: str) -> None:
    if not re.fullmatch(f"[a-z][a-z0-9{joint}]*", name):
        raise UserError(f"the name {name!r} must be in lower case, with {joint} between its words.")
