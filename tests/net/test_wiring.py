import pytest

from runner import UserError
from runner.net.forward import declare
from tests.tools import network_of

NESTED = """
_wide: 6
model:
    layers:
        _unit: &unit
            type: module
            kwargs: {width: null, end: plain, padding: 3}
            layers:
                conv: {type: convolution, kernel_size: ^(padding), num_outputs: !arith 2 * ^(width)}
                end_plain: {type: identity}
                end_True: {type: softmax}
            graph: {from: input, with: [conv, end_^(end)], to: output}
        outer:
            type: module
            kwargs: {width: 1}
            width: !arith $(_wide) - 1
            inputs: [x, unused]
            outputs: y
            layers:
                first: {<<: *unit, width: ^(width)}
                second: {<<: *unit, width: !arith ^(width) + 1, end: true}
            graph: {from: x, with: [first, second], to: y}
        ignored: {type: nonsense}
        dead: {type: add, padding: wrong}
    graph:
        - {from: [input, spare], with: outer, to: outer}
        - {from: outer, to: output}
        - {from: input, with: ignored, to: spare}
        - {from: [input, outer], with: dead, to: nowhere}
"""


def test_modules_nest_and_only_what_leads_to_the_output_is_built():
    network = network_of(NESTED)
    assert [(node.name, network.shapes[node.name]) for node in network.nodes] == [
        ("net/outer/first/conv", (8, 8, 10)),
        ("net/outer/first/end_plain", (8, 8, 10)),
        ("net/outer/second/conv", (8, 8, 12)),
        ("net/outer/second/end_True", (8, 8, 12)),
    ]
    assert declare(network, 1)["net/outer/second/conv/weights"].shape == (3, 3, 10, 12)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("width: ^(width)}", "widht: 1}", r"given.yaml:20: module .* no setting 'widht'.*'width'"),
        ("2 * ^(width)", "^(wdth)", r"given.yaml:9: \^\(wdth\) is not among"),
        ("[x, unused]", "[x]", "has the inputs"),
        ("to: y", "to: [y, z]", "'to' takes one name"),
        ("[first, second]", "[first, secnd]", "no layer is named 'secnd'. Did you mean 'second'"),
        ("[first, second]", "[first, first]", "'first' is produced twice"),
        ("from: x,", "from: second,", "cycle: .*first"),
        ("from: outer, to", "from: outr, to", "no path to 'output'.*Did you mean 'outer'"),
        ("to: nowhere", "to: output", "'output' is produced twice: here, and at given.yaml:27"),
        ("end_plain: {type: identity}", "end_plain: $(model.layers._unit)", "contain itself"),
    ],
)
def test_mistakes_in_wiring(old, new, message):
    with pytest.raises(UserError, match=message):
        network_of(NESTED.replace(old, new))


def _stacked(order, *more):
    layers = {name: {"type": "identity"} for name in "meld"} | {
        "cat": {"type": "concat", "axis": 3}
    }
    graph = [
        {"from": "input", "with": "m", "to": "m"},
        {"from": "m", "with": "e", "to": "e"},
        {"from": "m", "with": "l", "to": "l"},
        {"from": list(order), "with": "cat", "to": "output"},
        *more,
    ]
    return "".join(
        name[-1] for name in network_of({"layers": layers, "graph": graph}).nodes[-1].inputs
    )


def test_concat_stacks_in_mayos_order(caplog):
    assert _stacked("mel") == "mel"
    assert not caplog.text
    assert _stacked("lem") == "mel"
    assert "stacks m, e, l" in caplog.text
    assert _stacked("elm", {"from": "e", "with": "d", "to": "nowhere"}) == "mle"


def test_shapes_that_do_not_fit_name_the_layer_its_line_and_the_shapes():
    text = """model:
    layers:
        conv: {type: convolution, kernel_size: 1, num_outputs: 5}
        sum: {type: add}
    graph: [{from: input, with: conv, to: c}, {from: [input, c], with: sum, to: output}]"""
    with pytest.raises(UserError, match=r"yaml:4: layer 'net/sum' .*8 x 8 x 3 and N x 8 x 8 x 5"):
        network_of(text)


def test_a_long_chain_needs_no_deep_stack():
    names = [f"l{index}" for index in range(2000)]
    layers = {name: {"type": "identity"} for name in names}
    network = network_of(
        {"layers": layers, "graph": {"from": "input", "with": names, "to": "output"}}
    )
    assert len(network.nodes) == 2000
