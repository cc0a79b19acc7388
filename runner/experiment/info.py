"""The tables of the `info` action."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from runner.experiment.experiment import Experiment
from runner.net.channels.dead import without_dead_channels
from runner.net.estimates import Activity, Estimate, estimate
from runner.net.forward import declare
from runner.net.lean import overridden_arrays
from runner.net.network import Network
from runner.overriders.chains import ACTIVATION
from runner.overriders.channels import Gater, NetworkSlimmer
from runner.overriders.pruners import FilterPruner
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
    exported = _as_exported(experiment, values)

    def left(name: str) -> float:
        return math.prod(exported.shapes[name]) / math.prod(network.shapes[name])

    shares: dict[str, Callable[[str], float]] = {
        "active": lambda name: activity.active(name) * left(name),
        "density": lambda name: activity.density(name) * left(name),
    }
    shares = shares if activity.totals or exported is not network else {}
    costs = estimate(exported, experiment.parameters, experiment.attachments, values, activity)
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


def _as_exported(experiment: Experiment, values: HostValues | None) -> Network:
    """Returns the network without the channels that a slimmer or a filter pruner has removed."""
    members = (member for each in experiment.attachments for member in each.chain.members)
    if values is None or not any(isinstance(x, NetworkSlimmer | FilterPruner) for x in members):
        return experiment.network
    arrays = overridden_arrays(experiment.parameters, experiment.attachments, values)
    network = experiment.network.keeping_overriders(lambda target, _: target == ACTIVATION)
    if any(each.shape != arrays[name].shape for name, each in declare(network, 1).items()):
        return experiment.network  # Its state has a batch axis, so it cannot be exported.
    return without_dead_channels(network, arrays)[0]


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
