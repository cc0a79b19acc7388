"""A disk cache of files that are slow to derive from data files. It is safe to delete."""

from __future__ import annotations

import fcntl
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runner import atomic
from runner.cache_folder import cache_folder
from runner.errors import Origin, UserError


def cached(sources: Iterable[Path], suffix: str, write: Callable[[Path], object]) -> Path:
    """Returns the path of a cached file that is derived from `sources`.

    `write(path)` creates it. That happens again only if the path, size or time of a source changes.
    """
    path = place_for(sources, suffix)
    if not path.exists():
        with _sole_writer(path):
            if not path.exists():  # Another process may have written it while this one waited.
                with atomic.replacing(path) as temporary:
                    write(temporary)
    return path


def place_for(sources: Iterable[Path], suffix: str) -> Path:
    """Returns the path that `cached` gives, whether or not the file is there yet."""
    return place_named("\n".join(map(_identity, sources)), suffix)


def place_named(key: str, suffix: str) -> Path:
    """Returns the path in the cache that belongs to `key`."""
    import hashlib

    return cache_folder() / (hashlib.sha256(os.fsencode(key)).hexdigest()[:32] + suffix)


def _identity(source: Path) -> str:
    try:
        status = source.stat()
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.", Origin(str(source))) from None
    return f"{source.resolve()} {status.st_size} {status.st_mtime_ns}"


@contextmanager
def _sole_writer(path: Path) -> Iterator[None]:
    """Waits for any other writer of `path`, and removes what a killed one has left."""
    lock = path.with_name(f"{path.name}.lock")
    descriptor = None
    with suppress(OSError):  # Without a lock, work may be done twice, and the result is the same.
        descriptor = os.open(lock, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        for draft in path.parent.glob(f"{path.name}.*.tmp"):
            draft.unlink()
    try:
        yield
        lock.unlink(missing_ok=True)
    finally:
        if descriptor is not None:
            os.close(descriptor)
