"""Tables that can be printed as aligned text, or exported as CSV or plain data."""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")
"""With their full-width forms, which spreadsheets in East Asian locales read alike."""
_JOINERS = "\u200c\u200d"
_GAP = 3


@dataclass(frozen=True)
class Formatted:
    """A cell that is aligned and sorted as the number `value`, and shown as `text`."""

    value: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Table:
    """Rows under named columns. A cell is text, a number, a shape as a list, or None."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]
    footer: Mapping[str, Any] = field(default_factory=dict)

    def with_totals(self, *columns: str) -> Table:
        """Returns this table with the sums of `columns` as its footer."""
        cells = {name: [row[self.columns.index(name)] for row in self.rows] for name in columns}
        return Table(
            self.columns, self.rows, {name: sum(filter(None, each)) for name, each in cells.items()}
        )

    def is_numeric(self, column: int) -> bool:
        """Returns whether a column holds numbers, and so is aligned to the right."""
        return any(isinstance(row[column], int | float | Formatted) for row in self.rows)

    def as_data(self) -> dict[str, Any]:
        """Returns the rows by column name as `items`, and any totals as `footer`."""
        items = [dict(zip(self.columns, row, strict=True)) for row in self.rows]
        return {"items": items, "footer": dict(self.footer)} if self.footer else {"items": items}

    def as_csv(self) -> str:
        """Returns the columns and rows as CSV."""
        return "".join(map(_csv_line, [self.columns, *self.rows]))

    def wrapped(self, width: int) -> Iterator[Table]:
        """Splits the columns among tables of at most `width`, which each repeat the first one."""
        first, *others = _widths(self._lines())
        parts, used = [[0]], first
        for column, each in enumerate(others, 1):
            if used + _GAP + each > width and parts[-1][1:]:
                parts.append([0])
                used = first
            parts[-1].append(column)
            used += _GAP + each
        for part in parts:
            columns, *rows = ([row[n] for n in part] for row in (self.columns, *self.rows))
            yield Table(columns, rows, self.footer)

    def show(self) -> None:
        """Prints the table on standard output. No cell is cut short, however narrow the screen."""
        from rich.cells import cell_len  # rich's own tables take seconds for a thousand rows.

        widths = _widths(lines := self._lines())
        numeric = list(map(self.is_numeric, range(len(widths))))

        def spread(line: Sequence[str]) -> str:
            gaps = (
                " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)
            )
            cells = zip(line, gaps, numeric, strict=True)
            aligned = (gap + x if is_right else x + gap for x, gap, is_right in cells)
            return (" " * _GAP).join(aligned).rstrip()

        head, *body = map(spread, lines)
        rule = "-" * (sum(widths) + _GAP * (len(widths) - 1))
        print(head, rule, *([*body[:-1], rule, body[-1]] if self.footer else body), "", sep="\n")

    def _lines(self) -> list[list[str]]:
        """Returns the text of each cell: the headings, the rows, and any totals."""
        footer = [cell(self.footer.get(name)) for name in self.columns[1:]]
        lines = [list(map(cell, row)) for row in (self.columns, *self.rows)]
        return lines + [["total", *footer]] * bool(self.footer)


def _widths(lines: Sequence[Sequence[str]]) -> list[int]:
    """Returns each column's width on a terminal, where a Chinese character counts twice."""
    from rich.cells import cell_len

    return [max(map(cell_len, column)) for column in zip(*lines, strict=True)]


def _csv_line(row: Sequence[Any]) -> str:
    # Some Pythons quote a carriage return only if it is part of the writer's own line end.
    csv.writer(text := io.StringIO(), lineterminator="\r\n").writerow(map(_escape_formula, row))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _escape_formula(value: Any) -> Any:
    """Keeps a spreadsheet from taking text for a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula and not _NUMBER.fullmatch(value) else value


def cell(value: Any) -> str:
    """Formats a value for a table: a shape as `7 x 7`, a float to four digits, None as blank."""
    if isinstance(value, list):
        return " x ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return (
        "" if value is None else f"{value:,}" if isinstance(value, int) else _printable(str(value))
    )


def _printable(text: str) -> str:
    """Replaces what would move a terminal's cursor. Other scripts' spaces and joiners stay."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in _JOINERS or unicodedata.category(c) == "Zs" else "?"
        for c in text
    )
