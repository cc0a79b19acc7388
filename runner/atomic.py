"""Writing files so that a crash leaves the old content or the new, and never a part."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.errors import RunError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which is then synced and renamed to `path`.

    Raises:
        RunError: The file could not be written. Whatever was at `path` is untouched.
    """
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        _sync(temporary, os.O_RDWR)
        temporary.replace(path)
        with suppress(OSError):  # Not every file system can sync a folder.
            _sync(path.parent, os.O_RDONLY)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise RunError(
            f"cannot write {path}: {cause}. Check the folder's free space and permissions."
        ) from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Replaces the content of `path` with `text`, as UTF-8."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
