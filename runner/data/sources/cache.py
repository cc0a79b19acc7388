"""A disk cache of files that are slow to derive from data files. It is safe to delete."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from runner import atomic
from runner.errors import RunError


def cached(source: Path, suffix: str, write: Callable[[Path], object]) -> Path:
    """Returns the path of a cached file derived from `source`.

    `write(path)` creates it. That happens again only if the path, size or time of `source` changes.
    """
    import hashlib

    status = source.stat()
    identity = os.fsencode(f"{source.resolve()} {status.st_size} {status.st_mtime_ns}")
    path = _folder() / (hashlib.sha256(identity).hexdigest()[:32] + suffix)
    if not path.exists():
        with atomic.replacing(path) as temporary:
            write(temporary)
    return path


def _folder() -> Path:
    """Returns a cache folder that this user owns and can write to."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # On a cluster, the home folder is often read-only.
    for folder in (Path(home, "runner"), Path(tempfile.gettempdir(), f"runner-{os.getuid()}")):
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if folder.stat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                return folder
    raise RunError(f"cannot write to {home}. Set XDG_CACHE_HOME to a folder of your own.")
