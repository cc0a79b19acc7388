"""Estimates a network's compute and memory after pruning, quantizing and gating, as mayo does.

A layer's `cost` gives these for one example, and layers that have none count nothing. A number
takes 32 bits unless it is quantized.

    Layer                   MACs                                       Weights
    convolution             outputs * window * channels in / groups    filters, a bias a channel
    transposed_convolution  inputs * window * channels out             filters, a bias a channel
    depthwise_convolution   outputs * window                           filters
    fully_connected         outputs * channels in                      the matrix
    attention               tokens * weights + 2 * tokens^2 * width    both matrices
    position_embedding      0                                          the vectors
    squeeze_excitation      weights                                    both matrices

Those biases count even if the layer has none. Attention's width is its heads times `head_size`.
A layer's activations are its inputs plus its outputs. Attention adds heads * tokens^2, a depthwise
convolution holds only the larger of the two, and a position embedding only its outputs.

Pruning single weights saves memory and no MACs. Channels that a gate had off in `eval` save both.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from runner.lazy import Array, np
from runner.net.context import Parameter
from runner.net.layers.convolutions import DepthwiseConvolution
from runner.net.layers.gated import GatedConvolution
from runner.net.layers.weighted import Weighted
from runner.net.network import Network, Node
from runner.overriders.chains import Chain
from runner.overriders.pruners import FilterPruner
from runner.overriders.site import HostValues
from runner.overriders.updating import Attachment
from runner.roles import Role

BITS = 32


@dataclass
class Activity:
    """How often each output channel has been on, in layers that gate channels.

    `totals` maps a layer to [channels]: the sum, over all `examples`, of how far each was on.
    """

    totals: dict[str, Array] = field(default_factory=dict)
    examples: int = 0

    def add(self, network: Network, channels: Mapping[str, Array]) -> None:
        """Counts a batch's `Effects.channels`, and follows them through later layers."""
        if not (shares := dict(channels)):
            return
        for node in network.nodes:
            inputs = [shares.get(name) for name in node.inputs]
            if node.name not in shares and (on := node.layer.channels_on(inputs)) is not None:
                shares[node.name] = on
        for name, each in shares.items():
            self.totals[name] = self.totals.get(name, 0) + each.sum(0, np.float64)
        self.examples += len(next(iter(shares.values())))

    def density(self, layer: str) -> float:
        """Returns the share of the layer's channels that were on for the average example."""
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
    network: Network,
    parameters: Mapping[str, Parameter],
    attachments: Sequence[Attachment],
    values: HostValues | None,
    activity: Activity,
) -> dict[str, Estimate | None]:
    """Returns the cost of each layer that is of a kind that is counted.

    Args:
        network: It may have fewer channels than the one that `parameters` are of.
        values: The overriders' state, which is needed only if there are `attachments`.
    """
    activation_bits: dict[str, float] = {}
    compressed: dict[str, tuple[float, float]] = {}
    for each, site in [(each, each.site(values)) for each in attachments] if values else []:
        if each.kind == "activation":
            activation_bits[each.layer] = each.chain.bits(site) or BITS
        elif each.kind == "variable":
            # A filter pruner saves only the filters that `network` has lost.
            others = [x for x in each.chain.members if not isinstance(x, FilterPruner)]
            density = Chain(others).density(site) if others else 1
            compressed[each.scope] = density, each.chain.bits(site) or BITS
    for node in network.nodes:
        if node.layer.passes_channels and node.inputs[0] in activation_bits:
            activation_bits.setdefault(node.name, activation_bits[node.inputs[0]])
    weights = defaultdict(list)
    for name, parameter in parameters.items():
        if parameter.role in (Role.WEIGHTS, Role.EMBEDDING):
            size = math.prod(parameter.shape)
            weights[parameter.layer].append((size, *compressed.get(name, (1, BITS))))
    return {
        node.name: _layer_estimate(
            network, node, activity, *_overall(weights[node.name]), activation_bits
        )
        for node in network.nodes
    }


def _overall(weights: Sequence[tuple[int, float, float]]) -> tuple[float, float]:
    """Returns a layer's density and mean bit width, given (size, density, bits) per variable."""
    if not (kept := sum(size * density for size, density, _ in weights)):
        return (0 if weights else 1), BITS
    return kept / sum(size for size, *_ in weights), sum(map(math.prod, weights)) / kept


def _layer_estimate(
    network: Network,
    node: Node,
    activity: Activity,
    share: float,
    weight_bits: float,
    bits: Mapping[str, float],
) -> Estimate | None:
    """Returns one layer's cost, or None if its kind is not counted.

    `share` of its weights survive pruning, at `weight_bits` each. `bits` maps each layer with a
    quantized output to that output's width.
    """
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
