"""Finding runs on disk, and comparing them."""

from __future__ import annotations

import logging
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner.errors import UserError, suggest
from runner.report import journal
from runner.report.comparison.curves import Bin, curves_of
from runner.report.journal import Row
from runner.report.metrics import LOSS, Ranking
from runner.report.tables import Table

log = logging.getLogger(__name__)

_MOST_SETTINGS = 12
_INCIDENTAL = ("system.search_path.", "system.checkpoint.", "system.log.", "sweep.", "report.")
_MLFLOW_FOLDERS = ("mlruns", "mlartifacts")
"""Where MLflow's client and its server keep their copies of the runs' files."""


@dataclass(frozen=True)
class PastRun:
    """What a run folder's logs and results say.

    Attributes:
        last: The last line of its metrics.
        scores: The metrics of its evaluation, or else of its last validation.
        ranking: The scales of those, and the one that the run went by.
        all_scores: The `scores`, with the further ones that the table of runs has no room for.
        count: The examples of its evaluation, or None if it has none.
        scored_under: The settings in which that differed from training, where they matter.
        ranked_by: The metric that it is compared with the other runs by.
    """

    name: str
    path: Path
    manifest: dict[str, Any]
    last: Row
    scores: dict[str, float]
    ranking: Ranking
    all_scores: dict[str, float]
    count: int | None
    scored_under: dict[str, str]
    ranked_by: str = ""

    @property
    def origin(self) -> journal.WeightsOrigin:
        """Where the weights that it began with came from."""
        first, *_ = self.manifest.get("starts") or [{}]
        return first.get("origin", "fresh")

    @property
    def is_at_limit(self) -> bool:
        """Whether its log reaches `system.max_epochs` or `system.max_steps`."""
        for name in ("epoch", "step"):
            with suppress(TypeError, ValueError):  # The files have been edited.
                limit = float(self.setting(f"system.max_{name}s") or 0)
                if 0 < limit <= self.last.get(name, 0) + 1e-6:
                    return True
        return False

    @property
    def is_finished(self) -> bool:
        """Whether training has come to its limit, or has stopped early."""
        return self.is_at_limit or self.manifest.get(journal.FINISHED, False)

    def merit(self, scores: Mapping[str, float]) -> float:
        """Returns the one of `scores` that it is ranked by, signed so that higher is better."""
        return replace(self.ranking, metric=self.ranked_by).merit(scores)

    def setting(self, key: str) -> str | None:
        """Returns the text of a setting, or None if it is not set."""
        value = str(self.manifest["settings"].get(key, "null"))
        return None if value == "null" else value

    def curves(self) -> dict[str, Sequence[Bin]]:
        """Reads all its metrics, and returns the course of each."""
        with (self.path / journal.METRICS).open("rb") as file:
            return curves_of(journal.rows_forwards(file))

    def results(self) -> dict[str, Any]:
        """Reads its evaluation, if it has one."""
        return journal.read_results(self.path)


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
    runs = [_without_further(replace(run, ranked_by=chosen), kept={chosen, *used}) for run in runs]
    return sorted(runs, key=lambda run: -run.merit(run.scores))


def _without_further(run: PastRun, kept: Collection[str]) -> PastRun:
    """Drops the scores that `eval` prints below its first line, but for those that rank runs."""
    dropped = set(run.manifest.get("further", ())) - set(kept)
    return replace(run, scores={k: x for k, x in run.scores.items() if k not in dropped})


def compare(runs: Sequence[PastRun]) -> Table:
    """Returns a row of plain values for each run, with the settings in which they differ."""
    metrics = list(dict.fromkeys(name for run in runs for name in run.scores))
    settings = differing_settings(runs)
    rows = [
        (
            run.name,
            *map(run.scores.get, metrics),
            *map(run.last.get, ("loss", "epoch", "step")),
            *map(run.manifest["settings"].get, settings),
        )
        for run in runs
    ]
    return Table(columns(metrics, settings), rows)


def columns(metrics: Sequence[str], settings: Sequence[str]) -> tuple[str, ...]:
    """Returns the headings of a table of runs."""
    return ("run", *map(heading, metrics), "loss", "epoch", "step", *settings)


