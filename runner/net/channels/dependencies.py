"""Works out from a network's graph which channels must be removed together. Fang et al. 2023.

A "unit" is a set of channels, in any number of layers, that can only go as one: channel 5 of all
the layers of a residual stream, say, or an attention head. A "group" is the units that the same
layers make, so that it is their width which changes when some go.

Each layer's `route` says what it can lose:

- A convolution or a fully connected layer loses any output channels, but none of the network's.
- `add`, `mul`, depthwise convolutions, `layer_scale` and batch norm lose the same channels as all
  of their inputs. `concat`, `flatten`, `space_to_depth` and pools lose what their inputs do.
- A grouped convolution loses whole groups if there are more groups than inputs to each, and
  otherwise the same places in each group. Group norm loses whole groups, and attention whole heads.
- `squeeze_excitation` loses its input's channels, and hidden ones.
- Layer norm, local response normalization, softmax, the Hadamard layers, `zipf`,
  `gated_convolution` and a plug-in's layer or activation keep their own and their inputs' channels.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from runner.lazy import Array, np
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Parameter
from runner.net.network import Network, Node

FEWEST_UNITS = 2
"""What every group keeps. An axis of size 1 would mean something else to `squeeze` and `mul`."""


class Axis(NamedTuple):
    """An axis of a variable that loses entries when units are removed.

    Attributes:
        units: The unit of each entry.
        is_read: Whether the layer sums along it. With these entries at zero, a unit has no effect.
        source: The layer whose output channels the entries weigh one to one, if there is one.
    """

    variable: str
    axis: int
    units: Array
    is_read: bool = False
    source: str | None = None


class Group(NamedTuple):
    """The `units` that the same `layers` make. In the widest of those, each has `size` channels."""

    units: Array
    size: int
    layers: tuple[str, ...]


class Dependencies:
    """The units of a `network` that has these `parameters`. Methods take `kept`, bool [units].

    Attributes:
        count: The number of units, with those that cannot be removed.
        units: For each input and layer, the unit of each of its channels.
        groups: The groups that can lose units.
        rigid_layers: Those that keep channels which could otherwise be removed.
    """

    def __init__(self, network: Network, parameters: Mapping[str, Parameter]) -> None:
        self.network, self._parameters = network, parameters
        ids, self._flows = _trace(network, parameters)
        self._unit_of = _connect(self._flows)
        self.count = int(self._unit_of.max()) + 1
        self.units = {name: self._unit_of[each] for name, each in ids.items()}
        self.axes = list(self._find_axes(ids))

        is_free = np.ones(self.count, bool)
        for name in (*network.inputs, *network.outputs.values()):
            is_free[self.units[name]] = False
        held = {k: self._unit_of[np.concatenate(x.kept)] for k, x in self._flows.items() if x.kept}
        self.rigid_layers = [name for name, units in held.items() if is_free[units].any()]
        for units in held.values():
            is_free[units] = False
        self.groups = self._find_groups(is_free)

    def all_units(self) -> Array:
        """Returns the `kept` that removes nothing."""
        return np.ones(self.count, bool)

    def made_by(self, layer: str) -> Array:
        """Tells for each output channel of `layer` whether it computes that from all its inputs."""
        made = [self._unit_of[each] for each in self._flows[layer].made]
        return np.isin(self.units[layer], np.concatenate([np.zeros(0, int), *made]))

    def narrow_network(self, kept: Array) -> Network:
        """Returns the network with only the `kept` units. Its layers keep their names."""

        def count(channels: Channels) -> int:
            return int(np.count_nonzero(kept[self._unit_of[channels]]))

        nodes, shapes = [], dict(self.network.shapes)
        for node in self.network.nodes:
            layer = node.layer
            for resize in self._flows[node.name].resizes:
                layer = layer.changed(**resize(count))
            inputs = [layer.padded_shape(shapes[name]) for name in node.inputs]
            shapes[node.name] = layer.shape_all(inputs)
            nodes.append(replace(node, layer=layer))
        return replace(self.network, nodes=tuple(nodes), shapes=shapes)

    def narrow_arrays(self, arrays: Mapping[str, Array], kept: Array) -> dict[str, Array]:
        """Returns the variables of `narrow_network`, given the values of the whole network's."""
        narrow = {name: arrays[name] for name in self._parameters}
        for each in self.axes:
            narrow[each.variable] = np.compress(kept[each.units], narrow[each.variable], each.axis)
        return narrow

    def count_weights(self, kept: Array) -> int:
        """Returns how many numbers the variables of `narrow_network` hold."""
        shapes = {name: list(each.shape) for name, each in self._parameters.items()}
        for each in self.axes:
            shapes[each.variable][each.axis] = int(np.count_nonzero(kept[each.units]))
        return sum(map(math.prod, shapes.values()))

    def _find_axes(self, ids: Mapping[str, Channels]) -> Iterator[Axis]:
        for node in self.network.nodes:
            for variable, axis, channels in self._flows[node.name].readings:
                source = next((name for name in node.inputs if ids[name] is channels), None)
                yield Axis(f"{node.name}/{variable}", axis, self._unit_of[channels], True, source)
        for name, each in self._parameters.items():
            if each.state or not each.layer:
                continue
            flow, part = self._flows[each.layer], name.removeprefix(f"{each.layer}/").split("/")[0]
            if any(kept is ids[each.layer] for kept in flow.kept) and not flow.resizes:
                continue  # Nothing of it changes, and its variables may be laid out in any way.
            # Where several axes index the channels, the first is the one that loses entries.
            channels = flow.parts.get(part, ids[each.layer])
            firsts = channels.reshape(each.shape[-each.channel_axes], -1)[:, 0]
            yield Axis(name, -each.channel_axes, self._unit_of[firsts])

    def _find_groups(self, is_free: Array) -> list[Group]:
        makers: dict[int, list[tuple[str, int, int]]] = defaultdict(list)
        for layer, flow in self._flows.items():
            for place, channels in enumerate(flow.made):
                units, sizes = np.unique(self._unit_of[channels], return_counts=True)
                for unit, size in zip(units.tolist(), sizes.tolist(), strict=True):
                    makers[unit].append((layer, place, size))
        alike = defaultdict(list)
        for unit, own in makers.items():
            if is_free[unit]:
                alike[tuple(own)].append(unit)
        return [
            Group(np.array(units), max(x[2] for x in own), tuple(dict.fromkeys(x[0] for x in own)))
            for own, units in alike.items()
            if len(units) > FEWEST_UNITS
        ]


