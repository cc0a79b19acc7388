"""What a compressed network costs, counted as mayo counts it."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.lazy import Array, np
from runner.net.layers.convolutions import DepthwiseConvolution
from runner.net.layers.gated import GatedConvolution
from runner.net.layers.joins import Add, Mul
from runner.net.layers.weighted import Weighted
from runner.net.network import Network, Node
from runner.overriders.site import Values
from runner.overriders.updating import Attachment

BITS = 32


@dataclass
class Activity:
    """How often each channel has been on, for the layers whose outputs have channels off."""

    totals: dict[str, Array] = field(default_factory=dict)
    examples: int = 0

    def add(self, network: Network, channels: Mapping[str, Array]) -> None:
        """Counts a batch's `Effects.channels`, and follows them through later layers."""
        if not (shares := dict(channels)):
            return
        for node in network.nodes:
            known = [shares[name] for name in node.inputs if name in shares]
            if node.name in shares or not known:
                continue
            if node.layer.passes_channels or isinstance(node.layer, Mul):
                shares[node.name] = functools.reduce(np.minimum, known)
            elif isinstance(node.layer, Add) and len(known) == len(node.inputs):
                shares[node.name] = functools.reduce(np.maximum, known)
        for name, each in shares.items():
            self.totals[name] = self.totals.get(name, 0) + each.sum(0, np.float64)
        self.examples += len(next(iter(shares.values())))

    def density(self, layer: str) -> float:
        """Returns the share of channels that were on."""
        return float(self.totals[layer].mean() / self.examples) if layer in self.totals else 1

    def active(self, layer: str) -> float:
        """Returns the share of channels that were ever on."""
        return float((self.totals[layer] > 0).mean()) if layer in self.totals else 1


class Estimate(NamedTuple):
    """One example's cost to a layer. Memory is in bits."""

    macs: int
    mem_activation: int
    mem_weights: int
    weights: int


def estimate(
    network: Network, attachments: Sequence[Attachment], values: Values | None, activity: Activity
) -> dict[str, Estimate | None]:
    """Returns the cost of each layer that is of a kind that is counted."""
    kept: dict[str, tuple[float, float]] = {}
    bits: dict[str, float] = {}
    sites = [(each, each.site(values)) for each in attachments] if values else []
    for each, site in sites:
        chain = each.chain
        if each.kind == "activation":
            bits[each.layer] = chain.bits(site) or BITS
        elif each.target in ("weights", "depthwise_weights", "groupwise_weights"):
            kept[each.layer] = chain.density(site), chain.bits(site) or BITS
    for node in network.nodes:
        if node.layer.passes_channels and node.inputs[0] in bits:
            bits.setdefault(node.name, bits[node.inputs[0]])
    return {
        node.name: _of(network, node, activity, *kept.get(node.name, (1, BITS)), bits)
        for node in network.nodes
    }


def _of(
    network: Network,
    node: Node,
    activity: Activity,
    share: float,
    weight_bits: float,
    bits: Mapping[str, float],
) -> Estimate | None:
    if (cost := network.cost(node)) is None:
        return None
    layer, names = node.layer, (node.inputs[0], node.name)
    x, y = (network.shapes[name] for name in names)
    held = [math.prod(network.shapes[n]) * activity.density(n) * bits.get(n, BITS) for n in names]
    is_depthwise = isinstance(layer, DepthwiseConvolution)
    counted = [node.name] if is_depthwise else names  # There, each input feeds only its own output.
    density = math.prod(map(activity.density, counted))
    active = math.prod(map(activity.active, counted))
    macs, weights = cost.macs * density, cost.weights * share * active
    if isinstance(layer, GatedConvolution):
        inputs = int(x[2] * activity.density(node.inputs[0]))
        outputs = int(y[2] * activity.active(node.name))
        hidden = layer.hidden_units()
        predictor = hidden * (inputs + outputs) if hidden else inputs * outputs
        macs, weights = macs + predictor + math.prod(y), weights + predictor + outputs
    activations = max(held) if is_depthwise else sum(held)
    figures = (
        macs,
        activations if isinstance(layer, Weighted) else BITS * cost.activations,
        cost.weights * share * density * weight_bits,
        weights,
    )
    return Estimate(*(math.floor(each + 1e-6) for each in figures))
