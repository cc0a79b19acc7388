"""The exceptions with which runner ends early on purpose, and helpers for their messages.

Any other exception is a bug in runner.
"""

from __future__ import annotations

import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

_PASSWORD = re.compile(
    r"(://[^\s:/@]*:)\S+(?=@)|([?&](?:password|passwd|pwd)=)[^\s&'\"]+", re.IGNORECASE
)


@dataclass(frozen=True)
class Origin:
    """The place that set a value: a line of a file, a `key=value` argument, or runner itself."""

    source: str
    line: int | None = None
    kind: Literal["file", "argument", "default"] = "file"

    def __str__(self) -> str:
        if self.kind == "argument":
            return f"argument {brief(self.source)}"
        return self.source if self.line is None else f"{self.source}:{self.line}"


DEFAULT = Origin("default", kind="default")


class UserError(Exception):
    """A mistake in the user's input. The message says where it is and how to fix it.

    The `origin` is printed first, so a message may start with a verb: "a.yaml: cannot be read."
    """

    def __init__(self, message: str, origin: Origin | None = None) -> None:
        message = redacted(message.rstrip())
        super().__init__(message if origin in (None, DEFAULT) else f"{origin}: {message}")
        self.message = message
        self.origin = origin


class Mistakes(UserError):
    """Several independent mistakes, one on each line of the message."""

    def __init__(self, errors: Sequence[UserError]) -> None:
        super().__init__("\n".join([errors[0].message, *map(str, errors[1:])]), errors[0].origin)
        self.errors = errors


class Findings:
    """Gathers the mistakes of checks that do not depend on each other, to report them together."""

    def __init__(self) -> None:
        self.errors: list[UserError] = []

    def add(self, error: UserError) -> None:
        """Notes the mistakes in `error` that are new."""
        for each in error.errors if isinstance(error, Mistakes) else [error]:
            if str(each) not in map(str, self.errors):
                self.errors.append(each)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Notes a UserError that ends the block, and carries on after it."""
        try:
            yield
        except UserError as error:
            self.add(error)

    def raise_any(self) -> None:
        """Raises the only mistake as it is, or several as `Mistakes`."""
        if self.errors:
            raise self.errors[0] if len(self.errors) == 1 else Mistakes(self.errors)


class RunError(Exception):
    """A run that was set up correctly and failed all the same."""


class Stopped(SystemExit):
    """Ends the program after an orderly stop. Its `code` is the exit status."""


def nearest(name: object, known: Iterable[object], *, cutoff: float = 0.6) -> list[str]:
    """Returns up to three of `known` that resemble `name`, best first, whatever their case."""
    spellings = {str(each).lower(): str(each) for each in known}
    matches = difflib.get_close_matches(str(name).lower()[:200], spellings, 3, cutoff)
    return [spellings[match] for match in matches]


def suggest(name: object, known: Iterable[object]) -> str:
    """Returns a sentence that offers the names nearest to `name`, or else lists them all."""
    names = sorted(map(str, known))
    if close := nearest(name, names):
        return f"Did you mean {' or '.join(map(repr, close))}?"
    return f"Known: {listing(names, most=30)}." if names else ""


def listing(items: Iterable[object], most: int = 8) -> str:
    """Joins the first `most` of `items` with commas, and adds "and N more" for the rest."""
    texts = list(map(str, items))
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def redacted(text: str) -> str:
    """Returns `text` without the passwords of any URLs in it."""
    return _PASSWORD.sub(lambda match: f"{match[1] or match[2]}***", text)


def brief(value: object) -> str:
    """Returns `repr(value)`, shortened to fit in a message."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 120
    return shortener.repr(redacted(value) if isinstance(value, str) else value)
