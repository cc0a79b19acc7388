"""When training saves, and under which name."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from pathlib import Path

from runner.checkpoint.folder import BEST
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.checkpoint.writer import CheckpointWriter
from runner.config.system import Saving

log = logging.getLogger(__name__)


class Saves:
    """Saves the states of one call of `train`, each at most once. With no `writer`, it saves none.

    Attributes:
        last: The metadata and the file of the last save.
    """

    def __init__(
        self,
        writer: CheckpointWriter | None,
        saving: Saving | None,
        fetch: Callable[[], Checkpoint],
    ) -> None:
        self._writer, self._saving, self._fetch = writer, saving or Saving(interval=0), fetch
        self._saved_at = time.monotonic()
        self.last: tuple[Metadata, Path] | None = None

    @property
    def interval(self) -> float:
        """The epochs between saves."""
        return self._saving.interval

    def is_overdue(self) -> bool:
        """Tells whether `minutes` have passed. It raises the failure of a save that has ended."""
        if self._writer is not None:
            self._writer.check()
        minutes = self._saving.minutes
        return minutes is not None and time.monotonic() - self._saved_at >= 60 * minutes

    def save(self, name: str, metadata: Metadata) -> None:
        """Starts to save the current state, whose `metadata` this is."""
        if self._writer is not None and (self.last is None or self.last[0] != metadata):
            self.last = metadata, self._writer.save(name, self._fetch)
            self._saved_at = time.monotonic()

    def save_best(self) -> None:
        """Starts to save the current state as `best`."""
        if self._writer is not None:
            self._writer.save(BEST, self._fetch, is_latest=False)

    def report(self) -> None:
        """Waits for the last save, and names it."""
        if self._writer is not None and self.last is not None:
            self._writer.wait()
            log.info("Saved %s.", self.last[1])
