"""Processes of runner's own that end when their parent does, however that happens."""

from __future__ import annotations

import os
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

_PARENT = "RUNNER_PARENT"
_PATH = os.pathsep.join(map(os.path.abspath, sys.path))
"""As it is before any plug-in's folder joins it. A child adds those when it imports them."""

RUNNER = (
    sys.executable,
    "-c",
    "import sys; sys.path[:] = filter(None, sys.path); import runner.__main__",
)
"""The command. Unlike `python -m runner`, it imports nothing from the working directory, where a
stranger's files may lie."""


def start(
    command: Sequence[str], variables: Mapping[str, str] | None = None, **streams: Any
) -> subprocess.Popen[bytes]:
    """Starts a child, which Ctrl-C reaches only if it is passed on. It imports as this one does."""
    own = {_PARENT: str(os.getpid()), "PYTHONPATH": _PATH}
    environment = {**os.environ, **(variables or {}), **own}
    return subprocess.Popen(command, env=environment, start_new_session=True, **streams)


def follow_parent() -> None:
    """Has this process end with its parent, if `start` started it."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if (parent := os.environ.pop(_PARENT, "")).isdecimal():
        threading.Thread(target=watch, args=[int(parent)], daemon=True).start()
