"""Shapes, costs and mistakes, which need no running graph."""

import pytest

from runner import UserError
from runner.net.forward import declare
from runner.net.layers import Cost
from tests.tools import network_of

CONV = {"type": "convolution", "kernel_size": 3, "num_outputs": 2}
MIXED = {"type": "hadamard_convolution", "kernel_size": 3, "normalizer_fn": None}


def chain(*layers, shape=(5, 5, 4)):
    named = {f"l{index}": layer for index, layer in enumerate(layers)}
    graph = {"from": "input", "with": list(named), "to": "output"}
    return network_of({"layers": named, "graph": graph}, shape)


@pytest.mark.parametrize(
    ("layer", "cost"),
    [
        (CONV, Cost(25 * 2 * 9 * 4, 9 * 4 * 2 + 2, 150)),
        ({**CONV, "num_groups": 2}, Cost(25 * 4 * 9 * 2, 9 * 2 * 4 + 4, 200)),
        ({"type": "depthwise_convolution", "kernel_size": 3}, Cost(25 * 4 * 9, 9 * 4, 100)),
        ({"type": "attention", "num_heads": 2}, Cost(25 * 64 + 2 * 625 * 4, 64, 200 + 2 * 625)),
        ({"type": "position_embedding"}, Cost(0, 100, 100)),
        (MIXED, None),
    ],
)
def test_costs(layer, cost):
    network = chain(layer)
    assert network.cost(network.nodes[-1]) == cost


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([{**CONV, "num_groups": 3}], "4 channels into 3 groups"),
        ([{**CONV, "use_bias": False}], "'use_bias' needs 'num_groups'"),
        ([{**CONV, "num_groups": 1, "strid": 2}], "no setting 'strid'.*'stride'"),
        ([{**CONV, "normalizer_fn": "group_norm"}], "2 channels in 32 groups"),
        ([{"type": "group_normalization", "groups": 3}], "divisor of 4"),
        ([{"type": "pad"}], "needs 'padding'"),
        ([{"type": "pad", "padding": "same"}], "number of pixels"),
        ([{"type": "crop", "cropping": [[2, 3], 0]}], "leaves nothing"),
        ([{"type": "space_to_depth", "block_size": 2}], "squares of 2 x 2"),
        ([{"type": "reduce_mean", "axis": 0}], "Axis 0 is the batch"),
        ([{"type": "reduce_mean", "axis": [3, -1]}], "twice"),
        ([{"type": "reduce_mean", "axis": [1, 2, 3]}, {"type": "softmax"}], "axis of channels"),
        ([{"type": "flatten"}, {"type": "local_response_normalization"}], "needs images"),
        ([{"type": "flatten"}, {"type": "hadamard"}], "100 channels.*power of two"),
        ([{**MIXED, "num_outputs": 2}], "2 channels of 4"),
        ([{**MIXED, "num_outputs": 12}], "power of two"),
        ([{"type": "attention", "num_heads": 3}], "4 channels among 3 heads"),
        ([{"type": "pad", "padding": 200}, {"type": "attention", "num_heads": 1}], "limit"),
        ([{"type": "flatten"}, {"type": "position_embedding"}], "N x tokens x channels"),
    ],
)
def test_mistakes_name_the_layer(layers, message):
    with pytest.raises(UserError, match=rf"layer '(net/)?l{len(layers) - 1}'.*{message}"):
        chain(*layers)


def test_a_grouped_convolution_only_warns_of_extras(caplog):
    network = chain({**CONV, "num_groups": 2, "padding": "valid", "rate": 2, "scope": "x"})
    assert network.shapes["net/l0"] == (3, 3, 4)
    assert "no setting 'scope'" in caplog.text
    assert "no 'rate'" in caplog.text


def test_two_scaled_hadamards_cannot_share_a_module():
    scaled = {"type": "hadamard", "variable_scales": True}
    with pytest.raises(UserError, match=r"'net/l0' and 'net/l1' both need .*'net/channel_scale'"):
        declare(chain(scaled, scaled), 1)
