"""Handles requests to save, pause or stop a training job, between its steps."""

from __future__ import annotations

import logging
import math
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.control import commands, heartbeat
from runner.control.commands import Command
from runner.control.signals import Requests

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
"""The least time between two checks for command files, since a shared disk is slow."""
_BEAT_SECONDS = 1.0


class Job:
    """Answers signals and command files, and keeps the heartbeat up to date.

    Args:
        folder: The run folder, or None if this process does not write there and so must leave its
            command files alone.
        status: Returns a one-line description of the run.
        more: Further commands by name, which may replace the built-in ones.
        gather: Sends a message and returns every worker's, with that of the chief (worker 0) first.

    Attributes:
        saves_at_end: False once `quit` has asked to stop without saving.
        stop_signal: The number of a signal that has asked any worker to stop, or 0.
    """

    def __init__(
        self,
        folder: Path | None,
        signals: Requests,
        status: Callable[[], str],
        more: Mapping[str, Command],
        gather: Callable[[Any], list[Any]],
    ) -> None:
        self._signals, self._status, self._more = signals, status, more
        self._inbox = folder and folder / "commands"
        self._heartbeat, self._gather = heartbeat.path_in(folder), gather
        self._last_poll = self._last_beat = -math.inf
        self._is_paused = self._quits = False
        self.saves_at_end, self.stop_signal = True, 0
        if self._inbox:
            with suppress(OSError):
                self._inbox.mkdir(exist_ok=True)

    @property
    def must_stop(self) -> bool:
        """Whether a signal or a command has asked to stop."""
        return bool(self._quits or self.stop_signal)

    def attend(self, step: int, save: Callable[[], object]) -> None:
        """Handles the requests made since the last call. It blocks while the job is paused."""
        while True:
            if self._inbox and time.monotonic() - self._last_poll >= _POLL_SECONDS:
                commands.run_waiting(self._inbox, self._commands())
                self._last_poll = time.monotonic()
            if self._agree():
                save()
            self.beat(step, "paused" if self._is_paused else "training")
            if self.must_stop or not self._is_paused:
                return
            time.sleep(_POLL_SECONDS)

    def beat(self, step: int, state: str, *, now: bool = False) -> None:
        """Rewrites the heartbeat, at most once a second unless `now` is set."""
        if self._heartbeat and (now or time.monotonic() - self._last_beat >= _BEAT_SECONDS):
            heartbeat.beat(self._heartbeat, step, state)
            self._last_beat = time.monotonic()

    def _agree(self) -> bool:
        """Has all workers act on the same requests at the same step. Returns whether to save."""
        saves, self._signals.save = self._signals.save, False
        own = {"save": saves, "stop": self._signals.stop}
        requests = self._gather(own | {"quit": self._quits, "pause": self._is_paused})
        # Signals may reach any worker, and only the chief reads commands.
        self.stop_signal = max(each["stop"] for each in requests)
        self._quits, self._is_paused = requests[0]["quit"], requests[0]["pause"]
        return any(each["save"] for each in requests)

    def _commands(self) -> dict[str, Command]:
        return {
            "save": lambda: setattr(self._signals, "save", True),
            "quit": lambda: self._quit(saving=False),
            "save_and_quit": lambda: self._quit(saving=True),
            "print_status": lambda: print(self._status(), file=sys.stderr, flush=True),
            "pause": lambda: self._pause(True),
            "resume": lambda: self._pause(False),
            **self._more,
        }

    def _quit(self, *, saving: bool) -> None:
        # If both kinds of stop are requested, the one that saves wins.
        self.saves_at_end = saving or (self.must_stop and self.saves_at_end)
        self._quits = True

    def _pause(self, is_paused: bool) -> None:
        self._is_paused, self._last_beat = is_paused, -math.inf
        if is_paused:
            log.info("Paused. To go on, create %s/resume.", self._inbox)
