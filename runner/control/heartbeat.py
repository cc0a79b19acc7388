"""The heartbeat: a small JSON file that training keeps rewriting, for a watchdog to monitor."""

from __future__ import annotations

import json
import logging
import os
import time
from pathlib import Path

log = logging.getLogger(__name__)


def path_in(folder: Path | None) -> Path | None:
    """Returns the heartbeat's path: the environment variable PONG, or else a file in `folder`."""
    if named := os.environ.get("PONG"):
        return Path(named).expanduser()
    return folder and folder / "heartbeat.json"


def beat(path: Path, step: int, state: str) -> None:
    """Rewrites the heartbeat. It is not synced to disk, since it is worthless after a crash."""
    pulse = {"pid": os.getpid(), "time": time.time(), "step": step, "state": state}
    # Renaming onto a link or a device would put a file in its place.
    target = path.resolve()
    is_file = target.is_file() or not target.exists()
    temporary = target.with_name(f".{target.name}.tmp") if is_file else target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_text(json.dumps(pulse) + "\n", encoding="utf-8")
        temporary.replace(target)
    except OSError as error:
        log.warning("cannot write the heartbeat %s: %s.", path, error.strerror)
