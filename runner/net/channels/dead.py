"""Removes the channels that a slimmer or a filter pruner has cut off from the network's input.

Such a "dead" channel is the same for every image. If that is zero, it can simply go. If it is not,
as when a bias follows a pruned filter, one dead channel stays and takes over the others' weights.
A channel that another layer still feeds, as in a residual stream, stays.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from runner.lazy import Array, np, tf
from runner.net.channels.dependencies import FEWEST_UNITS, Axis, Dependencies
from runner.net.context import Mode, Parameter, scope_of
from runner.net.forward import declare, forward
from runner.net.layers.joins import Mul
from runner.net.layers.rescaling import SqueezeExcitation
from runner.net.layers.weighted import Weighted
from runner.net.network import Network, Node
from runner.overriders.chains import ACTIVATION, Chain
from runner.overriders.channels import NetworkSlimmer
from runner.roles import Role

_TOLERANCE = 1e-5
"""How far two float32 maps may differ, as a share of their size, and still count as equal."""


def without_dead_channels(
    network: Network, arrays: Mapping[str, Array]
) -> tuple[Network, dict[str, Array]]:
    """Returns a network that computes the same in evaluation, with the values of its variables.

    Args:
        network: It has no overriders on variables. Their results are in `arrays` instead.
    """
    network, arrays = without_slimmers(network, arrays)
    parameters = declare(network, 1)
    if not (silent := _silent_channels(network, parameters, arrays)):
        return network, {name: arrays[name] for name in parameters}
    dependencies = Dependencies(network, parameters)
    readers = [each for each in dependencies.axes if each.is_read]
    # Two images show where a normalizer carries one into a channel from its neighbours.
    maps, others = (_outputs_on_noise(network, arrays, seed) for seed in (0, 1))
    is_dead = _unfed(dependencies, readers, silent, maps)
    for each in (each for each in readers if each.source):
        source = str(each.source)
        is_dead[each.units[~_are_equal(maps[source], others[source])]] = False
    kept = dependencies.all_units()
    for group in dependencies.groups:
        dead = group.units[is_dead[group.units]]
        own = [each for each in readers if np.isin(each.units, dead).any()]
        gone = _merge(dead, own, maps, arrays, most=len(group.units) - FEWEST_UNITS)
        kept[gone] = False
    return dependencies.narrow_network(kept), dependencies.narrow_arrays(arrays, kept)


def without_slimmers(
    network: Network, arrays: Mapping[str, Array]
) -> tuple[Network, dict[str, Array]]:
    """Replaces each slimmer that begins a chain with zeros in the normalizer before it."""
    nodes, arrays = {node.name: node for node in network.nodes}, dict(arrays)
    slimmed = {name: node for name, node in nodes.items() if _begins_with_slimmer(node)}
    for name, each in declare(network, 1).items() if slimmed else ():
        if each.layer in slimmed and each.role in (Role.NORM_SCALE, Role.NORM_SHIFT):
            slimmer = slimmed[each.layer].overriders[ACTIVATION].members[0]
            own = slimmer.name_in(scope_of(each.layer, ACTIVATION))
            arrays[name] = arrays[name] * (arrays[f"{own}.mask"] | ~arrays[f"{own}.enable"])
    for name, node in slimmed.items():
        chains = dict(node.overriders)
        if rest := chains.pop(ACTIVATION).members[1:]:
            chains[ACTIVATION] = Chain(rest)
        nodes[name] = replace(node, overriders=chains)
    return replace(network, nodes=tuple(nodes.values())), arrays


def transfer(weights: Array, axis: int, old: Array, new: Array, shares: Array) -> Array:
    """Returns `weights` that read the channels `new` in place of the channels `old`.

    Args:
        axis: That of the input channels.
        shares: [new, old]. Each old channel is taken to be this mix of the new ones.
    """
    moved = np.moveaxis(weights, axis, 0).copy()
    moved[new] += np.tensordot(shares, moved[old], 1).astype(weights.dtype)
    moved[old] = 0
    return np.moveaxis(moved, 0, axis)


def _begins_with_slimmer(node: Node) -> bool:
    chain = node.overriders.get(ACTIVATION)
    return chain is not None and isinstance(chain.members[0], NetworkSlimmer)


def _silent_channels(
    network: Network, parameters: Mapping[str, Parameter], arrays: Mapping[str, Array]
) -> dict[str, Array]:
    """Returns, for each layer that has some, which channels have a filter or a scale of zeros."""
    weighted = {node.name for node in network.nodes if isinstance(node.layer, Weighted)}
    silent: dict[str, Array] = defaultdict(lambda: np.array(False))
    for name, each in parameters.items():
        is_filter = each.role is Role.WEIGHTS and each.layer in weighted
        if is_filter or each.role is Role.NORM_SCALE:
            channels = network.shapes[each.layer][-1]
            if (is_zero := ~arrays[name].reshape(-1, channels).any(axis=0)).any():
                silent[each.layer] = silent[each.layer] | is_zero
    return dict(silent)


def _unfed(
    dependencies: Dependencies,
    readers: list[Axis],
    silent: Mapping[str, Array],
    maps: Mapping[str, Array],
) -> Array:
    """Returns which units have no path from an input to any of their `readers`, as bool [units].

    Args:
        maps: Each layer's output for some image, which tells what the unfed channels hold.
    """
    network, units = dependencies.network, dependencies.units
    is_fed = {name: np.ones(len(units[name]), bool) for name in network.inputs}
    for node in network.nodes:
        fed_units = np.concatenate([units[name][is_fed[name]] for name in node.inputs])
        is_reached = dependencies.made_by(node.name) | np.isin(units[node.name], fed_units)
        if isinstance(node.layer, SqueezeExcitation | Mul):  # Only zero stays what it is.
            widest = max(node.inputs, key=lambda name: len(units[name]))
            is_reached |= maps[widest].any(axis=0)
        is_fed[node.name] = is_reached & ~silent.get(node.name, np.array(False))
    is_unfed = dependencies.all_units()
    for each in readers:
        is_unfed[each.units[is_fed[each.source]] if each.source else each.units] = False
    return is_unfed


def _outputs_on_noise(network: Network, arrays: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Returns each layer's output for one random image, as [places, channels]."""
    random = np.random.default_rng(seed)
    inputs = {k: random.normal(size=(1, *network.shapes[k])) for k in network.inputs}
    mode = Mode(lambda each: tf.constant(arrays[each.name], each.graph_dtype))
    with tf.device("/device:CPU:0"):
        tensors, _ = forward(network, inputs, mode)
    return {name: np.reshape(x[0], (-1, x.shape[-1])) for name, x in tensors.items()}