def heading(metric: str) -> str:
    """Returns the name of a score's column. `loss` is training's, so the score is `val_loss`."""
    return journal.VALIDATION_PREFIX + metric if metric == LOSS else metric


def differing_settings(runs: Sequence[PastRun]) -> list[str]:
    """Returns the keys of the first few settings in which the runs differ."""
    settings = (run.manifest["settings"].items() for run in runs)
    return differing_keys([{k: v for k, v in x if not k.startswith(_INCIDENTAL)} for x in settings])


def differing_keys(settings: Sequence[Mapping[str, str]]) -> list[str]:
    """Returns the first few keys in which the `settings` of some runs differ."""
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if len({str(each.get(key)) for each in settings}) > 1]
    # Different models differ in all layers.
    if len({each.get("model.name") for each in settings}) > 1:
        differing = [
            key for key in differing if not key.startswith(("model.layers", "model.graph"))
        ]
    if len(differing) > _MOST_SETTINGS:
        message = "%d settings differ. Those that all runs have come first."
        log.info(message, len(differing), extra={"once": True})
        differing.sort(key=lambda key: sum(key not in each for each in settings))
    return differing[:_MOST_SETTINGS]


def _candidates(root: Path) -> Iterator[Path]:
    for folder, below, files in os.walk(root):
        below[:] = sorted(x for x in below if not x.startswith(".") and x not in _MLFLOW_FOLDERS)
        if journal.MANIFEST in files or journal.METRICS in files:
            yield Path(folder)


def _read(path: Path, root: Path) -> PastRun | None:
    """Reads the run in `path`, named relative to `root`. Warns and returns None if it cannot."""
    manifest = journal.read_json(path / journal.MANIFEST)
    if not isinstance(manifest.get("settings"), dict):
        message = "%s is no run of runner's, or its %s is damaged, so it is passed over."
        log.warning(message, path, journal.MANIFEST)
        return None
    if manifest["format_version"] != journal.FORMAT_VERSION:
        log.warning("%s is of a newer format, so it is passed over. Upgrade runner.", path)
        return None
    results = journal.read_results(path)
    scores = results.get("metrics", {})
    if LOSS in results:
        scores.setdefault(LOSS, results[LOSS])
    if not (last := _last_row(path / journal.METRICS)):
        log.warning(
            "%s has no metrics, so it is passed over. Its %s needs a JSON object on each line, "
            "with a whole number as its step.",
            *(path, journal.METRICS),
        )
        return None
    scores = scores | results.get("further", {}) or _last_validation(path / journal.METRICS)
    return PastRun(
        os.path.relpath(path, root) if path != root else path.absolute().name,
        path,
        manifest,
        last,
        scores,
        Ranking.stored(results or manifest, scores),
        scores,
        results.get("count"),
        results.get(journal.SCORED_UNDER, {}),
    )


def _last_row(path: Path) -> Row | None:
    """Returns the last row of a metrics file, and warns of anything but blank lines after it."""
    if not os.access(path, os.R_OK):
        return None
    is_cut = False
    with path.open("rb") as file:
        for _, line in journal.lines_backwards(file):
            if row := journal.parse_row(line):
                if is_cut:
                    log.warning("%s ends in a half-written line, which is passed over.", path)
                return row
            is_cut |= not line.isspace()
    return None


def _last_validation(path: Path) -> dict[str, float]:
    """Returns the metrics of the last validation in a metrics file, however far back it is."""
    mark = journal.VALIDATION_PREFIX.encode()  # Searching for it is far quicker than parsing.
    with path.open("rb") as file:
        for _, line in journal.lines_backwards(file):
            if mark in line and (scores := validation_in(journal.parse_row(line) or {})):
                return scores
    return {}


def validation_in(row: Row) -> dict[str, float]:
    """Returns the validation metrics in a line, by their own names."""
    prefix = journal.VALIDATION_PREFIX
    return {
        key.removeprefix(prefix): value
        for key, value in row.items()
        if key.startswith(prefix) and journal.is_number(value)
    }
