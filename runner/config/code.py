"""The only place where a configuration runs its own code, and only under `--allow-code`."""

from __future__ import annotations

import importlib
import operator
import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.errors import Origin, UserError, brief
from runner.lazy import v1


def run_tag(tag: str, text: str, origin: Origin, *, allowed: bool) -> Any:
    """Returns the value of an `!eval` expression, or the names that `!exec` statements define."""
    with _running(f"{tag} {brief(text)}", origin, allowed):
        names = {"tf": v1}
        if tag == "!eval":
            return eval(text, names)
        exec(text, names)
        return {name: value for name, value in names.items() if name not in ("tf", "__builtins__")}


def import_name(name: str, origin: Origin, *, allowed: bool) -> Any:
    """Returns what `module.attribute` or `path/file.py:attribute` names."""
    with _running(f"importing {brief(name)}", origin, allowed):
        if ":" in name:
            file, attribute = name.rsplit(":", 1)
            beside = Path(origin.source).parent / file
            return runpy.run_path(file if Path(file).exists() else str(beside))[attribute]
        module, attribute = name.rsplit(".", 1)
        if name.startswith("tensorflow."):  # In these files, that means TensorFlow 1.
            return operator.attrgetter(name.removeprefix("tensorflow."))(v1)
        return getattr(importlib.import_module(module), attribute)


@contextmanager
def _running(what: str, origin: Origin, allowed: bool) -> Iterator[None]:
    if not allowed:
        raise UserError(f"{what} would run code. If you trust it, pass --allow-code.", origin)
    try:
        yield
    except Exception as error:
        raise UserError(f"{what} raised {type(error).__name__}: {error}", origin) from error
