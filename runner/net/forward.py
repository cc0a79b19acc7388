"""The forward pass: a pure function of weights, input and position, so any part can be replayed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from runner.errors import UserError
from runner.lazy import Tensor, tf, v1
from runner.net.context import Context, Effects, Mode, Parameter
from runner.net.modules import INPUT
from runner.net.network import Network, Node
from runner.net.shapes import MAX_SIZE, show


def run_segment(
    nodes: Sequence[Node], tensors: Mapping[str, Tensor], mode: Mode
) -> tuple[dict[str, Tensor], Effects]:
    """Builds consecutive layers on the `tensors` that they read. Returns those, and theirs."""
    tensors, effects = dict(tensors), Effects()
    for node in nodes:
        context = Context(node.name, node.name, mode, effects, node.overriders)
        if node.pool is not None:
            context = replace(context, pooled=partial(_build, node.pool, context))
        tensors[node.name] = _build(node, context, *(tensors[name] for name in node.inputs))
    return tensors, effects


def _build(node: Node, context: Context, *inputs: Tensor) -> Tensor:
    with v1.name_scope(node.name):
        return node.layer.apply_all(context, list(map(node.layer.pad, inputs)))


def forward(network: Network, images: Tensor, mode: Mode) -> tuple[dict[str, Tensor], Effects]:
    """Builds the whole network. Returns each layer's output by the layer's name."""
    return run_segment(network.nodes, {INPUT: tf.cast(images, mode.dtype)}, mode)


def declare(network: Network, batch_size: int) -> dict[str, Parameter]:
    """Returns the variables that the layers ask for, found by building them in a spare graph.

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
        return v1.placeholder(parameter.dtype, parameter.shape)

    with tf.Graph().as_default():
        images = v1.placeholder(tf.float32, [batch_size, *network.shapes[INPUT]])
        tensors, _ = forward(network, images, Mode(note))
    for node in network.nodes:
        if (built := tuple(tensors[node.name].shape[1:])) != network.shapes[node.name]:
            raise UserError(
                f"layer {node.name!r} gives {show(built)}, and {type(node.layer).__name__}.shape "
                f"says {show(network.shapes[node.name])}. Make the two agree.",
                node.origin,
            )
    return parameters
