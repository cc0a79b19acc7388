"""Lists folders without their hidden files, in an order that is the same on every system."""

from __future__ import annotations

import fnmatch
import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from runner.data.classes import plain
from runner.data.sources.images import is_hidden
from runner.errors import Origin, UserError

log = logging.getLogger(__name__)

_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w{0,3}$")
SPLIT_NAME = re.compile(r"(train(ing|val)?|val(id|idate|idation)?|test(ing)?)\d*", re.IGNORECASE)
_INNER_NAME = re.compile(
    rf"({SPLIT_NAME.pattern})?[-_ ]?((jpeg)?images?|imgs?|masks?|labels?|annot(ations?)?|ann_dir|gt"
    r"|segmentation\w*|ground[-_ ]?truth|trimaps|obj(_\w+_data)?)?",
    re.IGNORECASE,
)
"""The folders that lie between a dataset's root and its files."""


def entries(folder: str) -> list[os.DirEntry[str]]:
    """Returns what lies directly in `folder`."""
    try:
        with os.scandir(folder) as found:
            shown = (entry for entry in found if not is_hidden(entry.name))
            return sorted(shown, key=lambda entry: plain(entry.name))
    except OSError as error:
        raise UserError(f"cannot be listed: {error.strerror}.", Origin(folder)) from None


def files_below(folder: str, seen: set[str] | None = None) -> Iterator[str]:
    """Yields the files at any depth. `seen` holds the visited folders, since links may loop."""
    seen = set() if seen is None else seen
    if (real := os.path.realpath(folder)) not in seen:
        seen.add(real)
        for entry in entries(folder):
            yield from files_below(entry.path, seen) if entry.is_dir() else [entry.path]


def beside_data(folder: Path, patterns: Sequence[str]) -> Iterator[Path]:
    """Yields the files that fit the lower-case `patterns`, such as `classes.txt`, nearest first.

    It looks in `folder`, and then in the folders above it as far as the dataset's root.
    """
    whole = Path(os.path.abspath(folder))
    for place in (whole, *whole.parents):
        names = {each.name.lower(): each.path for each in entries(str(place))}
        yield from (Path(names[name]) for each in patterns for name in fnmatch.filter(names, each))
        if not _INNER_NAME.fullmatch(place.name):
            break


def start_of(file: Path, size: int = 1 << 16) -> bytes:
    """Returns the start of a text file, if it can be read, without the zeros that UTF-16 adds."""
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as opened:
                return opened.read(size).replace(b"\0", b"").replace(b"\r", b"\n")
    return b""


def warn_of_dead_link(path: str) -> None:
    """Warns if `path` is a link that leads nowhere, and is named like a folder."""
    if not _FILE_SUFFIX.search(path) and os.path.islink(path) and not os.path.exists(path):
        log.warning(
            "%s: is a link to %s, which is not there, so its data is left out. Mend or remove it.",
            *(path, os.readlink(path)),
        )
