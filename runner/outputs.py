"""Writes actions' results outside the run folder, and replaces only what runner itself wrote.

A ledger in the cache has a record for each output's path, with the digest of what was written
there. A file that no longer has that digest, or has no record, may be the user's. It is renamed to
`<stem>.earlier-<n><suffix>`, with a warning. So losing the ledger loses nothing else.

A link at an output's path is renamed too, and what it leads to is untouched. An earlier SavedModel
is treated file by file, so files that the user added stay.
"""

from __future__ import annotations

import fcntl
import hashlib
import io
import itertools
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from runner import atomic
from runner.cache_folder import cache_folder
from runner.errors import Origin, RunError, UserError

log = logging.getLogger(__name__)

_EMPTY = hashlib.sha256().digest()


def write_text(path: Path, text: str) -> None:
    """Writes `text` to `path`, as UTF-8."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


@contextmanager
def replacing(path: Path, *, moves_folder: bool = False) -> Iterator[Path]:
    """Yields a free path to make a file or a folder at, which is then moved to `path`.

    A folder is merged into one that is there, file by file, and other files in that stay.

    Args:
        moves_folder: Whether a folder at `path` makes way for a file. Otherwise that is an error.

    Raises:
        RunError: It could not be written.
    """
    with atomic.scratch(path) as temporary:
        yield (draft := temporary / "draft")
        if _is_special(path) or (_is_folder(path) and not (moves_folder or draft.is_dir())):
            raise RunError(f"cannot write {path}: it is no file. Move it, or name another path.")
        _place(draft, path)


def check_destination(path: Path, origin: Origin, *, resembles_output: bool) -> None:
    """Raises a UserError if a setting aims an output at something else, such as an input.

    Renaming that would lose nothing, but would break whatever reads it.

    Args:
        resembles_output: Whether what is at `path` could be an earlier output of this kind.
    """
    if _is_special(path):
        cause = "is a device or a pipe"
    elif resembles_output or not atomic.is_taken(path):
        return
    elif os.path.isdir(path):
        cause = "is a folder that holds other things"
    elif path.is_symlink() or _is_replaceable(path):
        return
    else:
        cause = "is a file that runner did not write"
    raise UserError(f"{path} {cause}. Name another path, or move it.", origin)


@contextmanager
def one_warning() -> Iterator[None]:
    """Warns only of the first file that is renamed within the block, and counts the rest."""
    count = 0

    def is_first(record: logging.LogRecord) -> bool:
        nonlocal count
        count += record.levelno == logging.WARNING
        return count <= 1 or record.levelno != logging.WARNING

    log.addFilter(is_first)
    try:
        yield
    finally:
        log.removeFilter(is_first)
        if count > 1:
            log.info("In all, %d files were renamed in that way.", count)


def _place(draft: Path, path: Path) -> None:
    """Moves a finished file or folder to `path`, and records each file."""
    if draft.is_dir() and _is_folder(path):
        for each in sorted(draft.iterdir()):
            _place(each, path / each.name)
    elif draft.is_dir():
        _clear(path)
        atomic.move(draft, path)
        for file in filter(_is_file, path.rglob("*")):
            with _record_of(file) as record:
                _rewrite(record, _digest(file))
    else:
        if not _is_file(path):
            _clear(path)
        digest = _digest(draft)
        with _record_of(path) as record:
            if _is_file(path) and _digest(path) not in (digest, record.read(), _EMPTY):
                _set_aside(path)
            atomic.move(draft, path)
            _rewrite(record, digest)


def _clear(path: Path) -> None:
    """Frees `path` for an output of another kind than what is there, if anything is."""
    if not os.path.lexists(path):
        return
    if not _is_replaceable(path):
        _set_aside(path)
    elif _is_folder(path):
        shutil.rmtree(path)
    else:
        path.unlink()


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.stem}.earlier-{n}{path.suffix}") for n in itertools.count(1))
    aside = path.rename(next(each for each in names if not os.path.lexists(each)))
    shown = os.path.relpath(path)
    log.warning("%s may be yours, or have your edits, so it is kept as %s.", shown, aside.name)


def _is_replaceable(path: Path) -> bool:
    """Tells whether a file, or all that a folder holds, is empty or as runner wrote it."""
    if _is_folder(path):
        return all(map(_is_replaceable, path.iterdir()))
    if not _is_file(path):
        return False
    with _record_of(path) as record:
        return _digest(path) in (record.read(), _EMPTY)


@contextmanager
def _record_of(path: Path) -> Iterator[BinaryIO]:
    """Opens the ledger's record of `path`, and keeps other writers of that path waiting."""
    key = os.fsencode(os.path.join(os.path.realpath(path.parent), path.name))
    record: BinaryIO = io.BytesIO()  # Without a ledger, no file counts as runner's own.
    with suppress(OSError, RunError):
        (ledger := cache_folder() / "outputs").mkdir(exist_ok=True)
        record = (ledger / hashlib.sha256(key).hexdigest()[:32]).open("a+b", buffering=0)
        record.seek(0)
        fcntl.flock(record, fcntl.LOCK_EX)
    with record:
        yield record


def _rewrite(record: BinaryIO, digest: bytes) -> None:
    with suppress(OSError):  # The output is written, so a full cache is no reason to fail.
        record.truncate(0)
        record.write(digest)


def _digest(path: Path) -> bytes:
    """Returns the SHA-256 of a file, or a mark that matches none if it cannot be read."""
    digest = hashlib.sha256()
    with suppress(OSError), path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
        return digest.digest()
    return b"unreadable"


def _is_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _is_special(path: Path) -> bool:
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
