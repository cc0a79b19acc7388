"""Builds the self-contained HTML page of `report`. All text from users is escaped here."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from html import escape
from pathlib import Path

from runner.report.comparison import charts, evaluation, markup, overview
from runner.report.comparison.curves import Bin
from runner.report.comparison.replicates import Replicates
from runner.report.comparison.runs import PastRun
from runner.report.journal import VALIDATION_PREFIX
from runner.report.tables import Table

Curves = Mapping[str, Sequence[Bin]]

_MOST_DETAILED = len(charts.COLOURS)
_IN_TRAINING = {"top1": "accuracy"}
"""The scores that training's steps log under another name."""
_TITLES = {"rate": "learning rate", "speed": "images a second"}
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(title: str, runs: Sequence[PastRun], groups: Sequence[Replicates] = ()) -> str:
    """Returns HTML with tables of the `runs` and their `groups`, and details of the first few."""
    table = overview.table_of([replace(run, scores=run.all_scores) for run in runs])
    best, means = runs[:_MOST_DETAILED], markup.table(overview.means_of(groups))
    logs = {run.name: _shown_curves(run) for run in best}
    style, script = (Path(__file__).with_suffix(each).read_text() for each in (".css", ".js"))
    note = f"<p>The rest of this page shows the first {len(best)}.</p>" * (len(best) < len(runs))
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{style}</style><h1>{escape(title)}</h1>",
        f"<h2>Means</h2><p>{overview.MEANS}</p>{means}" if groups else "",
        f"<h2>Runs</h2>{markup.table(table)}{note}<h2>Curves</h2>",
        *_curves(best, logs),
        *(part for run in best for part in _details(run, logs, is_open=run is best[0])),
        f"<script>{script}</script></html>",
    ]
    return "\n".join(parts)


def _curves(runs: Sequence[PastRun], logs: Mapping[str, Curves]) -> Iterator[str]:
    """Yields the HTML of a legend, and of a chart for each metric with lines for each run."""
    pairs = zip(logs, charts.COLOURS, strict=False)
    if len(runs) > 1:
        keys = (f'<span class="key" style="--c:{c}">{escape(n)}</span>' for n, c in pairs)
        yield f"<p>{' '.join(keys)}</p>"
    yield f'<div class="row">{"".join(_charts(runs, logs, _panels(logs)))}</div>'


def _panels(logs: Mapping[str, Curves]) -> list[tuple[str, str]]:
    """Returns for each chart the keys of its training and its validation curve, or "" for none."""
    keys = {key for curves in logs.values() for key in curves}
    validations = {key for key in keys if key.startswith(VALIDATION_PREFIX)}
    panels = []
    for key in validations:
        name = key.removeprefix(VALIDATION_PREFIX)
        own = name if name in keys else _IN_TRAINING.get(name, "")
        panels.append((own if own in keys else "", key))
    panels += [(key, "") for key in keys - validations - {own for own, _ in panels}]
    return sorted(panels, key=lambda p: (p[0] in _TITLES, p[0] != "loss", not p[0], p))


def _charts(
    runs: Sequence[PastRun], logs: Mapping[str, Curves], panels: Sequence[tuple[str, str]]
) -> Iterator[str]:
    """Yields a chart of the `runs` for each panel."""
    scales = {k: v for run in runs for k, v in run.manifest.get("scales", {}).items()}
    for training, validation in panels:
        name = validation.removeprefix(VALIDATION_PREFIX) or training
        title = _TITLES.get(training, training) or f"validation {name}"
        title += f" and {name}" * bool(training and training != name)
        courses = (
            {f"{run.name}: {key}": logs[run.name].get(key, ()) for run in runs}
            for key in (training, validation)
        )
        percentage = scales.get(name, {}).get("percentage", False)
        yield charts.lines(title, *courses, percentage=percentage)


def _shown_curves(run: PastRun) -> Curves:
    return {
        key: bins
        for key, bins in run.curves().items()
        if run.ranking.is_shown(key.removeprefix(VALIDATION_PREFIX))
    }


def _details(run: PastRun, logs: Mapping[str, Curves], *, is_open: bool) -> Iterator[str]:
    """Yields a run's collapsible section: its command, scores, curves, mistakes and layers."""
    start, results = run.manifest["starts"][-1], run.results()
    versions = ", ".join(f"{name} {each}" for name, each in start["versions"].items())
    commit = f", commit {start['git']}" if start["git"] else ""
    yield f"<details{' open' * is_open}><summary>{escape(run.name)}</summary>"
    yield f"<pre>{escape(shlex.join(start['command']))}</pre>"
    yield f"<p>{escape(start['time'] + ', on ' + start['layout'] + '; ' + versions + commit)}</p>"
    yield evaluation.scores(run, results)
    if len(logs) > 1:  # Among the lines of other runs, its own gap to validation is hard to see.
        paired = list(filter(all, _panels({run.name: logs[run.name]})))
        yield f'<div class="row">{"".join(_charts([run], logs, paired))}</div>'
    layers = markup.table(Table(("layer", "shape", "MACs", "weights"), run.manifest["layers"]))
    yield f'<div class="row">{"".join(evaluation.classes(results))}</div>'
    yield evaluation.mistakes(results)
    yield f'<div class="row"><section><h3>Layers</h3>{layers}</section></div></details>'