def _are_equal(maps: Array, others: Array) -> Array:
    """Compares two arrays of [places, channels], channel by channel."""
    return abs(maps - others).max(axis=0) <= _TOLERANCE * abs(others).max(axis=0)


def _merge(
    dead: Array, readers: list[Axis], maps: Mapping[str, Array], arrays: dict[str, Array], most: int
) -> Array:
    """Moves the weights of `dead` units to the strongest of them, wherever that changes nothing.

    Returns the units that are then not needed, up to `most` of them. It changes `arrays`.
    """
    if not (readers and len(dead)):
        return dead[:0]
    seen = [(each, maps[str(each.source)].astype(float)) for each in readers]
    strengths = np.zeros(1 + max(each.units.max() for each in readers))
    for each, values in seen:
        np.maximum.at(strengths, each.units, abs(values).max(axis=0))
    heir = dead[strengths[dead].argmax()] if strengths[dead].any() else -1

    def shares_of(each: Axis, values: Array, units: Array) -> tuple[Array, Array, Array]:
        old, new = np.flatnonzero(np.isin(each.units, units)), np.flatnonzero(each.units == heir)
        return old, new, np.linalg.pinv(values[:, new]) @ values[:, old]

    gone = dead[dead != heir]
    for each, values in seen:
        old, new, shares = shares_of(each, values, gone)
        is_matched = _are_equal(values[:, new] @ shares, values[:, old])
        gone = np.setdiff1d(gone, each.units[old[~is_matched]])
    for each, values in seen:
        change = shares_of(each, values, gone[:most])
        arrays[each.variable] = transfer(arrays[each.variable], each.axis, *change)
    return gone[:most]
