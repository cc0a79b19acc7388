"""Filling a new folder so that it appears whole, or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.errors import RunError


def is_taken(path: Path) -> bool:
    """Tells whether `path` is a file, or a folder with something in it."""
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.path.exists(path)


@contextmanager
def scratch(beside: Path) -> Iterator[Path]:
    """Yields a hidden folder next to `beside`, and removes it afterwards.

    Raises:
        RunError: Something could not be written.
    """
    import tempfile

    try:
        beside.parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(".tmp", f".{beside.name}.", beside.parent)
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        raise RunError(
            f"cannot write {beside}: {error.strerror or error}. Check the folder's free space "
            "and permissions."
        ) from error


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yields a folder to fill, which is then synced and renamed to `folder`.

    Raises:
        RunError: It could not be written, or `folder` is taken. That is then untouched.
    """
    folder = Path(os.path.realpath(folder))
    with scratch(folder) as temporary:
        content = temporary / "content"  # Unlike `temporary`, it has the usual permissions.
        content.mkdir()
        yield content
        for path in filter(Path.is_file, content.rglob("*")):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        content.rename(folder)
