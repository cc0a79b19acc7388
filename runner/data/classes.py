"""The class map: which name goes with which label."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Classes:
    """The classes of the data.

    Attributes:
        count: How many labels there are, with the background if the data has one.
        names: In label order, without the background. Empty if they are not known.
    """

    count: int
    names: tuple[str, ...] = ()


def match(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Returns where in `names` each of `wanted` is: a folder, say, among the lines of a file.

    Letter case counts only where it tells two names apart. First words are used if more
    agree that way, so that the folder `n01440764` finds `n01440764 tench`.
    """
    if list(wanted) == list(names):  # Which also keeps repeated names apart.
        return list(range(len(names)))
    whole = _look_up(wanted, names)
    by_word = _look_up(wanted, [(name.split() or [""])[0].rstrip(",:;") for name in names])
    return min(whole, by_word, key=lambda found: found.count(None))


def plain(name: str) -> str:
    """Spells accents in one way. macOS stores them in file names as characters of their own."""
    return unicodedata.normalize("NFC", name)


def _look_up(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    last_first = list(enumerate(map(plain, names)))[::-1]
    exact = {name: index for index, name in last_first}
    loose = {name.casefold(): index for index, name in last_first}
    return [exact.get(name, loose.get(name.casefold())) for name in map(plain, wanted)]
