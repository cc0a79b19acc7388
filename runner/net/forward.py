"""The forward pass: a pure function of weights, input and position, so any part can be replayed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from runner.errors import UserError
from runner.lazy import Tensor, tf, v1, without_collections
from runner.net.context import Context, Effects, Mode, Parameter
from runner.net.network import Network, Node
from runner.net.shapes import MAX_SIZE, show


def run_segment(
    nodes: Sequence[Node], tensors: Mapping[str, Tensor], mode: Mode
) -> tuple[dict[str, Tensor], Effects]:
    """Builds consecutive layers, given the `tensors` that they read by name.

    Returns those tensors together with each layer's output, and the layers' other effects.
    """
    tensors, effects = dict(tensors), Effects()
    for node in nodes:
        context = Context(node.name, node.name, mode, effects, node.overriders)
        with v1.name_scope(node.name):
            inputs = [node.layer.pad(tensors[name]) for name in node.inputs]
            tensors[node.name] = node.layer.apply_all(context, inputs)
    return tensors, effects


def forward(
    network: Network, fields: Mapping[str, Tensor], mode: Mode
) -> tuple[dict[str, Tensor], Effects]:
    """Builds the whole network on a batch's `fields`. Returns each layer's output by its name."""
    return run_segment(network.nodes, inputs_of(network, fields, mode), mode)


def inputs_of(network: Network, fields: Mapping[str, Tensor], mode: Mode) -> dict[str, Tensor]:
    """Picks the network's inputs from a batch's `fields`, in the dtype that it computes in."""
    return {name: tf.cast(fields[name], mode.dtype) for name in network.inputs}


def outputs_of(network: Network, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Picks the network's outputs by their names from its layers' `tensors`, as float32."""
    return {name: tf.cast(tensors[layer], tf.float32) for name, layer in network.outputs.items()}


def placeholders(network: Network, batch_size: int | None) -> dict[str, Tensor]:
    """Adds a placeholder for each of the network's inputs to the default graph."""
    shapes = {name: [batch_size, *network.shapes[name]] for name in network.inputs}
    return {name: v1.placeholder(tf.float32, shape) for name, shape in shapes.items()}


def declare(network: Network, batch_size: int) -> dict[str, Parameter]:
    """Returns the variables that the layers ask for, found by building them in a scratch graph.

    Only the state of an overrider on an activation may depend on `batch_size`.
    """
    parameters: dict[str, Parameter] = {}
    origins = {node.name: node.origin for node in network.nodes}

    def note(parameter: Parameter) -> Tensor:
        if parameters.setdefault(parameter.name, parameter).layer != parameter.layer:
            raise UserError(
                f"the layers {parameters[parameter.name].layer!r} and {parameter.layer!r} both "
                f"need the variable {parameter.name!r}. Put one in a module of its own.",
                origins[parameter.layer],
            )
        if math.prod(parameter.shape) > MAX_SIZE:
            raise UserError(
                f"{parameter.name!r} has the shape {list(parameter.shape)}, past the limit of "
                "2^31 numbers. Make the layer or its input smaller.",
                origins[parameter.layer],
            )
        return v1.placeholder(parameter.graph_dtype, parameter.shape)

    with without_collections(), tf.Graph().as_default():
        tensors, _ = forward(network, placeholders(network, batch_size), Mode(note))
    for node in network.nodes:
        if (built := tuple(tensors[node.name].shape[1:])) != network.shapes[node.name]:
            raise UserError(
                f"layer {node.name!r} gives {show(built)}, and {type(node.layer).__name__}.shape "
                f"says {show(network.shapes[node.name])}. Make the two agree.",
                node.origin,
            )
    return parameters
