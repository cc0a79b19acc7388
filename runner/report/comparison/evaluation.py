"""A run's eval.json as HTML. Any key but `metrics` may be absent, by task or by release."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

from runner.report.comparison import markup
from runner.report.comparison.runs import PastRun
from runner.report.journal import is_number
from runner.report.metrics import FRACTION
from runner.report.tables import Formatted, Table

_MOST_AT_A_GLANCE, _MOST_IN_MATRIX, _MOST_CONFUSIONS = 10, 128, 100
"""More classes than the first get a list of confusions; more than the second, only that."""


def scores(run: PastRun, results: Mapping[str, Any]) -> str:
    """Returns a tile for each score. The first has the interval, if there is one."""
    tiles = []
    for name, value in run.ranking.shown(run.all_scores).items():
        show, note = run.ranking.scales[name].format, ""
        if (interval := results.get("interval")) and name == next(iter(run.scores)):
            note = f"<small>95% interval: {' to '.join(map(show, interval))}</small>"
        tiles.append(f"<div><dt>{escape(name)}</dt><dd>{show(value)}{note}</dd></div>")
    if is_number(count := results.get("count")):
        tiles.append(f"<div><dt>examples</dt><dd>{count:,}</dd></div>")
    return f'<dl class="row scores">{"".join(tiles)}</dl>' if tiles else ""


def classes(results: Mapping[str, Any]) -> Iterator[str]:
    """Yields a section for the classes' scores, worst first, and those for their confusion."""
    if "per_class" in results:
        yield f"<section><h3>By class</h3>{markup.table(_by_class(results))}</section>"
    if "confusion" not in results:
        return
    names, counts = results["classes"], Counter({(a, b): n for a, b, n in results["confusion"]})
    rows = [(names[a], names[b], n) for (a, b), n in counts.most_common() if a != b]
    if rows and len(names) > _MOST_AT_A_GLANCE:
        table = markup.table(Table(("class", "taken for", "count"), rows[:_MOST_CONFUSIONS]))
        yield f"<section><h3>The commonest confusions</h3>{table}</section>"
    if len(names) <= _MOST_IN_MATRIX:
        yield f"<section><h3>Confusion</h3>{markup.matrix(names, counts)}</section>"


def mistakes(results: Mapping[str, Any]) -> str:
    """Returns the pictures of the worst mistakes, each with how sure the network was."""
    figures = "".join(map(_figure, results.get("mistakes", ())))
    return f'<h3>The worst mistakes</h3><div class="row">{figures}</div>' if figures else ""


def _by_class(results: Mapping[str, Any]) -> Table:
    columns = {"class": "classes", "score": "per_class", "count": "counts"}
    columns = {heading: key for heading, key in columns.items() if key in results}
    entries = zip(*(results[key] for key in columns.values()), strict=True)
    scored = sorted((each for each in entries if each[1] is not None), key=lambda each: each[1])
    further, rows = results.get("further_by_class", {}), []
    for name, value, *count in scored:
        values = [value, *(each[name] for each in further.values())]
        rows.append((name, *(Formatted(x, FRACTION.format(x)) for x in values), *count))
    headings = list(columns)
    return Table([*headings[:2], *further, *headings[2:]], rows)


def _figure(mistake: Mapping[str, Any]) -> str:
    name, source = escape(mistake["name"]), escape(mistake.get("png", ""))
    image = f'<img src="data:image/png;base64,{source}" alt="{name}" title="{name}">'
    caption = escape(mistake["caption"])
    if is_number(sure := mistake.get("confidence")) and 0 < sure <= 1:
        caption = f'<b class="sure" style="--s:{sure:.0%}">{sure:.1%} confident</b>{caption}'
    return f"<figure>{image}<figcaption>{caption}</figcaption></figure>"
