"""Turns what overriders have removed from a network into a network that really is smaller.

Exports are made of it, and `info` counts it. Unlike a pass, it changes the variables.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from runner.lazy import Array, np
from runner.net.channels.dead import without_dead_channels
from runner.net.forward import declare
from runner.net.layers.convolutions import Convolution
from runner.net.layers.weighted import FullyConnected
from runner.net.network import Network, Node
from runner.overriders.lowrank import LowRankApproximation
from runner.overriders.site import HostValues
from runner.overriders.updating import Attachment


def overridden_arrays(
    names: Collection[str], attachments: Sequence[Attachment], values: HostValues
) -> dict[str, Array]:
    """Returns the variables with those `names`, each as it comes out of its overriders."""
    arrays = {name: values[name] for name in names}
    for each in (each for each in attachments if each.kind == "variable"):
        arrays[each.scope] = each.overridden(values) + np.float32(0)  # That makes -0 a 0.
    return arrays


def lean(
    network: Network, arrays: Mapping[str, Array], attachments: Sequence[Attachment]
) -> tuple[Network, dict[str, Array]]:
    """Removes dead channels, and splits in two each layer whose weights have a low rank.

    Args:
        network: It has overriders on activations only.
        arrays: As `overridden_arrays` gives them.
        attachments: Those of the network with all its overriders.
    """
    network, arrays = without_dead_channels(network, arrays)
    factorised = {
        each.layer
        for each in attachments
        if any(isinstance(member, LowRankApproximation) for member in each.chain.members)
    }
    nodes, shapes = [], dict(network.shapes)
    for node in network.nodes:
        parts = _split(node, arrays) if node.name in factorised else [node]
        shapes[parts[0].name] = parts[0].layer.shape_all(
            [parts[0].layer.padded_shape(shapes[name]) for name in node.inputs]
        )
        nodes += parts
    network = replace(network, nodes=tuple(nodes), shapes=shapes)
    return network, {name: arrays[name] for name in declare(network, 1)} if factorised else arrays


def _split(node: Node, arrays: dict[str, Array]) -> list[Node]:
    """Returns a linear layer of few outputs and one that mixes those, if that takes fewer weights.

    It puts their weights into `arrays`. Otherwise it returns the `node` alone.
    """
    layer, name = node.layer, f"{node.name}/weights"
    if type(layer) not in (Convolution, FullyConnected) or name not in arrays:
        return [node]
    shape = arrays[name].shape
    left, singular, right = np.linalg.svd(arrays[name].reshape(-1, shape[-1]), full_matrices=False)
    rank = max(1, int(np.count_nonzero(singular > 1e-5 * singular[0])))
    if rank * (len(left) + shape[-1]) >= len(left) * shape[-1]:
        return [node]

    linear = layer.changed(
        num_outputs=rank, activation_fn=None, normalizer_fn=None, biases_initializer=None
    )
    first = replace(node, name=f"{node.name}/low_rank", layer=linear, overriders={})
    pointwise = {"kernel_size": (1, 1), "stride": (1, 1), "rate": (1, 1)} if shape[2:] else {}
    mixing = layer.changed(padding="valid", **pointwise)
    # The small values stay with the second factor, so the first gives channels of like size.
    arrays[f"{first.name}/weights"] = left[:, :rank].reshape(*shape[:-1], rank)
    arrays[name] = (singular[:rank, None] * right[:rank]).reshape(*[1] * len(shape[2:]), rank, -1)
    return [first, replace(node, layer=mixing, inputs=(first.name,))]
