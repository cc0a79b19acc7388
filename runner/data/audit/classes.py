"""Checks for classes that have few examples, or none."""

from __future__ import annotations

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from runner.data.audit.findings import Finding
from runner.data.catalog import Catalog
from runner.data.sources.base import Split

_FEW, _FEW_OF_MEDIAN = 10, 20
"""A class is tiny with under 10 training examples, or under a 20th of the median class's."""

Counts = Mapping[Split, Counter[int]]
"""For each split, the number of examples or boxes of each label."""


def names_of(catalog: Catalog, folders: Sequence[str], *, with_ids: bool = False) -> dict[int, str]:
    """Returns each label's name. An id of `dataset.known_classes` gives way to its first name.

    So `n01440764` becomes `tench`, or `with_ids`, `n01440764 tench`.
    """
    names, known = catalog.label_names, catalog.dataset.published_classes(folders)
    for label, name in names.items():
        if (word := known.get(name, name).split(",")[0]) != name and name in known:
            names[label] = f"{name} {word}" if with_ids else word
    return names


def untrained(counts: Counts, names: Mapping[int, str]) -> list[int]:
    """Returns the labels that validation has and training lacks."""
    if not {"train", "validate"} <= counts.keys():
        return []
    return [label for label in names if counts["validate"][label] and not counts["train"][label]]


def findings(counts: Counts, names: Mapping[int, str]) -> Iterator[Finding]:
    """Yields the empty and the tiny classes among those that have `names`."""

    def named(flaw: str, labels: Sequence[int]) -> Finding:
        return Finding(flaw, len(labels), [names[label] for label in labels])

    empty = [label for label in names if not any(each[label] for each in counts.values())]
    yield named("Classes with no example", empty)
    yield named("Classes with no training example", untrained(counts, names))
    trained = {k: count for k in names if (count := counts.get("train", Counter())[k])}
    if "validate" in counts:
        unscored = [label for label in trained if not counts["validate"][label]]
        yield named("Classes with no validation example", unscored)
    if trained:
        least = max(_FEW, int(statistics.median(trained.values())) // _FEW_OF_MEDIAN)
        tiny = sorted((count, label) for label, count in trained.items() if count < least)
        places = [f"{names[label]} ({count:,})" for count, label in tiny]
        yield Finding(f"Classes with under {least:,} training examples", len(tiny), places)
