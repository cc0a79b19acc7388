"""What the outside asks of a training job, gathered between its steps."""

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
"""A shared disk is slow, so it is not looked at after every quick step."""
_BEAT_SECONDS = 1.0


class Job:
    """Answers signals and command files, and keeps the heartbeat.

    Args:
        folder: The run folder, if this job holds it. Otherwise its commands are another's.
        status: Describes the run in a line.
        more: Further commands, which may stand in for the built-in ones.
        gather: Returns every worker's copy of a message, the chief's first.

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
        self._polled = self._beaten = -math.inf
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
        """Does what has been asked since the last call. While paused, it does not return."""
        while True:
            if self._inbox and time.monotonic() - self._polled >= _POLL_SECONDS:
                commands.run_waiting(self._inbox, self._commands())
                self._polled = time.monotonic()
            if self._agree():
                save()
            self.beat(step, "paused" if self._is_paused else "training")
            if self.must_stop or not self._is_paused:
                return
            time.sleep(_POLL_SECONDS)

    def beat(self, step: int, state: str, *, now: bool = False) -> None:
        """Rewrites the heartbeat, if it is due."""
        if self._heartbeat and (now or time.monotonic() - self._beaten >= _BEAT_SECONDS):
            heartbeat.beat(self._heartbeat, step, state)
            self._beaten = time.monotonic()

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
        # Of two requests to stop, the one that loses nothing wins.
        self.saves_at_end = saving or (self.must_stop and self.saves_at_end)
        self._quits = True

    def _pause(self, is_paused: bool) -> None:
        self._is_paused, self._beaten = is_paused, -math.inf
        if is_paused:
            log.info("Paused. To go on, create %s/resume.", self._inbox)
