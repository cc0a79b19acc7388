"""A dataset's class names, and the matching of one list of names with another."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner.config.text import read_text
from runner.data import label_map
from runner.errors import Origin, UserError

log = logging.getLogger(__name__)

MAX_LABELS_BYTES = 1 << 24

_YAML = r"(?m)^(names\s*:|- )"
_SYNTAX = {".json": r"\A\s*[\[{]", ".xml": r"\A\s*<", ".yaml": _YAML, ".yml": _YAML}
"""By a file's suffix, what shows that its lines are no plain names."""
_HEADER = re.compile(r"(\W*(id|index|class(es)?|labels?|names?|category)_?)+\W*|sep=.|```\w*", re.I)
_NUMBERED = re.compile(r"(\d{1,9})[\s,;:]+\S")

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


@dataclass(frozen=True)
class LabelsFile:
    """What `dataset.path.labels` holds.

    Attributes:
        ids: The label of each of the `names`, if the file states them, as a label map does.
        aliases: The name in `names` of each class that annotations call otherwise.
    """

    names: tuple[str, ...] = ()
    ids: tuple[int, ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Path) -> LabelsFile:
        """Reads a file with a name on each line, or a label map of the Object Detection API."""
        text = read_text(file, max_bytes=MAX_LABELS_BYTES)
        if label_map.is_label_map(file, text):
            items = label_map.parse(file, text)
            return cls(
                tuple(each.shown for each in items.values()), (*items,), dict(items.values())
            )
        if (syntax := _SYNTAX.get(file.suffix.lower())) and re.search(syntax, text):
            raise UserError(
                f"is {file.suffix[1:].upper()}, and no list of names. Give a text file with one "
                "class name on each line, or a label map (.pbtxt).",
                Origin(str(file)),
            )
        _warn_of_odd_lines(file, names := _lines(text))
        return cls(names)


def read_names(file: Path) -> tuple[str, ...]:
    """Returns the lines of a list of names, without the empty ones."""
    return _lines(read_text(file, max_bytes=MAX_LABELS_BYTES))


def _lines(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split("\n"))))


def _warn_of_odd_lines(file: Path, lines: Sequence[str]) -> None:
    """Warns of what a spreadsheet leaves in a labels file.

    Such lines are not dropped or sorted, since checkpoints have counted them as they are.
    """
    # A lone comma is a class among other characters, and an empty row among longer lines.
    has_cells = any(re.search(r"\w[,;]", line) for line in lines)
    odd = [line for line in lines[:1] if _HEADER.fullmatch(line)]
    odd += (line for line in lines if has_cells and not line.strip(',;"'))
    if odd:
        log.warning(
            "%s: every line counts as a class, and so does %r. Remove any header or empty row.",
            *(file, odd[0]),
        )
    numbers = [int(found[1]) for found in map(_NUMBERED.match, lines) if found]
    in_order = sorted(numbers)
    if numbers != in_order and in_order == list(range(in_order[0], in_order[0] + len(lines))):
        log.warning("%s: labels follow the order of the lines, not their numbers. Sort them.", file)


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


def loosely(name: str) -> str:
    """Returns what is left of a name without its letter case, and with spaces for underscores."""
    return re.sub(r"[_\s]", " ", name.casefold())


def _look_up(wanted: Sequence[str], names: Sequence[str]) -> list[int | None]:
    """Returns the first index of each of `wanted` in `names`, preferring an exact match."""
    last_first = list(enumerate(map(plain, names)))[::-1]
    exact = {name: index for index, name in last_first}
    loose = {loosely(name): index for index, name in last_first}
    return [exact.get(name, loose.get(loosely(name))) for name in map(plain, wanted)]
