"""The table of runs as people read it: scores as `eval` prints them, on a screen of usual width."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Sequence
from typing import Any

from runner.report.comparison import replicates, runs
from runner.report.comparison.replicates import Replicates
from runner.report.comparison.runs import PastRun
from runner.report.journal import is_number
from runner.report.tables import Formatted, Table, cell

SCREEN_WIDTH = 100
MEANS = "Mean ± sample standard deviation of the runs that differ only in seed or fold:"
_LONGEST_NAME, _LONGEST_VALUE = 36, 24


def table_of(found: Sequence[PastRun]) -> Table:
    """Returns the rows of `runs.compare`, formatted, and without the metrics that say nothing."""
    metrics = list(dict.fromkeys(name for run in found for name in run.ranking.shown(run.scores)))
    settings = runs.differing_settings(found)
    rows = [
        (
            run.name,
            *(_score(run, name) for name in metrics),
            *(run.last.get("loss"), _epoch(run), run.last["step"]),
            *map(run.manifest["settings"].get, settings),
        )
        for run in found
    ]
    return Table(runs.columns(metrics, settings), rows)


def means_of(groups: Sequence[Replicates]) -> Table:
    """Returns the rows of `replicates.compare` likewise, with one cell for each metric."""
    shown = (name for x in groups for name in x.spreads if x.runs[0].ranking.is_shown(name))
    metrics = list(dict.fromkeys(shown))
    headings = list(map(runs.heading, metrics))
    return replicates.table(groups, headings, lambda group: [_mean(group, x) for x in metrics])


def show(table: Table) -> None:
    """Prints one of these tables, with long names, keys and values cut short.

    Columns that do not fit the screen follow in a further table.
    """
    names, *columns = zip(*table.rows, strict=True)
    if folder := _long_shared_folder(names):
        print(f"In {cell(folder)}")
    shortened = [name.removeprefix(folder) for name in names], *map(_short_values, columns)
    headings = [_short_key(key, table.columns) for key in table.columns]
    for part in Table(headings, list(zip(*shortened, strict=True))).wrapped(SCREEN_WIDTH):
        part.show()


def _score(run: PastRun, name: str) -> Formatted | None:
    if (value := run.ranking.shown(run.scores).get(name)) is None:
        return None
    return Formatted(value, run.ranking.scales[name].format(value))


def _mean(group: Replicates, name: str) -> Formatted | None:
    if (spread := group.spreads.get(name)) is None:
        return None
    mean, deviation = map(group.runs[0].ranking.scales[name].format, spread)
    if (decimals := mean.partition(".")[2]).isdigit():  # It is neither a percentage nor a power.
        deviation = f"{spread.deviation:.{len(decimals)}f}"
    return Formatted(spread.mean, f"{mean} ± {deviation}")


def _epoch(run: PastRun) -> float | None:
    """Returns the run's last epoch, less the part of a step by which it overshot a whole one."""
    epoch, step = run.last.get("epoch"), run.last["step"]
    if not is_number(epoch):
        return None
    return math.floor(epoch) if step and epoch >= 1 and epoch % 1 < epoch / step else epoch


def _long_shared_folder(names: Sequence[str]) -> str:
    """Returns the folder that all the runs are in, with its slash, if their names are too long."""
    if max(map(len, names)) <= _LONGEST_NAME:
        return ""
    shared = _shared_start(names).partition("{")[0]
    return shared[: shared.rfind(os.sep) + 1]


def _shared_start(texts: Collection[str]) -> str:
    return os.path.commonprefix(list(texts))  # noqa: RUF071  These need not be paths.


def _short_key(key: str, keys: Sequence[str]) -> str:
    """Returns the shortest ending of a dotted key, of two parts or more, that no other one has."""
    parts = key.split(".")
    tails = (".".join(parts[start:]) for start in range(len(parts) - 2, 0, -1))
    return next((t for t in tails if sum(f".{k}".endswith(f".{t}") for k in keys) == 1), key)


def _short_values(values: Sequence[Any]) -> list[Any]:
    """Cuts a column's long texts down to the part where they begin to differ."""
    long = {each for each in values if isinstance(each, str) and len(each) > _LONGEST_VALUE}
    shared = len(_shared_start(long)) if len(long) > 1 else 0
    start = max(0, shared - _LONGEST_VALUE // 3)

    def short(text: str) -> str:
        text = f"...{text[start:]}" if start > 3 else text
        return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."

    return [short(each) if each in long else each for each in values]
