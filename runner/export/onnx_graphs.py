"""Rewrites of ONNX models: tidying what tf2onnx leaves, quantizing, and joining."""

from __future__ import annotations

import importlib
import logging
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from runner.data.fields import NamedArrays
from runner.lazy import np, onnx, onnxruntime

_PRODUCTS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
"""The ops that int8 makes faster."""
_FOLLOWERS = ("Add", "Concat", "Relu", "Clip", "MaxPool", "AveragePool", "GlobalAveragePool", "Pad")
"""Those that stay in int8 between products, to spare the way to floats and back."""
_TAKE_SETTINGS = ("Clip", "Pad")
"""Followers whose inputs after the first are no data."""


def fold_padding_into_pools(model: Any) -> None:
    """Has a max pool do its own padding where that follows a ReLU, so that zeros never win."""
    graph = model.graph
    makers = {name: node for node in graph.node for name in node.output}
    readers = Counter(name for node in graph.node for name in node.input)
    constants = {each.name: each for each in graph.initializer}
    for pool in [node for node in graph.node if node.op_type == "MaxPool"]:
        pad = makers.get(pool.input[0])
        if not pad or pad.op_type != "Pad" or len(pad.input) != 2 or readers[pad.output[0]] > 1:
            continue
        before, own = makers.get(pad.input[0]), {each.name: each for each in pool.attribute}
        is_plain = not pad.attribute and not own.keys() & {"pads", "auto_pad"}
        if not (is_plain and before and before.op_type == "Relu" and pad.input[1] in constants):
            continue
        margins = onnx.numpy_helper.to_array(constants[pad.input[1]]).reshape(2, 4)
        if not margins[:, :2].any() and (margins[:, 2:] < own["kernel_shape"].ints).all():
            pool.attribute.append(onnx.helper.make_attribute("pads", margins[:, 2:].flat))
            pool.input[0] = pad.input[0]
            graph.node.remove(pad)
    read = {name for node in graph.node for name in node.input}
    for name in constants.keys() - read - {each.name for each in graph.output}:
        graph.initializer.remove(constants[name])


def round_up_scales(model: Any) -> None:
    """Keeps each resize from losing a pixel: its size is rounded down from a float32 factor."""
    constants = {each.name: each for each in model.graph.initializer}
    resizes = (node for node in model.graph.node if node.op_type == "Resize")
    for name in {node.input[2] for node in resizes} & constants.keys():
        scales = onnx.numpy_helper.to_array(constants[name])
        raised = np.where(scales % 1, np.nextafter(scales, np.float32(np.inf)), scales)
        constants[name].CopyFrom(onnx.numpy_helper.from_array(raised, name))


def quantized(model: Any, examples: Iterator[NamedArrays]) -> Any:
    """Returns `model` with its products in 8 bits, and ranges that hold the `examples`.

    Activations are unsigned and weights signed, which is fastest on x86. Without VNNI, that
    processor adds two such products in 16 bits, which saturate unless weights stay within +-64.
    `reduce_range` sees to that.
    """
    _ = onnxruntime.__version__  # So that it is first imported with its telemetry off.
    tools = importlib.import_module("onnxruntime.quantization")
    with tempfile.TemporaryDirectory() as folder, _root_logger_unchanged():
        exact, rounded = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, exact)
        tools.quantize_static(
            exact,
            rounded,
            SimpleNamespace(get_next=lambda: next(examples, None)),
            quant_format=tools.QuantFormat.QDQ,
            nodes_to_quantize=_nodes_to_quantize(model.graph),
            activation_type=tools.QuantType.QUInt8,
            weight_type=tools.QuantType.QInt8,
            per_channel=True,
            reduce_range=True,
        )
        return onnx.load(rounded)


def _nodes_to_quantize(graph: Any) -> list[str]:
    """Names the products with weights, and their followers.

    Attention's own products are slower in 8 bits. They stay exact, as layer norms and decoding do.
    """
    names, rounded, weights = [], set[str](), {each.name for each in graph.initializer}
    for node in graph.node:
        data = node.input[:1] if node.op_type in _TAKE_SETTINGS else node.input
        is_product = node.op_type in _PRODUCTS and node.input[1] in weights
        if is_product or (node.op_type in _FOLLOWERS and rounded.issuperset(data)):
            names.append(node.name)
            rounded.update(node.output)
    return names


@contextmanager
def _root_logger_unchanged() -> Iterator[None]:
    """The quantizer logs to the root logger, which would give that a handler for good."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)


def joined(models: Sequence[Any]) -> Any:
    """Returns a model that runs `models` in turn, as `Exporter.join` says."""
    graph, given = onnx.GraphProto(name="runner"), dict[str, str]()

    def link(source: str, target: str) -> None:
        graph.node.append(onnx.helper.make_node("Identity", [source], [target]))

    graph.input.extend(models[0].graph.input)
    given |= {each.name: each.name for each in graph.input}
    for place, model in enumerate(models):
        prefix = f"part{place}/"
        for each in model.graph.input:
            link(given[each.name], prefix + each.name)
        part = onnx.compose.add_prefix_graph(model.graph, prefix)
        graph.node.extend(part.node)
        graph.initializer.extend(part.initializer)
        given |= {each.name: prefix + each.name for each in model.graph.output}
    graph.output.extend(models[-1].graph.output)
    for each in graph.output:
        link(given[each.name], each.name)
    opsets = {each.domain: each for model in models for each in model.opset_import}
    version = max(model.ir_version for model in models)
    return onnx.helper.make_model(graph, opset_imports=opsets.values(), ir_version=version)
