"""The cells of a CSV file, as text, with the line that each row is on."""

from __future__ import annotations

import csv
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from runner.config.text import read_text
from runner.errors import Origin, UserError, brief

SUFFIXES = (".csv", ".tsv")
_DELIMITERS = "\t,;|"
_MAX_BYTES = 1 << 30
_HEAD_CHARACTERS, _HEAD_ROWS = 1 << 18, 100
"""How much of a file tells its delimiter."""
_SAMPLE = 200

_Row = tuple[int, tuple[str, ...]]
"""The line that a row starts on, and its cells."""


@dataclass(frozen=True)
class Sheet:
    """A table without its empty rows, and without spaces around its cells.

    Attributes:
        header: The name of each column, which may be empty.
        columns: Each column's cells below the header.
        lines: The line that each of those rows starts on.
    """

    path: Path
    delimiter: str
    header: tuple[str, ...]
    header_line: int
    columns: Sequence[Sequence[str]]
    lines: Sequence[int]

    @classmethod
    def read(cls, path: Path, names_image: Callable[[str], bool]) -> Sheet:
        """Reads a file, and takes its first row for the header, past any titles.

        Args:
            names_image: Tells a row that has only an image from a title.
        """
        text = read_text(path, max_bytes=_MAX_BYTES)
        delimiter = _delimiter_of(text[:_HEAD_CHARACTERS])
        rows = _rows(path, text, delimiter)
        for first, header in rows:  # noqa: B007
            if any(header[1:]) or names_image(header[0]):
                break
        else:
            raise UserError(
                "has no row of two cells. A table needs a column of files and one of labels, "
                "divided by commas, semicolons or tabs.",
                Origin(str(path)),
            )
        lines, body, width = [], [], len(header)
        for line, cells in rows:
            if len(cells) != width:
                if any(cells[width:]):
                    raise UserError(
                        f"has more cells than the {width} of line {first}: "
                        f"{brief(delimiter.join(cells))}. Put quotes around a cell that holds "
                        f"{delimiter!r}, or give each column a name.",
                        Origin(str(path), line),
                    )
                cells = (*cells, *[""] * width)[:width]
            if cells != header:  # Tables that were joined end to end repeat it.
                lines.append(line)
                body.append(cells)
        columns = [[cells[column] for cells in body] for column in range(width)]
        return cls(path, delimiter, header, first, columns, lines)

    def without_header(self) -> Sheet:
        """Returns the table with its header as a row like any other. Columns go by number."""
        return replace(
            self,
            header=tuple(str(place + 1) for place in range(len(self.header))),
            columns=[[top, *rest] for top, rest in zip(self.header, self.columns, strict=True)],
            lines=[self.header_line, *self.lines],
        )

    def sample(self, column: int) -> Sequence[str]:
        """Returns a few hundred evenly spaced cells of a column, at most."""
        return self.columns[column][:: len(self.lines) // _SAMPLE + 1]

    def error(self, message: str) -> UserError:
        """Returns an error about the columns, which lists them with an example of each."""
        examples = (next(filter(None, cells), "") for cells in self.columns)
        pairs = zip(self.header, examples, strict=True)
        columns = ", ".join(f"{name!r} ({brief(cell[:40])})" for name, cell in pairs)
        return UserError(f"{message} The columns are {columns}.", Origin(str(self.path)))


def is_table(path: Path) -> bool:
    """Tells a table by its name."""
    return path.suffix.lower() in SUFFIXES and path.is_file()


def _rows(path: Path, text: str, delimiter: str) -> Iterator[_Row]:
    """Yields the rows that are not empty."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := tuple(map(str.strip, row))):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"is no row of a table ({error}). Quotes must go around a whole cell, and one inside "
            "it must be doubled.",
            Origin(str(path), line),
        ) from None


def _delimiter_of(head: str) -> str:
    """Returns the delimiter that divides most rows, and of those the one that does so most evenly.

    `csv.Sniffer` takes the spaces or semicolons between a cell's labels for the delimiter.
    """

    def merit(delimiter: str) -> tuple[int, int]:
        widths: Counter[int] = Counter()
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(head), delimiter=delimiter, skipinitialspace=True)
            widths.update(len(row) for row in itertools.islice(rows, _HEAD_ROWS) if len(row) > 1)
        return widths.total(), max(widths.values(), default=0)

    return max(_DELIMITERS, key=merit)
