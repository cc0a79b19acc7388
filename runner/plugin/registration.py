"""The one decorator of plug-ins."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any, TypeVar

from runner.cli.actions import ACTIONS
from runner.config import plugins
from runner.config.registry import NameTaken
from runner.errors import UserError
from runner.experiment.sections import SECTIONS
from runner.net.layers import LAYERS
from runner.plugin.actions import entry_for
from runner.plugin.contracts import contract_of

K = TypeVar("K", bound=type[Any])


def register(name: str) -> Callable[[K], K]:
    """Returns a decorator that makes a Layer, Task, Format, Step, Overrider or Action known.

    Raises:
        UserError: The name is taken or cannot be typed, or the class has a mistake.
    """
    if not isinstance(name, str):
        raise UserError('register needs a name, as in @register("my_layer").')

    def add(cls: K) -> K:
        if (registry := contract_of(cls).registry) is None:
            _add_action(_checked(name, "-"), cls)
        elif registry is LAYERS and name == "module":
            raise NameTaken("the layer type 'module' is runner's own. Give this one another name.")
        else:
            plugins.add(registry, registry.kind, _checked(name, "_"), cls)
        return cls

    return add


def _add_action(name: str, cls: type[Any]) -> None:
    plugins.add(ACTIONS, "action", name, cls, entry_for(name, cls))
    if cls.declared():
        try:
            plugins.add(SECTIONS, "section", name, cls)
        except NameTaken:
            plugins.forget(lambda each: each.table is ACTIONS and each.name == name)
            raise


def _checked(name: str, joint: str) -> str:
    if not re.fullmatch(f"[a-z][a-z0-9{joint}]*", name):
        raise UserError(f"the name {name!r} must be in lower case, with {joint} between its words.")
    return name
