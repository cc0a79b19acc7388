"""Tables that can be printed as aligned text, or exported as CSV or plain data."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

_NUMBER = re.compile(r"[+-]?[\d.]+(e[+-]?\d+)?")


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
        return any(isinstance(row[column], int | float) for row in self.rows)

    def as_data(self) -> dict[str, Any]:
        """Returns the rows by column name as `items`, and any totals as `footer`."""
        items = [dict(zip(self.columns, row, strict=True)) for row in self.rows]
        return {"items": items, "footer": dict(self.footer)} if self.footer else {"items": items}

    def as_csv(self) -> str:
        """Returns the columns and rows as CSV."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            map(_escape_formula, row) for row in [self.columns, *self.rows]
        )
        return text.getvalue()

    def show(self) -> None:
        """Prints the table on standard output. No cell is cut short, however narrow the screen."""
        footer = [cell(self.footer.get(name)) for name in self.columns[1:]]
        lines = [list(map(cell, row)) for row in (self.columns, *self.rows)]
        lines += [["total", *footer]] * bool(self.footer)
        from rich.cells import cell_len  # rich's own tables take seconds for a thousand rows.

        widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
        numeric = list(map(self.is_numeric, range(len(widths))))

        def spread(line: Sequence[str]) -> str:
            gaps = (
                " " * (width - cell_len(text)) for text, width in zip(line, widths, strict=True)
            )
            cells = zip(line, gaps, numeric, strict=True)
            return "   ".join(
                gap + x if is_right else x + gap for x, gap, is_right in cells
            ).rstrip()

        head, *body = map(spread, lines)
        rule = "-" * (sum(widths) + 3 * len(widths) - 3)
        print(head, rule, *([*body[:-1], rule, body[-1]] if self.footer else body), "", sep="\n")


def _escape_formula(value: Any) -> Any:
    """Keeps a spreadsheet from taking text for a formula."""
    is_formula = isinstance(value, str) and value.lstrip()[:1] in tuple("=+-@")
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
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)
