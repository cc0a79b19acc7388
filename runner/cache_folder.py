"""Finds the folder in which runner keeps what is safe to delete."""

from __future__ import annotations

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from runner.errors import RunError


def cache_folder() -> Path:
    """Returns a cache folder that this user owns and can write to."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # On a cluster, the home folder is often read-only.
    for folder in (Path(home, "runner"), Path(tempfile.gettempdir(), f"runner-{os.getuid()}")):
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if folder.stat().st_uid == os.getuid() and os.access(folder, os.W_OK):
                return folder
    raise RunError(f"cannot write to {home}. Set XDG_CACHE_HOME to a folder of your own.")
