"""Imports users' plug-ins. If one fails, a warning names it and its registrations are undone."""

from __future__ import annotations

import filecmp
import functools
import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from runner import lazy
from runner.config.language import code
from runner.config.registry import NameTaken
from runner.errors import Origin, Stopped, UserError

log = logging.getLogger(__name__)

GROUP = "runner.plugins"
"""The entry-point group under which installed packages list their plug-ins."""

_PACKAGE = Path(__file__).parents[1]


class Addition(NamedTuple):
    """One registration by a plug-in: `cls` has taken `name` in `table`, the registry of a `kind`.

    Attributes:
        displaced: The built-in entry that had the name, if there was one.
    """

    table: dict[str, Any]
    kind: str
    name: str
    cls: type[Any]
    displaced: Any


ADDITIONS: list[Addition] = []


def add(table: dict[str, Any], kind: str, name: str, cls: type[Any], entry: Any = None) -> None:
    """Registers a plug-in's class, or an `entry` made from it, replacing any built-in one."""
    if _is_interactive(cls):  # Running a notebook's cell again replaces what it defined.
        forget(lambda each: each.table is table and each.name == name and _is_interactive(each.cls))
    for owner in (each.cls for each in ADDITIONS if each.table is table and each.name == name):
        raise NameTaken(
            f"the {kind} {name!r} is registered twice: {owner.__name__} in "
            f"{_file_of(owner) or owner.__module__} has it. Rename or remove one."
        )
    if name in table:
        log.info("The %s %r is a plug-in's, in the place of runner's own.", kind, name)
    ADDITIONS.append(Addition(table, kind, name, cls, table.get(name)))
    table[name] = entry or cls


def forget(is_unwanted: Callable[[Addition], bool]) -> None:
    """Takes back some additions, and restores what they displaced."""
    for addition in list(filter(is_unwanted, ADDITIONS)):
        if addition.displaced is None:
            del addition.table[addition.name]
        else:
            addition.table[addition.name] = addition.displaced
        ADDITIONS[:] = [each for each in ADDITIONS if each is not addition]


def registered() -> dict[str, list[str]]:
    """Returns the names that plug-ins have for each kind of component, such as "layer"."""
    names: dict[str, list[str]] = {}
    for each in ADDITIONS:
        if each.kind not in ("action", "section"):
            names.setdefault(each.kind, []).append(each.name)
    return names


@functools.cache
def load_installed() -> None:
    """Imports the plug-ins of installed packages, the first time that it is called."""
    from importlib.metadata import entry_points

    try:
        entries = sorted(entry_points(group=GROUP), key=lambda entry: entry.name)
    except (TypeError, ValueError) as error:
        log.warning("a package's entry_points.txt is damaged (%s), so no plug-in is found.", error)
        return
    for entry in entries:
        with _loading(f"{entry.name!r} ({entry.value})"):
            entry.load()


def load_file(path: Path, origin: Origin | None, *, allowed: bool) -> None:
    """Imports a plug-in file that the user has named. A clash of names is an error."""
    code.require_permission(f"importing {path}", origin, allowed)
    files = filter(None, {_file_of(each.cls) for each in ADDITIONS})
    if any(filecmp.cmp(path, file, shallow=False) for file in files if os.path.isfile(file)):
        return  # It has been imported, or installed.
    with _loading(str(path), refused=NameTaken):
        code.module_at(path)


@contextmanager
def _loading(name: str, refused: type[Exception] | tuple[()] = ()) -> Iterator[None]:
    """Wraps a plug-in's import. A failure is only a warning, unless it is a `refused` exception."""
    lazy.prepare_tensorflow()  # The plug-in may import it directly.
    earlier = {each.cls for each in ADDITIONS}
    try:
        yield
    except Stopped:
        raise
    except refused as error:
        raise UserError(str(error), _place_of(error)) from None
    except (Exception, SystemExit) as error:
        place, cause = _place_of(error), getattr(error, "msg", error)
        kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
        log.warning(
            "%sthe plug-in %s failed to import, and is left out. %s%s",
            *(f"{place}: " if place else "", name, kind, cause),
        )
    finally:  # Failed modules have left sys.modules. Keep what the other modules registered.
        forget(lambda each: each.cls not in earlier and not _is_imported(each.cls.__module__))


def _is_imported(module: str) -> bool:
    return module in sys.modules and module.partition(".")[0] in sys.modules


def _file_of(cls: type) -> str | None:
    return getattr(sys.modules.get(cls.__module__), "__file__", None)


def _is_interactive(cls: type) -> bool:
    """Tells whether a class was defined in a notebook or a console."""
    return cls.__module__ == "__main__" and _file_of(cls) is None


def _place_of(error: BaseException) -> Origin | None:
    """Returns the plug-in's own line that set off the `error`."""
    if isinstance(error, SyntaxError) and error.filename:
        return Origin(error.filename, error.lineno)
    frames = traceback.extract_tb(error.__traceback__)
    own = (f for f in frames if f.name == "<module>" and _PACKAGE not in Path(f.filename).parents)
    return next((Origin(frame.filename, frame.lineno) for frame in own), None)