def _trace(
    network: Network, parameters: Mapping[str, Parameter]
) -> tuple[dict[str, Channels], dict[str, Flow]]:
    """Returns the channels of each input and layer, and what each has said about them."""
    ids, flows, next_id = {}, {}, 0
    for name in network.inputs:
        flows[name] = Flow(next_id)
        ids[name] = flows[name].make((network.shapes[name] or (1,))[-1])
        next_id = flows[name].next_id
    # How an overrider's state is laid out is not known, unless it is a single number.
    overridden = {each.layer for each in parameters.values() if each.state and each.shape}
    for node in network.nodes:
        flows[node.name] = flow = Flow(next_id)
        ids[node.name] = _route(network, node, flow, ids, is_rigid=node.name in overridden)
        next_id = flow.next_id
    return ids, flows


def _route(
    network: Network, node: Node, flow: Flow, ids: Mapping[str, Channels], *, is_rigid: bool
) -> Channels:
    inputs, shape = [ids[name] for name in node.inputs], network.shapes[node.inputs[0]]
    channels = node.layer.route(flow, inputs, shape) if shape and not is_rigid else None
    if channels is None:
        channels = flow.make((network.shapes[node.name] or (1,))[-1])
        flow.keep(*inputs, channels)
    return channels


def _connect(flows: Mapping[str, Flow]) -> Array:
    """Returns the unit of each channel, by its id."""
    from scipy.sparse import coo_array, csgraph

    count = max(each.next_id for each in flows.values())
    ties = [np.zeros((0, 1), int), *(tie for each in flows.values() for tie in each.ties)]
    firsts = np.concatenate([np.repeat(tie[:, 0], tie.shape[1]) for tie in ties])
    others = np.concatenate([tie.ravel() for tie in ties])
    links = coo_array((np.ones(len(firsts), bool), (firsts, others)), shape=(count, count))
    return csgraph.connected_components(links, directed=False)[1]
