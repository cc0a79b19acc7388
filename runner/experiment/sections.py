"""The top-level sections of a configuration, each with the class that declares its settings.

Packages above this one add theirs with the `section` decorator, and read them back with
`Experiment.section`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Protocol, TypeVar, runtime_checkable

from runner.checkpoint.convert.rules import Conversion
from runner.config.language.reader import Section
from runner.config.registry import claim
from runner.config.settings import Settings
from runner.config.system import System
from runner.data.dataset import Dataset
from runner.data.prepare.sharding import RecordsSettings
from runner.errors import nearest
from runner.experiment.evaluation import EvalSettings
from runner.experiment.prediction import EmbedSettings, PredictionSettings
from runner.net.compression import Compression
from runner.net.modules import Model
from runner.net.network import Network
from runner.tasks import Task

K = TypeVar("K", bound=type[Settings])

CORE = ("system", "dataset", "model")
"""The sections that every action depends on, which no plug-in can take."""

SECTIONS: dict[str, type[Settings]] = {
    "system": System,
    "dataset": Dataset,
    "model": Model,
    "eval": EvalSettings,
    "test": PredictionSettings,
    "embed": EmbedSettings,
    "compress": Compression,
    "convert": Conversion,
    "records": RecordsSettings,
}


_ADDED_LATER = ("devices", "test", "embed", "shrink")
"""Sections that the first release lacked, so a user's file may have a value of its own there."""


def is_users_own(key: str, value: object) -> bool:
    """Tells whether the top-level `key` is a variable of the user's, and not runner's section."""
    if key not in _ADDED_LATER or value is None:
        return False
    keys = value if isinstance(value, Mapping) else ()
    return not any(nearest(each, SECTIONS[key].declared(), cutoff=0.8) for each in keys)


def may_be_users_own(key: str, section: Section) -> bool:
    """Tells whether a `$(...)` reads a later `section`, so that it need not hold sound settings."""
    ids = map(section.table.id_of, section)
    return key in _ADDED_LATER and not section.reader.referred.isdisjoint(ids)


def section(key: str) -> Callable[[K], K]:
    """Returns a decorator that makes a class the settings of the top-level section `key`."""

    def add(cls: K) -> K:
        claim(SECTIONS, "section", key, cls)
        return cls

    return add


@runtime_checkable
class DependsOnTask(Protocol):
    """Settings that suit only some tasks."""

    def check_task(self, task: Task) -> None:
        """Raises a UserError if they have no meaning for `task`."""


@runtime_checkable
class NamesLayers(Protocol):
    """Settings that refer to layers, and so are checked again once the network is wired."""

    def check_layers(self, network: Network) -> None:
        """Raises a UserError if they name a layer that `network` lacks."""
