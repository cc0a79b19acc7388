"""Tables as HTML. All text is escaped here."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from html import escape
from typing import Any

from runner.report.tables import Formatted, Table, cell

_MOST_ROOMY = 20
"""A confusion matrix of more classes has small cells."""


def table(content: Table) -> str:
    """Returns a table that scrolls, and that is sorted by a click on a heading."""

    def show(value: Any) -> str:
        key = value.value if isinstance(value, Formatted) else value
        number = f' class="n" data-value="{key}"' if isinstance(key, int | float) else ""
        return f"<td{number}>{escape(cell(value))}</td>"

    alignments = (' class="n"' * content.is_numeric(n) for n in range(len(content.columns)))
    head = "".join(
        f"<th{alignment}><button>{escape(name)}</button></th>"
        for name, alignment in zip(content.columns, alignments, strict=True)
    )
    body = "".join(f"<tr>{''.join(map(show, row))}</tr>" for row in content.rows)
    parts = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table class="sortable">{parts}</table></div>'


def matrix(names: Sequence[str], counts: Counter[tuple[int, int]]) -> str:
    """Returns a confusion matrix of the `counts` of (true, predicted), shaded by row."""
    turned = ' class="turned"' * any(len(name) > 2 for name in names)
    names = list(map(escape, names))
    head = "".join(f'<th title="{name}"><span{turned}>{name}</span></th>' for name in names)
    lines = [f'<thead><tr><th class="corner">true \\ predicted</th>{head}</tr></thead>']
    for label, name in enumerate(names):
        row = [int(counts[label, guess]) for guess in range(len(names))]
        cells = "".join(
            _count(count, sum(row), f"{name} as {names[guess]}", is_right=guess == label)
            for guess, count in enumerate(row)
        )
        lines.append(f'<tr><th title="{name}">{name}</th>{cells}</tr>')
    kind = "matrix" if len(names) <= _MOST_ROOMY else "matrix dense"
    return f'<div class="scroll tall"><table class="{kind}">{"".join(lines)}</table></div>'


def _count(count: int, total: int, subject: str, *, is_right: bool) -> str:
    kind = ' class="right"' * is_right
    if not count:
        return f"<td{kind}>{'0' * is_right}</td>"
    hint = f"{subject}: {count} of {total}, {count / total:.1%}"
    return f'<td{kind} style="--s:{math.sqrt(count / total):.2f}" title="{hint}">{count}</td>'
