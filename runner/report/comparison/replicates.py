"""Replicates: runs that differ only in seed or fold, and the mean and spread of their scores.

Where their files go, `model.name`, `dataset.name`, `system.log` and the hook `mlflow` are no
difference. Any other setting is, and so is starting from fresh or from loaded weights.
"""

from __future__ import annotations

import logging
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner.errors import listing
from runner.report import journal
from runner.report.comparison import runs
from runner.report.comparison.runs import PastRun
from runner.report.tables import Table

log = logging.getLogger(__name__)

_LOAD, _ORIGIN = "system.checkpoint.load", "first weights"
_NO_DIFFERENCE = re.compile(
    r"(system\.(seed|log|checkpoint\.save|search_path\.(checkpoint|plot|profile|run))"
    r"|model\.name|dataset\.name|sweep|report)(\.|$)"
)
_HOOK = re.compile(r"(train\.hooks(?:\.\d+)?)(?:\.type)?")


class Spread(NamedTuple):
    """The mean of some scores, and their sample standard deviation."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Spread:
        """Summarises two or more values. Unlike the module `statistics`, it passes a NaN on."""
        mean = sum(values) / len(values)
        return cls(mean, math.hypot(*(x - mean for x in values)) / math.sqrt(len(values) - 1))


@dataclass(frozen=True)
class Replicates:
    """Two or more finished runs with the same `settings`, each of another seed or fold."""

    runs: Sequence[PastRun]
    settings: Mapping[str, str]

    @property
    def name(self) -> str:
        """The runs' names as a shell would expand them, as in `trial-{0,1,2}`."""
        names = [run.name for run in self.runs]
        shared = os.path.commonprefix(names)  # noqa: RUF071  It may end within a folder's name.
        shared = shared if shared in names else re.sub(r"[^\W_]+$", "", shared)
        return f"{shared}{{{','.join(name.removeprefix(shared) for name in names)}}}"

    @property
    def spreads(self) -> dict[str, Spread]:
        """The spread of each metric that all the runs have."""
        scores = [run.all_scores for run in self.runs]
        shared = (name for name in scores[0] if all(name in each for each in scores))
        return {name: Spread.of([each[name] for each in scores]) for name in shared}

    def values(self, key: str) -> str | None:
        """Lists the values that the runs have for a setting, such as their seeds."""
        values = {value for run in self.runs if (value := run.setting(key))}
        return ", ".join(sorted(values, key=lambda text: (len(text), text))) or None


def find(found: Sequence[PastRun]) -> list[Replicates]:
    """Returns the replicates among the runs, best mean first, and warns of each run left out.

    `found` is as `runs.find` returns it.
    """
    alike = defaultdict(list)
    for run in found:
        alike[tuple(sorted(_settings_of(run).items()))].append(run)
    groups = []
    for settings, members in alike.items():
        if len(set(map(_draw, members))) > 1 and len(kept := _comparable(members)) > 1:
            kept.sort(key=lambda run: [(len(text or ""), text or "") for text in _draw(run)])
            groups.append(Replicates(kept, dict(settings)))

    def merit(group: Replicates) -> float:
        means = {name: each.mean for name, each in group.spreads.items()}
        return group.runs[0].merit(means)

    return sorted(groups, key=merit, reverse=True)


def compare(groups: Sequence[Replicates]) -> Table:
    """Returns a row of plain values for each group, with two columns for each metric."""
    metrics = list(dict.fromkeys(name for group in groups for name in group.spreads))
    headings = [f"{runs.heading(name)}_{part}" for name in metrics for part in ("mean", "std")]
    return table(
        groups,
        headings,
        lambda group: [x for name in metrics for x in group.spreads.get(name, (None, None))],
    )


