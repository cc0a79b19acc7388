"""The tables of the `info` action."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from runner.experiment.experiment import Experiment
from runner.net.estimates import Activity, Estimate, estimate
from runner.overriders.channels import Gater
from runner.overriders.site import HostValues
from runner.report.tables import Table


def tables(
    experiment: Experiment, values: HostValues | None, activity: Activity
) -> dict[str, Table]:
    """Returns the trained variables, the others, and the layers with their costs for one image.

    For info.yaml, the layers' `weights` are mayo's estimate, which gives every convolution a bias
    and no other layer one. For people, they are the numbers of the first table, layer by layer.
    """
    network, batch_size = experiment.network, experiment.system.batch_size_per_gpu
    parameters = experiment.parameters.values()
    trained = [
        (f"{p.name}:0", list(p.shape), math.prod(p.shape)) for p in parameters if p.trainable
    ]
    others = [(f"{p.name}:0", list(p.shape)) for p in parameters if not p.trainable]
    shares = {"active": activity.active, "density": activity.density} if activity.totals else {}
    costs = estimate(network, experiment.parameters, experiment.attachments, values, activity)
    cells = {
        name: cost._asdict() if cost else dict.fromkeys(Estimate._fields)
        for name, cost in costs.items()
    }
    summed: Sequence[str] = Estimate._fields[:3]
    if not experiment.system.info.plumbing:
        counts, summed = trained_weights(experiment), Estimate._fields
        cells = {name: each | {"weights": counts.get(name)} for name, each in cells.items()}
    layers = [
        (
            name,
            [batch_size, *network.shapes[name]],
            *each.values(),
            *(share(name) for share in shares.values()),
        )
        for name, each in cells.items()
    ]
    columns = ("layer", "shape", *Estimate._fields, *shares)
    return {
        "trainables": Table(("trainable", "shape", "count"), trained).with_totals("count"),
        "nontrainables": Table(("nontrainable", "shape"), others),
        "layers": Table(columns, layers).with_totals(*summed),
    }


def trained_weights(experiment: Experiment) -> dict[str, int]:
    """Returns how many numbers each layer learns, with its biases and its normalizer's."""
    counts = Counter[str]()
    for each in experiment.parameters.values():
        if each.trainable:
            counts[each.layer] += math.prod(each.shape)
    return dict(counts)


def overrider_tables(
    experiment: Experiment, values: HostValues, activity: Activity
) -> dict[str, Table]:
    """Returns a table for each class of overrider, with a row for each instance."""
    rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for each in experiment.attachments:
        site = each.site(values)
        for member in each.chain.members:
            row = {"name": member.name_at(site), **member.describe(site)}
            if isinstance(member, Gater):
                seen = activity.totals.get(each.layer)
                row |= {"gate": f"{row['name']}.gate", "density": None, "count_": None}
                row |= (
                    {}
                    if seen is None
                    else {"density": activity.density(each.layer), "count_": seen.size}
                )
            rows[type(member).__name__].append(row)
    return {name: _table(each) for name, each in rows.items()}


def _table(rows: list[dict[str, Any]]) -> Table:
    """Returns the `rows` as a table, whose footer has the total count and the overall density."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    counted = [(row["density"], row["count_"]) for row in rows if row.get("count_")]
    total = sum(count for _, count in counted)
    footer = {"density": sum(map(math.prod, counted)) / total, "count_": total} if total else {}
    return Table(columns, [[row.get(key) for key in columns] for row in rows], footer)
