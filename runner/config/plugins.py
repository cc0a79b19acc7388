"""Importing users' plug-ins. One that fails is named, and leaves nothing behind."""

from __future__ import annotations

import functools
import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from runner import lazy
from runner.config import code
from runner.config.registry import NameTaken, claim
from runner.errors import Origin, UserError

log = logging.getLogger(__name__)

GROUP = "runner.plugins"
"""That of the entry points."""

_PACKAGE = Path(__file__).parents[1]


class Addition(NamedTuple):
    """A name that a plug-in has taken in a `table`, for a class of one `kind`."""

    table: dict[str, Any]
    kind: str
    name: str
    cls: type[Any]


ADDITIONS: list[Addition] = []


def add(table: dict[str, Any], kind: str, name: str, cls: type[Any], entry: Any = None) -> None:
    """Enters a plug-in's class, or the `entry` that stands for it, under a name not yet taken."""
    claim(table, kind, name, entry or cls)
    ADDITIONS.append(Addition(table, kind, name, cls))


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Takes back what the block has added, if it fails."""
    count = len(ADDITIONS)
    try:
        yield
    except BaseException:
        forget(count)
        raise


def forget(count: int) -> None:
    """Takes back all but the first `count` additions."""
    while len(ADDITIONS) > count:
        addition = ADDITIONS.pop()
        del addition.table[addition.name]


@functools.cache
def load_installed() -> None:
    """Imports the plug-ins of installed packages, the first time that it is called."""
    from importlib.metadata import entry_points

    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        with _loading(f"{entry.name!r} ({entry.value})"):
            entry.load()


def load_file(path: Path, origin: Origin | None, *, allowed: bool) -> None:
    """Imports a plug-in that the user has named. A name that it cannot have is an error."""
    code.require_permission(f"importing {path}", origin, allowed)
    with _loading(str(path), refused=NameTaken):
        code.module_at(path)


@contextmanager
def _loading(name: str, refused: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    lazy.prepare_tensorflow()  # The plug-in may import it directly.
    try:
        with all_or_nothing():
            yield
    except refused as error:
        raise UserError(str(error), _place_of(error)) from None
    except (Exception, SystemExit) as error:
        place, cause = _place_of(error), getattr(error, "msg", error)
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        log.warning(
            "%sthe plug-in %s failed to import, and is left out. %s%s",
            *(f"{place}: " if place else "", name, kind, cause),
        )


def _place_of(error: BaseException) -> Origin | None:
    """Returns the plug-in's own line that set off the `error`."""
    if isinstance(error, SyntaxError) and error.filename:
        return Origin(error.filename, error.lineno)
    frames = traceback.extract_tb(error.__traceback__)
    own = (f for f in frames if f.name == "<module>" and _PACKAGE not in Path(f.filename).parents)
    return next((Origin(frame.filename, frame.lineno) for frame in own), None)
