"""Writing files and folders so that a crash leaves the old content or the new, and never a part."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.errors import RunError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write a file to, which is then synced and renamed to `path`.

    Raises:
        RunError: The file could not be written. Whatever was at `path` is untouched.
    """
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with _writing(path):
            yield temporary
            _sync(temporary, os.O_RDWR)
            temporary.replace(path)
            with suppress(OSError):  # Not every file system can sync a folder.
                _sync(path.parent, os.O_RDONLY)
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Replaces the content of `path` with `text`, as UTF-8."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def staged(path: Path, *, overwrite: bool = False) -> Iterator[Path]:
    """Yields a free path to make a file or a folder at, which is then synced and renamed to `path`.

    Args:
        overwrite: Whether to discard what is at `path`. Otherwise a new folder takes the place
            only of an empty one.

    Raises:
        RunError: It could not be written, or `path` is taken. That is then untouched.
    """
    if not overwrite:  # A link to an empty folder is filled. One to be overwritten is replaced.
        path = Path(os.path.realpath(path))
    with scratch(path) as temporary:
        draft = temporary / "draft"
        yield draft
        for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
            _sync(file, os.O_RDWR)
        # Renaming replaces only a file with a file.
        if overwrite and path.exists() and (path.is_dir() or draft.is_dir()):
            path.rename(temporary / "earlier")
        draft.replace(path)


@contextmanager
def scratch(beside: Path) -> Iterator[Path]:
    """Yields a hidden folder next to `beside`, and removes it afterwards.

    Raises:
        RunError: Something could not be written.
    """
    import tempfile

    with _writing(beside):
        folder = tempfile.mkdtemp(".tmp", f".{beside.name}.", beside.parent)
        try:
            yield Path(folder)
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def is_taken(path: Path) -> bool:
    """Tells whether `path` is a file, or a folder with something in it."""
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.path.exists(path)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Makes the folder that holds `path`, and turns the disk's failures into a RunError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise RunError(
            f"cannot write {path}: {cause}. Check the folder's free space and permissions."
        ) from error


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
