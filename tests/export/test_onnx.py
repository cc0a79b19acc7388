from collections import Counter

import numpy as np
import onnx
import pytest

pytestmark = pytest.mark.grappler(False)

PADDED = (
    "tiny.yaml model.layers.conv.padding=2 model.layers.conv.normalizer_fn=batch_norm "
    "model.layers.pool.kernel_size=3 model.layers.pool.padding=1 export.format=onnx"
)


def ops_of(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def test_padding_and_batch_norm_are_folded_where_that_changes_nothing(cli, tiny):
    line = f"{PADDED} system.checkpoint.load="
    cli(line, "export-model")
    assert not ops_of("exports/tiny.onnx").keys() & {"Pad", "BatchNormalization", "Mul"}
    cli(line, "model.layers.conv.activation_fn=null", "export-model")
    assert ops_of("exports/tiny.onnx")["Pad"] == 1  # Its zeros can beat negative values.


def test_int8_scores_as_the_network_does_and_cannot_saturate(cli, tiny):
    words = "train eval export.int8=true export-model eval.model=exports/tiny.int8.onnx eval"
    result = cli(f"{PADDED} {words}")
    own, files = (float(x.split()[1][:-1]) for x in result.out.splitlines() if x.startswith("top1"))
    assert abs(own - files) < 5

    graph = onnx.load("exports/tiny.int8.onnx").graph
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    makers = {node.output[0]: node for node in graph.node}
    products = [node for node in graph.node if node.op_type in ("Conv", "MatMul", "Gemm")]
    assert len(products) == 2
    for node in products:
        activations, weights = (makers[name] for name in node.input[:2])
        assert arrays[activations.input[2]].dtype == np.uint8
        levels = arrays[weights.input[0]]
        assert levels.dtype == np.int8
        # Without VNNI, two products of an activation and a weight are added in 16 bits.
        assert 2**14 < 2 * 255 * abs(levels.astype(int)).max() < 2**15
