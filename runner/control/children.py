"""Processes of runner's own that end when their parent does, however that happens."""

from __future__ import annotations

import os
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

_PARENT = "RUNNER_PARENT"


def start(
    command: Sequence[str], variables: Mapping[str, str] | None = None, **streams: Any
) -> subprocess.Popen[bytes]:
    """Starts a child, which Ctrl-C reaches only if it is passed on."""
    environment = {**os.environ, **(variables or {}), _PARENT: str(os.getpid())}
    return subprocess.Popen(command, env=environment, start_new_session=True, **streams)


def follow_parent() -> None:
    """Has this process end with its parent, if `start` started it."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    if (parent := os.environ.pop(_PARENT, "")).isdecimal():
        threading.Thread(target=watch, args=[int(parent)], daemon=True).start()
