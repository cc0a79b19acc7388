"""Signal handling: during training, a signal becomes a request that waits for the step to end.

SIGINT and SIGTERM ask to stop, and SIGUSR1 asks to save.
"""

from __future__ import annotations

import os
import select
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
_REMINDER = signal.SIGURG
"""Has the main thread raise a stop again. By default it is ignored, so a late one does no harm."""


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


@dataclass
class _Stop:
    """A stop signal outside training, which is raised again and again until it gets through.

    A handler raises in whatever code is running. Python drops the exception if that is a finaliser,
    and parts of TensorFlow catch it, or raise another in its place.
    """

    number: int = 0

    def note(self, number: int, frame: Any = None) -> None:
        self.number = self.number or number
        self.insist()

    def insist(self, *_: Any) -> None:
        """Raises Stopped if a signal has come, unless the code is cleaning up after that."""
        error = sys.exc_info()[1]
        while error is not None and not isinstance(error, Stopped):
            error = error.__context__
        if self.number and error is None:
            stop_now(self.number)


@contextmanager
def deferred() -> Iterator[Requests]:
    """Collects SIGINT, SIGTERM and SIGUSR1 for the length of the block."""
    requests = Requests()
    with _handled(dict.fromkeys((*STOPS, signal.SIGUSR1), requests.note)):
        yield requests


@contextmanager
def owned() -> Iterator[None]:
    """Installs the command line's signal handlers, which apply outside training.

    After a stop signal the block ends with Stopped, whatever it catches or raises. SIGUSR1 does
    nothing. Python runs no handler during a TensorFlow call, so a thread watches the signals too,
    and ends the process at the second stop.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    stop = _Stop()
    threading.Thread(target=_watch, args=[reader, stop], name="signals", daemon=True).start()
    previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    report, sys.unraisablehook = sys.unraisablehook, partial(_unless_stop, sys.unraisablehook)
    others: dict[signal.Signals, Any] = {signal.SIGUSR1: lambda *_: None, _REMINDER: stop.insist}
    try:
        with _handled(dict.fromkeys(STOPS, stop.note) | others):
            try:
                yield
            finally:
                if stop.number:
                    stop_now(stop.number)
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


def _unless_stop(report: Callable[[Any], object], unraisable: Any) -> None:
    """Reports what a finaliser raised, unless it is a stop, which will be raised again."""
    if not isinstance(unraisable.exc_value, Stopped):
        report(unraisable)


def _watch(descriptor: int, stop: _Stop) -> None:
    """Reads signal numbers from the wake-up pipe until it is closed.

    After one stop it keeps reminding the main thread, and at the second it ends the process.
    """
    requests = Requests()
    with os.fdopen(descriptor, "rb", buffering=0) as pipe:
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        while True:
            if not waiting.poll(1000 * _ECHO_SECONDS if requests.stop else None):
                if stop.number:
                    signal.pthread_kill(threading.main_thread().ident or 0, _REMINDER)
            elif not (number := pipe.read(1)):
                return
            else:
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
