"""The tables of the `info` action."""

from __future__ import annotations

import math

from runner.net.network import Network, Node
from runner.report.tables import Table
from runner.sessions.experiment import Experiment

_BITS = 32


def tables(experiment: Experiment) -> dict[str, Table]:
    """Returns the trained variables, the others, and the layers with their costs for one image."""
    network, batch_size = experiment.network, experiment.system.batch_size_per_gpu
    parameters = experiment.parameters.values()
    trained = [
        (f"{p.name}:0", list(p.shape), math.prod(p.shape)) for p in parameters if p.trainable
    ]
    others = [(f"{p.name}:0", list(p.shape)) for p in parameters if not p.trainable]
    layers = [
        (node.name, [batch_size, *network.shapes[node.name]], *_costs(network, node))
        for node in network.nodes
    ]
    totalled = ("macs", "mem_activation", "mem_weights")
    return {
        "trainables": Table(("trainable", "shape", "count"), trained).with_totals("count"),
        "nontrainables": Table(("nontrainable", "shape"), others),
        "layers": Table(("layer", "shape", *totalled, "weights"), layers).with_totals(*totalled),
    }


def _costs(network: Network, node: Node) -> tuple[int | None, ...]:
    if (cost := network.cost(node)) is None:
        return (None,) * 4
    return cost.macs, _BITS * cost.activations, _BITS * cost.weights, cost.weights
