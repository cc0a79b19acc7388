"""Writing files and folders so that a crash leaves the old content or the new, and never a part.

Drafts are made in a hidden folder beside their destination, which holds one locked subfolder for
each writer. The next write into that place removes the subfolders of writers that were killed.

These functions replace whatever is there, so they are for the run folder and the cache. An action's
results go through `runner.outputs`.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner.errors import RunError

_LOCK = ".lock"
_IDLE_SECONDS = 3600
"""How long a draft must lie unchanged to count as abandoned, where its lock cannot tell."""


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write a file to, which is then synced and renamed to `path`.

    Raises:
        RunError: The file could not be written. Whatever was at `path` is untouched.
    """
    with scratch(path) as temporary:
        yield temporary / "draft"
        move(temporary / "draft", path)


def write_text(path: Path, text: str) -> None:
    """Replaces the content of `path` with `text`, as UTF-8."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yields a free path to make a folder at, which is then synced and renamed to `path`.

    It takes the place only of an empty folder, which may lie behind a link.

    Raises:
        RunError: It could not be written, or `path` is taken. That is then untouched.
    """
    with replacing(Path(os.path.realpath(path))) as draft:
        yield draft


def move(draft: Path, path: Path) -> None:
    """Syncs the file or folder `draft`, and renames it to `path`."""
    for file in filter(Path.is_file, (draft, *draft.rglob("*"))):
        _sync(file, os.O_RDWR)
    draft.replace(path)
    with suppress(OSError):  # Not every file system can sync a folder.
        _sync(path.parent, os.O_RDONLY)


@contextmanager
def scratch(beside: Path) -> Iterator[Path]:
    """Yields a hidden folder next to `beside`, and removes it afterwards.

    Raises:
        RunError: Something could not be written.
    """
    drafts = beside.parent / f".runner-{os.getuid()}.tmp"
    with _writing(beside):
        _remove_abandoned(drafts)
        folder = _new_folder_in(drafts)
        try:
            with (folder / f"{_LOCK}.new").open("wb") as lock:
                with suppress(OSError):  # It gets its name once held, so a free one is abandoned.
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    os.rename(lock.name, folder / _LOCK)
                yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Another writer is at work in it.
                drafts.rmdir()


def is_taken(path: Path) -> bool:
    """Tells whether `path` is a file, or a folder with something in it."""
    try:
        with os.scandir(path) as entries:
            return any(entries)
    except OSError:
        return os.path.exists(path)


def _new_folder_in(drafts: Path) -> Path:
    """Makes a folder in `drafts`, which another writer may remove at any moment if it is empty."""
    while True:
        with suppress(FileExistsError):
            drafts.mkdir(0o700)
        if drafts.is_symlink():
            raise OSError(None, f"{drafts} is a link")
        with suppress(FileNotFoundError):
            return Path(tempfile.mkdtemp(_host_suffix(), "draft-", drafts))


def _remove_abandoned(drafts: Path) -> None:
    with suppress(OSError):
        for folder in () if drafts.is_symlink() else list(drafts.glob("draft-*@*")):
            with suppress(OSError):  # Its lock is held, or it has just gone.
                if _is_abandoned(folder):
                    shutil.rmtree(folder)


def _is_abandoned(folder: Path) -> bool:
    """Tells whether the writer of a scratch folder is dead. Raises OSError if it holds the lock."""
    with suppress(FileNotFoundError), (folder / _LOCK).open("r+b") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # Some shared disks show a lock only to the machine that holds it.
        if folder.name.endswith(_host_suffix()):
            return True
    changed = max(each.lstat().st_mtime for each in (folder, *folder.rglob("*")))
    return time.time() - changed > _IDLE_SECONDS


def _host_suffix() -> str:
    return f"@{os.uname().nodename}"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Makes the folder that holds `path`, and turns the disk's failures into a RunError."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error.strerror or error
        raise RunError(
            f"cannot write {path}: {cause}. Check the folder's free space and permissions."
        ) from error


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
