"""The table of before and after that `shrink` prints."""

from __future__ import annotations

import logging
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.checkpoint.stored import Checkpoint
from runner.errors import RunError, UserError
from runner.experiment.experiment import Experiment
from runner.export import latency, runtimes
from runner.export.formats import EXPORTERS, size_of
from runner.export.session import Export
from runner.export.settings import ExportSettings
from runner.report.tables import Formatted, Table
from runner.sessions.evaluate import Evaluate
from runner.tasks import Scores

log = logging.getLogger(__name__)

Trained = tuple[Experiment, Checkpoint]


class Figure(NamedTuple):
    """One row. Its `key` is `macs`, `weights`, `bytes`, `latency` or the name of a metric."""

    key: str
    label: str
    before: Formatted
    after: Formatted
    change: str


def evaluate(pair: Sequence[Trained]) -> list[Scores]:
    """Scores both networks, if there is validation data. All workers call it together."""
    if not pair[0][0].catalog.has_split("validate"):
        log.warning("there is no validation data, so shrink cannot tell how much accuracy is left.")
        return []
    scores = []
    for experiment, state in pair:
        with Evaluate(experiment, state) as session:
            scores.append(session.evaluate())
    return scores


def compare(pair: Sequence[Trained], scores: Sequence[Scores], scratch: Path) -> list[Figure]:
    """Returns the figures of the original and of the smaller network, in that order."""
    figures = []
    if scores:
        name = scores[0].ranking.metric
        scale, values = scores[0].ranking.scales[name], [each.metrics[name] for each in scores]
        before, after = (Formatted(value, scale.format(value)) for value in values)
        mirrored = ", with their mirror images" * pair[0][0].evaluation.mirror
        change = scale.format(after.value - before.value).replace("%", " points")
        figures.append(
            Figure(
                name,
                f"{name} of {scores[0].count:,} images{mirrored}",
                before,
                after,
                change if change[0] == "-" else f"+{change}",
            )
        )
    weights = [
        sum(math.prod(x.shape) for x in experiment.parameters.values() if not x.state)
        for experiment, _ in pair
    ]
    figures.append(_counts("macs", "MACs", [each.network.macs for each, _ in pair]))
    figures.append(_counts("weights", "weights", weights))
    try:
        return figures + _of_exports(pair, scratch)
    except (UserError, RunError) as error:
        log.warning("there are no figures for an export: %s", error)
        return figures


def table_of(figures: Sequence[Figure]) -> Table:
    """Returns the figures as they are printed."""
    return Table(("", "before", "after", "change"), [each[1:] for each in figures])


def _of_exports(pair: Sequence[Trained], scratch: Path) -> list[Figure]:
    settings, paths = pair[0][0].section(ExportSettings), []
    for experiment, state in pair:
        with Export(experiment, state) as export:
            paths.append(export.draft(scratch))
    kind = f"int8 {settings.format}" if settings.int8 else settings.format
    figures = [_counts("bytes", f"bytes as {kind}", list(map(size_of, paths)))]
    if EXPORTERS[settings.format].has_runtime:
        before, after = (Formatted(x, f"{1000 * x:,.3f}") for x in latency.measure(paths))
        label = f"latency in ms ({runtimes.kind_of(paths[0]).runtime()}, one thread, batch 1)"
        figures.append(Figure("latency", label, before, after, _share(before, after)))
    return figures


def _counts(key: str, label: str, counts: Sequence[int]) -> Figure:
    before, after = (Formatted(each, f"{each:,}") for each in counts)
    return Figure(key, label, before, after, _share(before, after))


def _share(before: Formatted, after: Formatted) -> str:
    return f"x {after.value / before.value:.3g}" if before.value else ""
