"""Starts child processes of runner that exit when their parent does, even if it is killed."""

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
"""The import path, before any plug-in's folder is added. A child adds those itself."""

RUNNER = (
    sys.executable,
    "-c",
    "import sys; sys.path[:] = filter(None, sys.path); sys.argv[0] = 'runner'; "
    "import runner.__main__",
)
"""The command that starts runner.

Unlike `python -m runner`, it imports nothing from the working directory, which may be untrusted.
"""


def start(
    command: Sequence[str], variables: Mapping[str, str] | None = None, **streams: Any
) -> subprocess.Popen[bytes]:
    """Starts a child with this process's import path, and further environment `variables`.

    The child has its own session, so Ctrl-C reaches it only if the parent passes the signal on.
    """
    own = {_PARENT: str(os.getpid()), "PYTHONPATH": _PATH}
    environment = {**os.environ, **(variables or {}), **own}
    return subprocess.Popen(command, env=environment, start_new_session=True, **streams)


def follow_parent() -> None:
    """Makes this process exit when its parent does. It does nothing unless `start` started it."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if (parent := os.environ.pop(_PARENT, "")).isdecimal():
        threading.Thread(target=watch, args=[int(parent)], daemon=True).start()
