"""Log messages on standard error."""

from __future__ import annotations

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_LEVELS = {
    "debug": logging.DEBUG,
    "info": logging.INFO,
    "key": logging.WARNING,
    "warn": logging.WARNING,
    "warning": logging.WARNING,
    "error": logging.ERROR,
    "off": logging.CRITICAL,
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
"""What a terminal would obey, if a file's or a class's name held it."""


class _Handler(logging.Handler):
    """Prints log records without breaking a progress bar.

    Repeats of a warning, or of a message logged with `extra={"once": True}`, are dropped.
    """

    def __init__(self) -> None:
        super().__init__()
        self._given: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = _CONTROLS.sub("?", record.getMessage())
        is_warning = record.levelno >= logging.WARNING
        if is_warning or getattr(record, "once", False):
            if text in self._given:
                return
            self._given.add(text)
        if is_warning:
            text = f"{record.levelname.lower()}: {text}"
        if "tqdm" in sys.modules:
            sys.modules["tqdm"].tqdm.write(text, file=sys.stderr)
        else:
            print(text, file=sys.stderr)


@contextmanager
def shown() -> Iterator[None]:
    """Shows runner's log messages for the length of a command."""
    logger, handler = logging.getLogger("runner"), _Handler()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # TensorFlow gives the root logger a handler of its own.
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def set_level(name: str) -> None:
    """Applies `system.log.level`."""
    logging.getLogger("runner").setLevel(_LEVELS[name])
