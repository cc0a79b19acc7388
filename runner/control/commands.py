"""Commands for a running job, sent by creating a file such as `<run folder>/commands/save`.

Unlike a signal, a file can be sent from any machine that shares the folder.
"""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from runner.errors import suggest

log = logging.getLogger(__name__)

Command = Callable[[], object]


def spelling(name: str) -> str:
    """Returns the command that a file's name means: `Save-And-Quit.txt` is `save_and_quit`."""
    return name.strip().lower().removesuffix(".txt").replace("-", "_")


def run_waiting(folder: Path, commands: Mapping[str, Command]) -> None:
    """Runs the command that each file in `folder` names, oldest first, and removes the file.

    Removal comes first, so that no crash can have a command run twice. A file that names no
    command and holds something is left, since it may be the user's.
    """
    for path in _waiting(folder):
        name = spelling(path.name)
        try:
            if name in commands or not path.lstat().st_size:
                path.unlink()
        except OSError as error:
            log.warning("%s is not run, since it cannot be removed: %s.", path, error.strerror)
            continue
        if name not in commands:
            log.warning("%s is no command. %s", path, suggest(name, commands))
            continue
        log.info("Running the command %s.", name)
        try:
            commands[name]()
        except Exception as error:
            log.error("the command %s failed, and training goes on: %r", name, error)


def _waiting(folder: Path) -> list[Path]:
    """Returns the files in `folder` that are not hidden, oldest first."""
    times = {}
    with suppress(OSError), os.scandir(folder) as files:
        for file in files:
            if not file.name.startswith("."):
                times[Path(file)] = file.stat(follow_symlinks=False).st_mtime_ns
    return sorted(times, key=lambda path: (times[path], path))