def table(
    groups: Sequence[Replicates],
    headings: Sequence[str],
    cells: Callable[[Replicates], Sequence[Any]],
) -> Table:
    """Returns each group's name, size and `cells`, its seeds and folds, and what sets it apart."""
    draws = {"seeds": journal.SEED, "folds": journal.FOLD}
    draws = {name: key for name, key in draws.items() if any(x.values(key) for x in groups)}
    settings = [{"model.name": x.runs[0].setting("model.name") or "", **x.settings} for x in groups]
    keys = [key for key in runs.differing_keys(settings) if key != journal.FOLD]
    rows = [
        (
            *(group.name, len(group.runs), *cells(group)),
            *map(group.values, draws.values()),
            *map(own.get, keys),
        )
        for group, own in zip(groups, settings, strict=True)
    ]
    return Table(("runs", "n", *headings, *draws, *keys), rows)


def _draw(run: PastRun) -> tuple[str | None, str | None]:
    return run.setting(journal.SEED), run.setting(journal.FOLD)


def _settings_of(run: PastRun) -> dict[str, str]:
    """Returns what replicates have in common. Of a fold, that is the number of folds."""
    given = {key: str(value) for key, value in run.manifest["settings"].items()}
    trackers = tuple(
        f"{hook[1]}."
        for key, value in given.items()
        if (hook := _HOOK.fullmatch(key)) and value in ("mlflow", "[mlflow]", "[]")
    )
    settings = {
        key: value
        for key, value in given.items()
        if not (value == "null" or _NO_DIFFERENCE.match(key) or f"{key}.".startswith(trackers))
    }
    if settings.get(_LOAD) in ("latest", "false"):  # The origin tells if that found any weights.
        del settings[_LOAD]
    if journal.FOLD in settings:
        settings[journal.FOLD] = "*/" + settings[journal.FOLD].rpartition("/")[2].strip()
    return {**settings, _ORIGIN: "loaded" if run.origin == "loaded" else "fresh"}


def _comparable(members: Sequence[PastRun]) -> list[PastRun]:
    """Returns the runs that can be averaged, and warns of the others."""
    kept = list(members)
    for objections in (_unfit, _unevaluated, _on_other_data, _repeats):
        for reason, unfit in _by_reason(objections(kept)).items():
            log.warning("the mean leaves out %s: %s.", listing(unfit), reason)
            kept = [run for run in kept if run.name not in unfit]
    return kept


def _by_reason(objections: Iterator[tuple[PastRun, str]]) -> dict[str, list[str]]:
    names = defaultdict(list)
    for run, reason in objections:
        names[reason].append(run.name)
    return names


def _unfit(members: Sequence[PastRun]) -> Iterator[tuple[PastRun, str]]:
    for run in members:
        if not run.is_finished:
            yield run, "training has not finished"
        elif run.origin == "sibling":
            yield run, "training went on from the weights of another seed or fold"
        elif not run.scores:
            yield run, "there is no score. Run eval"


def _unevaluated(members: Sequence[PastRun]) -> Iterator[tuple[PastRun, str]]:
    """Objects to a last validation beside evaluations, unless it is of the state that those are."""
    if any(run.count for run in members):
        for run in members:
            if not (run.count or (run.is_at_limit and runs.validation_in(run.last))):
                yield run, "the last validation is not of the final weights. Run eval"


def _on_other_data(members: Sequence[PastRun]) -> Iterator[tuple[PastRun, str]]:
    """Objects to the runs that were trained or scored otherwise than most."""
    for run in members:
        of_fold = (each.count for each in members if _draw(each)[1] == _draw(run)[1])
        if run.manifest.get("data") not in _usual(each.manifest.get("data") for each in members):
            yield run, "the training data was not that of the others"
        elif str(run.scored_under) not in _usual(str(each.scored_under) for each in members):
            yield run, "eval had other data, settings or weights than for the others"
        elif run.count not in _usual(of_fold):
            yield run, "eval had another number of examples than for the others"


def _usual(values: Iterator[Any]) -> list[Any]:
    """Returns the commonest of the values, and None, which stands for one that is not known."""
    return [None, *(value for value, _ in Counter(filter(None, values)).most_common(1))]


def _repeats(members: Sequence[PastRun]) -> Iterator[tuple[PastRun, str]]:
    by_age = sorted(members, key=lambda run: (run.path / journal.METRICS).stat().st_mtime_ns)
    newest = {_draw(run): run for run in by_age}
    for run in members:
        if (other := newest[_draw(run)]) is not run:
            yield run, f"the later run {other.name} has the same seed and fold"
