"""The one decorator of plug-ins."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from runner.cli.actions import ACTIONS
from runner.config import plugins
from runner.config.registry import NameTaken
from runner.errors import UserError
from runner.experiment.sections import CORE, SECTIONS
from runner.net.layers import LAYERS
from runner.plugin.actions import ActionAdapter
from runner.plugin.base import adapter_for

K = TypeVar("K", bound=type[Any])


def register(name: str) -> Callable[[K], K]:
    """Returns a decorator that makes a subclass of one of `runner.plugin`'s bases known by `name`.

    It takes the place of a built-in one of that name, which a later release may have added.

    Raises:
        UserError: Another plug-in has the name, it cannot be typed, or the class has a mistake.
    """
    if not isinstance(name, str):
        raise UserError('register needs a name, as in @register("my_layer").')

    def add(cls: K) -> K:
        adapter = adapter_for(cls)
        if issubclass(adapter, ActionAdapter):
            _add_action(_checked(name, "-"), adapter)
        elif adapter.registry is LAYERS and name == "module":
            raise NameTaken("the layer type 'module' is runner's own. Give this one another name.")
        elif adapter.registry is not None:
            plugins.add(adapter.registry, adapter.registry.kind, _checked(name, "_"), adapter)
        return cls

    return add


def _add_action(name: str, adapter: type[ActionAdapter]) -> None:
    """Adds an action, and if it has settings, the section of its name."""
    if adapter.declared() and name in CORE:
        raise NameTaken(f"the section {name!r} is runner's own. Give this action another name.")
    plugins.add(ACTIONS, "action", name, adapter, adapter.entry(name))
    if adapter.declared():
        plugins.add(SECTIONS, "section", name, adapter)


def _checked(name: str, joint: str) -> str:
    if not re.fullmatch(f"[a-z][a-z0-9{joint}]*", name):
        raise UserError(f"the name {name!r} must be in lower case, with {joint} between its words.")
    return name
