"""What a slimmer, a filter pruner or a low-rank overrider has removed leaves the export."""

from pathlib import Path

import onnx
import pytest
import yaml
from onnx import numpy_helper

pytestmark = pytest.mark.grappler(False)

MODEL = """
model: null
model.name: net
model.layers:
    _conv: &conv
        type: convolution
        kernel_size: 3
        num_outputs: 16
        normalizer_fn: batch_norm
        normalizer_params: {scale: true, decay: 0.5}
    first: {<<: *conv}
    second: {<<: *conv}
    third: {<<: *conv}
    add: {type: add}
    flat: {type: flatten}
    logits: {type: fully_connected, num_outputs: 3, activation_fn: null}
model.graph:
    - {from: input, with: [first, second], to: second}
    - {from: second, with: third, to: third}
    - {from: [second, third], with: [add, flat, logits], to: output}
"""
SLIMMER = "activation: {type: network_slimmer, density: 0.5, global_threshold: false}"
PRUNER = "weights: {type: filter_pruner, density: 0.5}"


def exported(cli, layer, overrider):
    """Returns the filters' numbers in the export, and the MACs of the convolutions in `info`."""
    rule = f"compress.rules.one: {{layers: {layer}, overrider: {{{overrider}}}}}"
    Path("net.yaml").write_text(MODEL + rule)
    line = "tiny.yaml net.yaml train overriders-update system.info.plumbing=true eval info"
    cli(f"{line} export.format=onnx export-model")  # It checks that the outputs are the same.
    stored = map(numpy_helper.to_array, onnx.load("exports/net.onnx").graph.initializer)
    layers = yaml.safe_load(Path("info.yaml").read_text())["layers"]["items"]
    return sum(x.size for x in stored if x.ndim == 4 and x.size > 16), sum(
        x["macs"] for x in layers[:3]
    )


@pytest.mark.parametrize(
    ("layer", "overrider", "left"),
    [("first", SLIMMER, 8), ("first", PRUNER, 9), ("third", SLIMMER, 16)],
    ids=["slimmed", "pruned but for one constant", "fed by the shortcut"],
)
def test_info_counts_as_saved_what_the_export_has_lost(tiny, cli, layer, overrider, left):
    weights, macs = exported(cli, layer, overrider)
    assert weights == 9 * (left + left * 16 + 16 * 16)
    assert macs == 6 * 6 * weights


def test_a_layer_of_low_rank_is_exported_as_two(tiny, cli):
    """A rank of 2 for [3 * 16, 3 * 16] leaves the filters, as [3 * 3 * 16, 16], a rank of 6."""
    weights, _ = exported(cli, "third", "weights: {type: low_rank, ranks: 46}")
    assert weights == 9 * (16 + 16 * 16) + 9 * 16 * 6 + 6 * 16
