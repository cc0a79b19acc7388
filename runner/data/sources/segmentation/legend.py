"""Which class each value or colour of a mask stands for, and the files that tell.

A table has lines such as `sky,70,130,180`, `70 130 180 sky`, `sky,#4682b4` or `128,road`, and one
class may have several. White is ignored unless the table lists it. If the masks hold indices and
not its colours, the table only names the classes, in order. In a list of names, a single name
stands for class 1, after `background`.
"""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from runner.config.text import read_text
from runner.config.types import Before
from runner.data.classes import MAX_LABELS_BYTES, LabelsFile, plain
from runner.data.masks import IGNORED
from runner.data.sources.segmentation.files import colour_keys, described
from runner.data.sources.walking import beside_data, start_of
from runner.errors import Origin, UserError, brief
from runner.lazy import np

BACKGROUND = "background"
WHITES = (255, 65535)
"""The values that are ignored, or else are the second of two classes, in 8 and in 16 bits."""

_LISTS = ("classes.txt", "class_names.txt")
_TABLES = ("class_dict.csv", "labelmap.txt", "label_colors.txt", "_classes.csv", "colours.csv")
_VOID = ("void", "ignore", "ignored", "__ignore__")
_HEX = re.compile(r"#[0-9a-fA-F]{6}")
_NUMBER = re.compile(r"\d{1,5}(\.0*)?", re.ASCII)
_NAME_THEN_COLOUR = re.compile(r"([^,]*[^,:\s])[:\s]+(\d+), ?(\d+), ?(\d+)(?::.*)?")
_SIGN = re.compile(rb"\b\d+\b|#[0-9a-fA-F]{6}")
_MOST_CHARACTERS = 2000
_RGB = (("r", "g", "b"), ("red", "green", "blue"))

Rows = list[tuple[str, int]]
"""A table of colours: names, each with a key as `files` has them. A name may come again."""


@dataclass(frozen=True)
class Legend:
    """The meaning of a set's masks.

    Attributes:
        labels: The label of each key that a mask may have, which may be IGNORED.
        names: The name of each label, if they are known.
        by_colour: Whether a file with a palette goes by its colours, and not by its indices.
        rule: Says which keys are classes, for the message about one that is not.
    """

    labels: Mapping[int, int]
    names: tuple[str, ...] = ()
    by_colour: bool = False
    rule: str = ""

    @classmethod
    def of_values(cls, count: int, names: tuple[str, ...], rule: str) -> Legend:
        """Returns the legend in which each value below `count` is its own label."""
        ignored = dict.fromkeys((-1, *WHITES), IGNORED)
        return cls(ignored | {value: value for value in range(count)}, names, rule=rule)

    @classmethod
    def of_table(cls, rows: Rows, place: str, *, by_colour: bool) -> Legend:
        """Returns the legend of a table, which is at `place`. A class called void is ignored."""
        names = class_names(name for name, _ in rows)
        labels = {key: names.index(name) if name in names else IGNORED for name, key in rows}
        rule = f"{place} does not list it"
        return cls(dict.fromkeys(WHITES, IGNORED) | labels, names, by_colour, rule)


def class_names(names: Iterable[str]) -> tuple[str, ...]:
    """Returns each of a table's `names` once, without those such as void."""
    return tuple(dict.fromkeys(name for name in names if name.lower() not in _VOID))


def is_described(folder: Path) -> bool:
    """Tells whether a list of names or a table lies beside the masks in `folder`."""
    return any(beside_data(folder, (*_LISTS, *_TABLES)))


def find_names(folder: Path) -> tuple[tuple[str, ...], Path | None]:
    """Returns the class names in a list beside the masks in `folder`, and that file."""
    file = next(beside_data(folder, _LISTS), None)
    names = LabelsFile.read(file).names if file else ()
    names = tuple(BACKGROUND if name == "_background_" else plain(name) for name in names)
    return names[names[:1] == ("__ignore__",) :], file  # labelme's name for -1.


def find_table(folder: Path, given: Any) -> tuple[Rows, str]:
    """Returns the table that a setting has `given`, or one beside the masks, and its place."""
    if isinstance(given, Mapping):
        place = "dataset.format.colours"
        return _checked(((str(k), _key(v), Origin(place)) for k, v in given.items()), place), place
    # A labelmap.txt may also be a plain list of names.
    tables = (k for k in beside_data(folder, _TABLES) if _SIGN.search(start_of(k)))
    file = Path(given).expanduser() if given else next(tables, None)
    return (read_table(file), str(file)) if file else ([], "")


