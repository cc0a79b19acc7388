"""Progress on standard error: a bar on a terminal, and elsewhere a plain line now and then."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger(__name__)

_LINE_SECONDS = 15
_SPEED = "{rate_noinv_fmt}"


class Meter:
    """Shows how many units are done, how fast, and the time left.

    `bar` is a tqdm bar. If `is_plain`, it is not drawn, and its text is logged now and then.
    """

    def __init__(self, bar: Any, *, is_plain: bool) -> None:
        self._bar = bar
        self._is_plain = is_plain
        self._line_due = time.monotonic() + _LINE_SECONDS

    def advance(self, units: int, status: str | None = None) -> None:
        """Counts `units` more, and replaces the text before the bar with `status`."""
        if status is not None:
            self._bar.set_description_str(status, refresh=False)
        self._bar.update(units)
        if time.monotonic() >= self._line_due:
            self.note()

    def note(self) -> None:
        """Logs the current state as a line, if there is no bar to show it."""
        self._line_due = time.monotonic() + _LINE_SECONDS
        if self._is_plain:
            log.info("%s", self._bar)


class _Silence:
    """A file that discards what tqdm writes to it."""

    def write(self, text: str) -> None:
        pass

    def flush(self) -> None:
        pass


@contextmanager
def meter(
    status: str, total: int | None, *, done: int = 0, unit: str = "images", keep: bool = False
) -> Iterator[Meter]:
    """Yields a Meter that counts from `done` up to `total`, which is None if it is unknown.

    `status` is the text before the bar. With `keep`, the last state stays in view afterwards.
    """
    from tqdm import tqdm

    is_plain = not (sys.stderr.isatty() and log.isEnabledFor(logging.INFO))
    share = "| {percentage:.0f}% done," if is_plain else "|{bar}| {percentage:.0f}%,"
    with tqdm(
        desc=status,
        total=total,
        initial=done,
        unit=f" {unit}",
        unit_scale=True,
        leave=keep,
        dynamic_ncols=not is_plain,
        file=_Silence() if is_plain else sys.stderr,
        bar_format=f"{{desc}} {share} {_SPEED}, {{remaining}} left"
        if total
        else f"{{desc}} {_SPEED}",
    ) as bar:
        shown = Meter(bar, is_plain=is_plain)
        yield shown
        if keep:
            shown.note()
