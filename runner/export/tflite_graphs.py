"""Suits a network to TFLite, and joins TFLite files."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from runner.export.latency import PHOTOGRAPH
from runner.lazy import Tensor, tf
from runner.net.context import Context
from runner.net.layers.pools import AveragePool
from runner.net.network import Network
from runner.net.passes.recasting import recast


def with_global_means(network: Network) -> Network:
    """Has each average pool whose one window is its whole input take a mean.

    In int8, XNNPACK runs a mean but no average pool, and only a mean has a range of its own.
    """
    return recast(network, AveragePool, _Mean)


class _Mean(AveragePool):
    def apply(self, context: Context, x: Tensor) -> Tensor:
        shape = tuple(x.shape[1:])
        if self.border == "VALID" and self.window(shape)[0] == shape[:2]:
            return tf.reduce_mean(x, [1, 2], keepdims=True)
        return super().apply(context, x)


def join(parts: Sequence[Path], path: Path) -> None:
    """Writes a file that runs `parts` in turn, as `Exporter.join` says.

    The converter quantizes only whole graphs, so this is how floats get around an int8 network.
    """
    # TensorFlow has no public name for its own tools to edit these files.
    tools = importlib.import_module("tensorflow.lite.tools.flatbuffer_utils")
    whole, *others = (tools.read_model(str(each)) for each in parts)
    (graph,), (signature,) = whole.subgraphs, whole.signatureDefs
    given = {each.name: each.tensorIndex for each in signature.outputs}
    for part in others:
        signature.outputs = _append(whole, part, given)
        given |= {each.name: each.tensorIndex for each in signature.outputs}
    graph.outputs = [each.tensorIndex for each in signature.outputs]
    # An interpreter prepares a file for its stored shape first, and crops do not fit one pixel.
    image = graph.tensors[graph.inputs[0]]
    image.shape = [*PHOTOGRAPH, image.shape[2]]
    whole.metadata = None  # It has the least version of the runtime for the first part alone.
    tools.write_model(whole, str(path))


def _append(whole: Any, part: Any, given: dict[bytes, int]) -> list[Any]:
    """Moves the ops of `part` into `whole`, where they read the tensors that are `given` by name.

    Returns the outputs of its signature, numbered as they are in `whole`.
    """
    (graph,), (own,), (signature,) = whole.subgraphs, part.subgraphs, part.signatureDefs
    places = {-1: -1} | {each.tensorIndex: given[each.name] for each in signature.inputs}
    for index, tensor in enumerate(own.tensors):
        if index not in places:
            places[index] = len(graph.tensors)
            tensor.buffer += len(whole.buffers)
            graph.tensors.append(tensor)
    for op in own.operators:
        op.opcodeIndex += len(whole.operatorCodes)
        op.inputs, op.outputs = ([places[k] for k in each] for each in (op.inputs, op.outputs))
        graph.operators.append(op)
    whole.buffers += part.buffers
    whole.operatorCodes += part.operatorCodes
    for each in signature.outputs:
        each.tensorIndex = places[each.tensorIndex]
    return signature.outputs