def _colours(value: Any) -> Any:
    """Checks a setting that names a table's file, or maps class names to colours or values."""
    is_table = isinstance(value, Mapping) and value and None not in map(_key, value.values())
    if not (is_table or value is None or isinstance(value, str)):
        raise ValueError(
            "it should name a file, or map each class to a colour or a grey value, as in "
            "{sky: [70, 130, 180], road: 128}"
        )
    return dict(value) if is_table else value


Colours = Annotated[Any, Before(_colours)]
COLOURS_DOC = (
    "Each class's colour or grey value in masks, or a file of them. By default, one nearby."
)


def read_table(file: Path) -> Rows:
    """Reads lines that each have a name and a colour or a value, in either order.

    That covers `Sky,128,128,128`, `128 128 128 Sky`, `1, sky` and CVAT's `sky:128,128,128::`.
    """
    lines = enumerate(read_text(file, max_bytes=MAX_LABELS_BYTES).split("\n"), 1)
    rows = [(_cells(line), Origin(str(file), at)) for at, line in lines if not line.startswith("#")]
    rows = [(cells, origin) for cells, origin in rows if any(cells)]
    header: list[str] = []
    while rows and not any(_NUMBER.fullmatch(k) or _HEX.fullmatch(k) for k in rows[0][0]):
        header = [cell.lower() for cell in rows.pop(0)[0]]
    return _checked(((*_entry(cells, header), origin) for cells, origin in rows), str(file))


def _cells(line: str) -> list[str]:
    """Splits a line at its commas or the like, or else between its numbers and its name."""
    if found := _NAME_THEN_COLOUR.fullmatch(line := line.strip()[:_MOST_CHARACTERS]):
        return list(found.groups())
    delimiter = next((each for each in ",;\t:" if each in line), ",")
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    if sum(map(bool, cells := [cell.strip() for cell in cells])) > 2:
        return cells
    cells = list(filter(None, cells))
    words = [word for cell in cells for word in cell.split()]
    for numbers, name in ((words[:3], words[3:]), (words[-3:], words[:-3])):
        if name and all(map(_NUMBER.fullmatch, numbers)):
            return [" ".join(name), *numbers]
    return cells if len(cells) == 2 else words


def _entry(cells: Sequence[str], header: Sequence[str]) -> tuple[str, int | None]:
    """Returns the name and the key in a row. A `header` may tell which columns are the colour."""
    name = next((k for k in cells if k and not (_NUMBER.fullmatch(k) or _HEX.fullmatch(k))), "")
    columns = next((each for each in _RGB if set(each) <= set(header)), None)
    if columns and len(cells) == len(header):
        places = [header.index(column) for column in columns]
        name = name or next((k for at, k in enumerate(cells) if at not in places), "")
        cells = [cells[place] for place in places]
    elif code := next(filter(_HEX.fullmatch, cells), None):
        return name, _key(code)
    numbers = [int(float(cell)) for cell in cells if _NUMBER.fullmatch(cell)]
    is_value = len(numbers) == 1 and not columns and sum(map(bool, cells)) == 2
    return name, _key(numbers[0] if is_value else numbers)


def _key(colour: Any) -> int | None:
    """Returns the key of a value, of `#rrggbb` or of red, green and blue, or else None."""
    if isinstance(colour, str) and _HEX.fullmatch(colour):
        colour = list(bytes.fromhex(colour[1:]))
    if isinstance(colour, int):
        return int(colour) if 0 <= colour <= WHITES[1] else None
    if not isinstance(colour, Sequence) or len(colour) != 3:
        return None
    is_valid = all(isinstance(each, int) and 0 <= each <= 255 for each in colour)
    return int(colour_keys(np.array(colour))) if is_valid else None


def _checked(entries: Iterable[tuple[str, int | None, Origin]], place: str) -> Rows:
    names: dict[int, str] = {}
    for name, key, origin in entries:
        if not name or key is None:
            raise UserError("needs a name and a colour, as in sky,70,130,180.", origin)
        if names.setdefault(key, plain(name)) != plain(name):
            message = f"gives {described(key)} to both {brief(names[key])} and {brief(name)}."
            raise UserError(f"{message} Give each class its own.", origin)
    if not names:
        raise UserError("has no line such as sky,70,130,180. Give each class one.", Origin(place))
    return [(name, key) for key, name in names.items()]
