"""Waits for a TensorFlow call with a time limit, by running it in a thread.

TensorFlow's own timeouts do not help, since they still wait for the op that is stuck.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any


def started(work: Callable[[], Any]) -> futures.Future[Any]:
    """Runs `work` in a thread that does not keep the process alive."""
    outcome: futures.Future[Any] = futures.Future()

    def settle() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return outcome


def ends_within(seconds: float, outcome: futures.Future[Any]) -> bool:
    """Waits up to `seconds` for `outcome`, and returns whether it is done."""
    return bool(futures.wait([outcome], min(max(seconds, 0), threading.TIMEOUT_MAX)).done)
