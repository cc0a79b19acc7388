"""Lists the declared settings and the registries, for help, completion and generated docs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from runner.config.registry import Registry
from runner.config.settings import Component, Setting, Settings
from runner.data.preprocess import STEPS
from runner.data.sources import FORMATS
from runner.experiment.sections import SECTIONS
from runner.net.components.activations import ACTIVATIONS
from runner.net.components.initializers import INITIALIZERS
from runner.net.components.normalizers import NORMALIZERS
from runner.net.components.regularizers import REGULARIZERS
from runner.net.layers import LAYERS
from runner.overriders import OVERRIDERS
from runner.tasks import TASKS, Task
from runner.tasks.metrics import METRICS
from runner.tasks.terms import TERMS
from runner.training.hooks.base import HOOKS
from runner.training.optimization.optimizers import OPTIMIZERS
from runner.training.optimization.schedules import SCHEDULES

REGISTRIES: tuple[Registry[Any], ...] = (
    *(LAYERS, OVERRIDERS, ACTIVATIONS, NORMALIZERS, INITIALIZERS, REGULARIZERS),
    *(OPTIMIZERS, SCHEDULES, HOOKS, FORMATS, STEPS, TASKS, TERMS, METRICS),
)


def group_in(declared: Setting) -> type[Settings] | None:
    """Returns the class of a setting's nested group, or None. Components do not count."""
    return next(
        (each for each in declared.mentions(Settings) if not issubclass(each, Component)), None
    )


def keys(cls: type[Settings], prefix: str = "") -> Iterator[tuple[str, Setting]]:
    """Yields each dotted key at or below `cls`, groups before their members."""
    for key, declared in cls.declared().items():
        yield prefix + key, declared
        if (below := group_in(declared)) and not declared.is_list:
            yield from keys(below, f"{prefix}{key}.")


def all_keys() -> Mapping[str, Setting]:
    """Returns by dotted key the settings that have a fixed path, unlike those of a layer."""
    groups = [*SECTIONS.items(), *(("dataset.task", cls) for cls in (*TASKS.values(), Task))]
    return {key: declared for name, cls in groups for key, declared in keys(cls, f"{name}.")}


def summary(cls: type) -> str:
    """Returns the first paragraph of a class's docstring."""
    return " ".join((cls.__doc__ or "").split("\n\n")[0].split())
