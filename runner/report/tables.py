"""Tables for people, and the same rows as data for programs."""

from __future__ import annotations

import csv
import io
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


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

    def as_data(self) -> dict[str, Any]:
        """Returns the rows by column name as `items`, and any totals as `footer`."""
        items = [dict(zip(self.columns, row, strict=True)) for row in self.rows]
        return {"items": items, "footer": dict(self.footer)} if self.footer else {"items": items}

    def as_csv(self) -> str:
        """Returns the columns and rows as CSV."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([self.columns, *self.rows])
        return text.getvalue()

    def show(self) -> None:
        """Prints the table on standard output. No cell is cut short, however narrow the screen."""
        import rich.box
        import rich.console
        import rich.table

        table = rich.table.Table(
            box=rich.box.SIMPLE, show_footer=bool(self.footer), show_edge=False
        )
        for index, name in enumerate(self.columns):
            is_number = any(isinstance(row[index], int | float) for row in self.rows)
            total = _cell(self.footer.get(name)) if index else "total"
            table.add_column(name, total, justify="right" if is_number else "left")
        for row in self.rows:
            table.add_row(*map(_cell, row))
        console = rich.console.Console(file=sys.stdout, width=10_000, markup=False, emoji=False)
        console.print(table, "")


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return " x ".join(map(str, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return "" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
