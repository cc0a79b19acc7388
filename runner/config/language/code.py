"""The only place where a configuration runs its own code, and only under `--allow-code`."""

from __future__ import annotations

import importlib
import importlib.util
import operator
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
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
    """Imports and returns the object `module.attribute` or `path/file.py:attribute`."""
    with _running(f"importing {brief(name)}", origin, allowed):
        if ":" in name:
            file, attribute = name.rsplit(":", 1)
            beside = Path(origin.source).parent / file
            return getattr(module_at(Path(file) if Path(file).exists() else beside), attribute)
        module, attribute = name.rsplit(".", 1)
        if name.startswith("tensorflow."):  # In these files, that means TensorFlow 1.
            return operator.attrgetter(name.removeprefix("tensorflow."))(v1)
        return getattr(importlib.import_module(module), attribute)


def module_at(path: Path) -> ModuleType:
    """Imports a Python file unless it is loaded already. It may import the files beside it."""
    from importlib.machinery import SourceFileLoader

    path = path.resolve()
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(path.name) and Path(file).resolve() == path:
            return module
    name = path.stem
    # Find a module name that shadows no other.
    while "." in name or name in sys.modules or _is_installed_elsewhere(name, path):
        name = f"_{name.replace('.', '_')}"
    spec = importlib.util.spec_from_loader(name, loader := SourceFileLoader(name, str(path)))
    assert spec is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # Last, so that it hides no installed module.
    try:
        loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def require_permission(what: str, origin: Origin | None, allowed: bool) -> None:
    """Refuses to do `what` without `--allow-code`."""
    if not allowed:
        raise UserError(f"{what} would run code. If you trust it, pass --allow-code.", origin)


def _is_installed_elsewhere(name: str, path: Path) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is not None and os.path.realpath(spec.origin or "") != str(path)


@contextmanager
def _running(what: str, origin: Origin, allowed: bool) -> Iterator[None]:
    """Requires `--allow-code` for the block, and turns any exception in it into a UserError."""
    require_permission(what, origin, allowed)
    try:
        yield
    except Exception as error:
        raise UserError(f"{what} raised {type(error).__name__}: {error}", origin) from error
