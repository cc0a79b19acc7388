"""Finding runs on disk, and comparing them."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.errors import UserError, suggest
from runner.report import journal
from runner.report.journal import Row
from runner.report.metrics import LOSS, Ranking
from runner.report.tables import Table

log = logging.getLogger(__name__)

_MOST_SETTINGS = 12
_LONGEST = 24
_INCIDENTAL = ("system.search_path.", "system.checkpoint.", "system.log.", "sweep.", "report.")
_LOOKBACK = 2000
"""How many of the last lines are searched for a validation."""


@dataclass(frozen=True)
class PastRun:
    """What a run folder's logs and results say.

    Attributes:
        last: The last line of its metrics.
        scores: The metrics of its evaluation, or else of a validation near its end.
        ranking: The scales of those, and the one that the run went by.
    """

    name: str
    path: Path
    manifest: dict[str, Any]
    last: Row
    scores: dict[str, float]
    ranking: Ranking

    def rows(self) -> list[Row]:
        """Reads all its metrics."""
        with (self.path / journal.METRICS).open("rb") as file:
            return list(filter(None, map(journal.parse_row, file)))

    def results(self) -> dict[str, Any]:
        """Reads its evaluation, if it has one."""
        return journal.read_json(self.path / journal.RESULTS)


def find(root: Path, metric: str | None = None) -> list[PastRun]:
    """Returns the runs at or below `root`, best first, and notes folders that only look like one.

    All are ranked by one `metric`: by default, the one that most of them went by.
    """
    runs = [run for path in _candidates(root) if (run := _read(path, root))]
    if not runs:
        raise UserError(
            f"there is no run with metrics in {root.absolute()}. Train one, or set report.folder."
        )
    used = Counter(run.ranking.metric for run in runs if run.scores)
    chosen = metric or max(used, key=used.__getitem__, default="")
    if used and not any(chosen in run.scores for run in runs):
        hint = suggest(chosen, {name for run in runs for name in run.scores})
        log.warning("no run has a score for %r, so they are not ranked. %s", chosen, hint)
    elif used.keys() - {chosen}:
        log.info("Some of the runs went by another metric. All are ranked by %s.", chosen)
    return sorted(runs, key=lambda run: -replace(run.ranking, metric=chosen).merit(run.scores))


def compare(runs: Sequence[PastRun]) -> Table:
    """Returns a row for each run, with the settings in which they differ."""
    settings = [run.manifest["settings"] for run in runs]
    keys = dict.fromkeys(
        key for each in settings for key in each if not key.startswith(_INCIDENTAL)
    )
    differing = [key for key in keys if len({each.get(key) for each in settings}) > 1]
    # Different models differ in all layers.
    if len({each.get("model.name") for each in settings}) > 1:
        differing = [
            key for key in differing if not key.startswith(("model.layers", "model.graph"))
        ]
    if len(differing) > _MOST_SETTINGS:
        log.info("%d settings differ. Those that all runs have come first.", len(differing))
        differing.sort(key=lambda key: sum(key not in each for each in settings))
    differing = differing[:_MOST_SETTINGS]
    metrics = list(dict.fromkeys(name for run in runs for name in run.scores))
    rows = [
        (
            run.name,
            *map(run.scores.get, metrics),
            *map(run.last.get, ("loss", "epoch", "step")),
            *map(run.manifest["settings"].get, differing),
        )
        for run in runs
    ]
    headings = (journal.VALIDATION_PREFIX + name if name == LOSS else name for name in metrics)
    return Table(("run", *headings, "loss", "epoch", "step", *differing), rows)


def abridged(table: Table) -> Table:
    """Returns the table of `compare` for a terminal, with long keys and values cut short."""

    def heading(key: str) -> str:
        parts = key.split(".")
        tails = (".".join(parts[start:]) for start in range(len(parts) - 2, 0, -1))
        is_clear = (t for t in tails if sum(f".{c}".endswith(f".{t}") for c in table.columns) == 1)
        return next(is_clear, key)

    def short(value: Any) -> Any:
        is_long = isinstance(value, str) and len(value) > _LONGEST
        return f"{value[: _LONGEST - 3]}..." if is_long else value

    rows = [(name, *map(short, rest)) for name, *rest in table.rows]
    return Table(list(map(heading, table.columns)), rows)


def _candidates(root: Path) -> Iterator[Path]:
    for folder, below, files in os.walk(root):
        below[:] = sorted(name for name in below if not name.startswith("."))
        if journal.MANIFEST in files or journal.METRICS in files:
            yield Path(folder)


def _read(path: Path, root: Path) -> PastRun | None:
    """Reads the run in `path`, named relative to `root`. Warns and returns None if it cannot."""
    manifest = journal.read_json(path / journal.MANIFEST)
    tail: list[Row] = []
    if not isinstance(manifest.get("settings"), dict):
        log.warning("%s is no run of runner's, so it is passed over.", path)
        return None
    if manifest["format_version"] != journal.FORMAT_VERSION:
        log.warning("%s is of a newer format, so it is passed over. Upgrade runner.", path)
        return None
    results = journal.read_json(path / journal.RESULTS)
    scores = results.get("metrics", {})
    if LOSS in results:
        scores.setdefault(LOSS, results[LOSS])
    if os.access(metrics := path / journal.METRICS, os.R_OK):
        with metrics.open("rb") as file:
            for end, row in journal.rows_backwards(file):
                if not tail and end < metrics.stat().st_size:
                    log.warning("%s ends in a half-written line, which is passed over.", metrics)
                tail.append(row)
                if (scores := scores or validation_in(row)) or len(tail) == _LOOKBACK:
                    break
    if not tail:
        log.warning("%s has no metrics, so it is passed over.", path)
        return None
    return PastRun(
        os.path.relpath(path, root) if path != root else path.absolute().name,
        path,
        manifest,
        tail[0],
        scores,
        Ranking.stored(results or manifest, scores),
    )


def validation_in(row: Row) -> dict[str, float]:
    """Returns the validation metrics in a line, by their own names."""
    prefix = journal.VALIDATION_PREFIX
    return {key.removeprefix(prefix): value for key, value in row.items() if key.startswith(prefix)}
