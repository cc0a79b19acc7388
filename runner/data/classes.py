"""A dataset's class names, and the matching of one list of names with another."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from runner.config.text import read_text

MAX_LABELS_BYTES = 1 << 24

# Where a line may hold a folder's name: its first word, its first field, or after its number.
_PARTS = (r"[^\s,;:]+", r"[^\t,;:]+", r"\d+[\s,;:.]+([^\t,;:]+)")


@dataclass(frozen=True)
class Classes:
    """The classes of the data.

    Attributes:
        count: How many labels there are, with the background if the data has one.
        names: In label order, without the background. Empty if they are not known.
    """

    count: int
    names: tuple[str, ...] = ()


def read_names(file: Path) -> tuple[str, ...]:
    """Returns the lines of a labels file, without the empty ones."""
    lines = read_text(file, max_bytes=MAX_LABELS_BYTES).split("\n")
    return tuple(filter(None, map(str.strip, lines)))


def match(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Returns the index in `names` of each of `wanted`, or None for one that is not there.

    Typically, `wanted` are folder names and `names` are the lines of a labels file. Letter case and
    underscores count only where they tell two names apart. Just one field of each name is compared
    if that gives more matches, so that the folder `cat` finds `cat,Katze` or `0 cat`.
    """
    if list(wanted) == list(names):  # Which also keeps repeated names apart.
        return list(range(len(names)))
    parts = ([_part(pattern, name) for name in names] for pattern in _PARTS)
    tries = (_look_up(wanted, keys) for keys in (names, *parts))
    return min(tries, key=lambda found: found.count(None))


def plain(name: str) -> str:
    """Normalizes a name to Unicode NFC, since macOS splits off the accents in file names."""
    return unicodedata.normalize("NFC", name)


def _part(pattern: str, name: str) -> str:
    """Returns the field of `name` that `pattern` picks, or all of it if there is no match."""
    found = re.match(pattern, name)
    return found[found.lastindex or 0].strip(" \"'") if found else name


def _loosely(name: str) -> str:
    return name.casefold().replace("_", " ")


def _look_up(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Returns the first index of each of `wanted` in `names`, preferring an exact match."""
    last_first = list(enumerate(map(plain, names)))[::-1]
    exact = {name: index for index, name in last_first}
    loose = {_loosely(name): index for index, name in last_first}
    return [exact.get(name, loose.get(_loosely(name))) for name in map(plain, wanted)]
