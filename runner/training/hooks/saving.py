"""When training saves, and under which name."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from pathlib import Path

from runner.checkpoint.folder import BEST
from runner.checkpoint.stored import Checkpoint, Record
from runner.checkpoint.writer import Keeper
from runner.config.system import Saving

log = logging.getLogger(__name__)


class Saves:
    """Saves the states of one call of `train`, each at most once. With no `keeper`, it saves none.

    Attributes:
        last: The record and the file of the last save.
    """

    def __init__(
        self, keeper: Keeper | None, saving: Saving | None, fetch: Callable[[], Checkpoint]
    ) -> None:
        self._keeper, self._saving, self._fetch = keeper, saving or Saving(interval=0), fetch
        self._saved_at = time.monotonic()
        self.last: tuple[Record, Path] | None = None

    @property
    def interval(self) -> float:
        """The epochs between saves."""
        return self._saving.interval

    def is_overdue(self) -> bool:
        """Tells whether `minutes` have passed. It raises the failure of a save that has ended."""
        if self._keeper is not None:
            self._keeper.check()
        minutes = self._saving.minutes
        return minutes is not None and time.monotonic() - self._saved_at >= 60 * minutes

    def save(self, name: str, record: Record) -> None:
        """Starts to save the current state, whose `record` this is."""
        if self._keeper is not None and (self.last is None or self.last[0] != record):
            self.last = record, self._keeper.save(name, self._fetch)
            self._saved_at = time.monotonic()

    def save_best(self) -> None:
        """Starts to save the current state as `best`."""
        if self._keeper is not None:
            self._keeper.save(BEST, self._fetch, is_latest=False)

    def report(self) -> None:
        """Waits for the last save, and names it."""
        if self._keeper is not None and self.last is not None:
            self._keeper.wait()
            log.info("Saved %s.", self.last[1])
