"""Signal handling: during training, a signal becomes a request that waits for the step to end.

SIGINT and SIGTERM ask to stop, and SIGUSR1 asks to save.
"""

from __future__ import annotations

import _thread
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from runner.errors import Stopped

STOPS = (signal.SIGINT, signal.SIGTERM)
_ECHO_SECONDS = 0.05
"""A repeat this soon counts as the same signal: `timeout` signals a process, then its group."""


@dataclass
class Requests:
    """What signals have asked for.

    Attributes:
        stop: The number of the signal that asked to stop, or 0.
    """

    save: bool = False
    stop: int = 0
    _asked_at: float = 0

    def note(self, number: int, frame: Any = None) -> None:
        """Records a signal, as its handler. A second stop signal raises Stopped at once."""
        if number not in STOPS:
            self.save = True
        elif not self.stop:
            self.stop, self._asked_at = number, time.monotonic()
        elif time.monotonic() - self._asked_at > _ECHO_SECONDS:
            stop_now(number)


def stop_now(number: int, frame: Any = None) -> None:
    """Raises Stopped with the exit status of a signal."""
    raise Stopped(128 + number)


@contextmanager
def deferred() -> Iterator[Requests]:
    """Collects SIGINT, SIGTERM and SIGUSR1 for the length of the block."""
    requests = Requests()
    with _handled(dict.fromkeys((*STOPS, signal.SIGUSR1), requests.note)):
        yield requests


@contextmanager
def owned() -> Iterator[None]:
    """Installs the command line's signal handlers, which apply outside training.

    A stop signal raises Stopped, and SIGUSR1 does nothing. Python runs no handler during a
    TensorFlow call, so a thread watches the signals too, and ends the process at the second stop.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_watch, args=[reader], name="signals", daemon=True).start()
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    report, sys.unraisablehook = sys.unraisablehook, partial(_stop_again, sys.unraisablehook)
    try:
        with _handled({**dict.fromkeys(STOPS, stop_now), signal.SIGUSR1: lambda *_: None}):
            yield
    finally:
        sys.unraisablehook = report
        signal.set_wakeup_fd(previous)
        os.close(writer)


@contextmanager
def released() -> Iterator[None]:
    """Makes every Ctrl-C raise KeyboardInterrupt again, for a console or a debugger."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.set_wakeup_fd(-1)
    try:
        with _handled({signal.SIGINT: signal.default_int_handler}):
            yield
    finally:
        signal.set_wakeup_fd(previous, warn_on_full_buffer=False)


def _stop_again(report: Callable[[Any], object], unraisable: Any) -> None:
    """Repeats a stop signal whose handler ran within a finaliser, where Python drops exceptions."""
    if isinstance(stop := unraisable.exc_value, Stopped) and isinstance(stop.code, int):
        threading.Timer(_ECHO_SECONDS / 10, _thread.interrupt_main, [stop.code - 128]).start()
    else:
        report(unraisable)


def _watch(descriptor: int) -> None:
    """Reads signal numbers from the wake-up pipe, and ends the process at the second stop."""
    requests = Requests()
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        while number := pipe.read(1):
            try:
                requests.note(number[0])
            except Stopped:
                os._exit(128 + number[0])


@contextmanager
def _handled(handlers: Mapping[signal.Signals, Callable[..., None]]) -> Iterator[None]:
    """Installs `handlers` for the block. Python allows that only on the main thread."""
    is_allowed = threading.current_thread() is threading.main_thread()
    previous = {each: signal.signal(each, handlers[each]) for each in handlers if is_allowed}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
