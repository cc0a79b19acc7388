"""Builds the self-contained HTML page of `report`. All text from users is escaped here."""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

from runner.report import journal
from runner.report.comparison import charts, overview
from runner.report.comparison.curves import Bin
from runner.report.comparison.runs import PastRun
from runner.report.metrics import FRACTION
from runner.report.tables import Formatted, Table, cell

_MOST_DETAILED = len(charts.COLOURS)
_MOST_CLASSES = 30
"""With more classes, a list of the commonest confusions replaces the confusion matrix."""
_TITLES = {"rate": "learning rate", "speed": "images a second"}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(title: str, runs: Sequence[PastRun]) -> str:
    """Returns HTML with a table of all the `runs`, and curves and details of the first few."""
    table, best = overview.table_of(runs), runs[:_MOST_DETAILED]
    style, script = (Path(__file__).with_suffix(each).read_text() for each in (".css", ".js"))
    note = f"<p>The rest of this page shows the first {len(best)}.</p>" * (len(best) < len(runs))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{style}</style><h1>{escape(title)}</h1>",
        f"<h2>Runs</h2>{_table(table)}{note}<h2>Curves</h2>",
        *_curves(best),
        *(part for run in best for part in _details(run, is_open=run is best[0])),
        f"<script>{script}</script></html>",
    ]
    return "\n".join(parts)


def _curves(runs: Sequence[PastRun]) -> Iterator[str]:
    """Yields the HTML of a legend, and of a chart for each metric with a line for each run."""
    logs = {run.name: _shown_curves(run) for run in runs}
    scales = {k: v for run in runs for k, v in run.manifest.get("scales", {}).items()}
    pairs = zip(logs, charts.COLOURS, strict=False)
    yield "<p>" + "".join(f'<span class="key" style="--c:{c}">{escape(n)}</span>' for n, c in pairs)
    yield '</p><div class="row">'
    keys = {key for curves in logs.values() for key in curves}
    for key in sorted(keys, key=lambda k: (k in ("rate", "speed"), k != "loss", k)):
        name = key.removeprefix(journal.VALIDATION_PREFIX)
        title = _TITLES.get(key, key) if name == key else f"validation {name}"
        series = {run: curves.get(key, ()) for run, curves in logs.items()}
        yield charts.lines(title, series, percentage=scales.get(name, {}).get("percentage", False))
    yield "</div>"


def _shown_curves(run: PastRun) -> dict[str, Sequence[Bin]]:
    return {
        key: bins
        for key, bins in run.curves().items()
        if run.ranking.is_shown(key.removeprefix(journal.VALIDATION_PREFIX))
    }


def _details(run: PastRun, *, is_open: bool) -> Iterator[str]:
    """Yields a run's collapsible section: its command, layers, class scores and mistakes."""
    start, results = run.manifest["starts"][-1], run.results()
    versions = ", ".join(f"{name} {each}" for name, each in start["versions"].items())
    commit = f", commit {start['git']}" if start["git"] else ""
    yield f"<details{' open' * is_open}><summary>{escape(run.name)}</summary>"
    yield f"<pre>{escape(shlex.join(start['command']))}</pre>"
    yield f"<p>{escape(start['time'] + ', on ' + start['layout'] + '; ' + versions + commit)}</p>"
    yield '<div class="row">'
    layers = Table(("layer", "shape", "MACs", "weights"), run.manifest["layers"])
    yield f"<section><h3>Layers</h3>{_table(layers)}</section>"
    if "per_class" in results:
        pairs = zip(results["classes"], results["per_class"], strict=True)
        scored = sorted((pair for pair in pairs if pair[1] is not None), key=lambda pair: pair[1])
        rows = [(name, Formatted(score, FRACTION.format(score))) for name, score in scored]
        yield f"<section><h3>By class</h3>{_table(Table(('class', 'score'), rows))}</section>"
    if "confusion" in results:
        yield f"<section><h3>Confusion</h3>{_confusion(results)}</section>"
    yield "</div>"
    if results.get("mistakes"):
        figures = "".join(map(_figure, results["mistakes"]))
        yield f'<h3>The worst mistakes</h3><div class="row">{figures}</div>'
    yield "</details>"


def _confusion(results: Mapping[str, Any]) -> str:
    names, counts = results["classes"], Counter({(a, b): n for a, b, n in results["confusion"]})
    if len(names) > _MOST_CLASSES:
        rows = [(names[a], names[b], n) for (a, b), n in counts.most_common() if a != b]
        return _table(Table(("class", "taken for", "count"), rows[:100]))
    turned = ' class="turned"' * any(len(name) > 2 for name in names)
    head = "".join(f"<th><span{turned}>{escape(name)}</span></th>" for name in names)
    lines = [f"<tr><td>true \\ predicted</td>{head}</tr>"]
    for label, name in enumerate(names):
        row = [int(counts[label, guess]) for guess in range(len(names))]
        shades = (math.sqrt(count / (sum(row) or 1)) for count in row)
        cells = (
            f'<td style="--s:{s:.2f}">{n or ""}</td>' for n, s in zip(row, shades, strict=True)
        )
        lines.append(f"<tr><th>{escape(name)}</th>{''.join(cells)}</tr>")
    return f'<table class="matrix">{"".join(lines)}</table>'


def _figure(mistake: Mapping[str, str]) -> str:
    name, source = escape(mistake["name"]), escape(mistake.get("png", ""))
    image = f'<img src="data:image/png;base64,{source}" alt="{name}" title="{name}">'
    return f"<figure>{image}<figcaption>{escape(mistake['caption'])}</figcaption></figure>"


def _table(table: Table) -> str:
    def show(value: Any) -> str:
        key = value.value if isinstance(value, Formatted) else value
        number = f' class="n" data-value="{key}"' if isinstance(key, int | float) else ""
        return f"<td{number}>{escape(cell(value))}</td>"

    alignments = (' class="n"' * table.is_numeric(n) for n in range(len(table.columns)))
    head = "".join(
        f"<th{alignment}><button>{escape(name)}</button></th>"
        for name, alignment in zip(table.columns, alignments, strict=True)
    )
    body = "".join(f"<tr>{''.join(map(show, row))}</tr>" for row in table.rows)
    content = f"<thead><tr>{head}</tr></thead><tbody>{body}</tbody>"
    return f'<div class="scroll"><table class="sortable">{content}</table></div>'
