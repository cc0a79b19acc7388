"""Removing channels: which must go together, and that removing zeros changes no output."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from runner import Config
from runner.config.config import reader_of
from runner.lazy import tf
from runner.net.channels.dead import without_dead_channels
from runner.net.channels.dependencies import Dependencies
from runner.net.context import Mode
from runner.net.forward import declare, forward, outputs_of
from runner.net.modules import Model
from runner.net.network import Network
from runner.roles import Role
from tests.tools import network_of

MODELS = sorted(path.stem for path in (Path(__file__).parents[2] / "models").glob("*.yaml"))
TANGLE = """
name: tangle
layers:
    _conv: &conv {type: convolution, kernel_size: 3, num_outputs: 12}
    stem: {<<: *conv, normalizer_fn: batch_norm}
    left: {<<: *conv, num_outputs: 4}
    right: {<<: *conv, num_outputs: 8, activation_fn: gelu}
    stack: {type: concat, axis: -1}
    sum: {type: add}
    wide: {<<: *conv, num_outputs: 16}
    pair: {<<: *conv, num_groups: 2, num_outputs: 8}
    plain: {<<: *conv, num_outputs: 16}
    many: {<<: *conv, num_groups: 8, num_outputs: 1}
    twice: {type: depthwise_convolution, kernel_size: 3, depth_multiplier: 2}
    excite: {type: squeeze_excitation}
    norms: {<<: *conv, normalizer_fn: group_norm, normalizer_params: {groups: 6}}
    spot: {<<: *conv, num_outputs: 1, activation_fn: sigmoid}
    weigh: {type: mul}
    fold: {type: space_to_depth, block_size: 2}
    tokens: {<<: *conv}
    places: {type: position_embedding, class_token: true}
    attend: {type: attention, num_heads: 4}
    scale: {type: layer_scale}
    first: {type: slice, axis: 1, stop: 3}
    flatten: {type: flatten}
    logits: {type: fully_connected, num_outputs: 5, activation_fn: null}
graph:
    - {from: input, with: stem, to: stem}
    - {from: stem, with: left, to: left}
    - {from: stem, with: right, to: right}
    - {from: [left, right], with: stack, to: stack}
    - {from: [stem, stack], with: [sum, wide, pair, plain, many, twice, excite, norms], to: norms}
    - {from: norms, with: spot, to: spot}
    - from: [spot, norms]
      with: [weigh, fold, tokens, places, attend, scale, first, flatten, logits]
      to: output
"""


def random_arrays(parameters):
    """Values of a size that keeps a deep network's outputs near 1. None is zero."""
    random, arrays = np.random.default_rng(0), {}
    for name, each in parameters.items():
        size = np.prod(each.shape, dtype=int)
        values = np.resize(random.standard_normal(min(size, 9973), "f4"), each.shape)
        if each.role is Role.WEIGHTS:
            arrays[name] = values * np.float32((size / each.shape[-1]) ** -0.5)
        else:
            is_factor = each.role is Role.NORM_SCALE or name.endswith("variance")
            arrays[name] = 1 + 0.1 * abs(values) if is_factor else 0.1 * values
    return arrays


def outputs(network, arrays):
    images = np.random.default_rng(1).normal(size=(2, *network.shapes["input"]))
    read = lambda each: tf.ensure_shape(tf.constant(arrays[each.name]), each.shape)
    tensors, _ = forward(network, {"input": images}, Mode(read))
    return outputs_of(network, tensors)["output"].numpy()


def check_removal(network, parameters):
    """Zeroes what makes a third of each group's channels, and then removes those."""
    dependencies, random = Dependencies(network, parameters), np.random.default_rng(2)
    kept, arrays = dependencies.all_units(), random_arrays(parameters)
    for group in dependencies.groups:
        kept[random.choice(group.units, len(group.units) // 3, replace=False)] = False
    whole = outputs(network, arrays)
    for each in dependencies.axes:
        if not each.is_read and not each.variable.endswith("variance"):
            np.moveaxis(arrays[each.variable], each.axis, 0)[~kept[each.units]] = 0
    narrow = dependencies.narrow_arrays(arrays, kept)
    found, expected = outputs(dependencies.narrow_network(kept), narrow), outputs(network, arrays)
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
    assert sum(each.size for each in narrow.values()) == dependencies.count_weights(kept)
    if dependencies.groups:
        assert abs(whole - expected).max() > 1e-3 * abs(expected).max()
    return dependencies


def shipped_network(name):
    config = Config(f"{name}.yaml", "dataset.task.num_classes=7")
    side = {"alexnet": 64, "dinov2_small": 28}.get(name, 32)
    return Network.of(Model.read(reader_of(config).root.child("model")), {"input": (side, side, 3)})


@pytest.mark.parametrize("name", MODELS)
def test_removing_zero_channels_of_a_shipped_network_changes_no_output(name):
    network = shipped_network(name)
    dependencies = check_removal(network, declare(network, 1))
    assert dependencies.groups or name == "fashion_gated"


def test_channels_are_followed_through_every_kind_of_join():
    network = network_of(yaml.safe_load(TANGLE))
    dependencies = check_removal(network, declare(network, 1))
    found = {
        tuple(name.removeprefix("tangle/") for name in each.layers): (len(each.units), each.size)
        for each in dependencies.groups
    }
    assert found == {
        ("stem", "left"): (4, 1),
        ("stem", "right"): (8, 1),
        ("wide",): (8, 2),
        ("pair",): (8, 2),
        ("plain", "many"): (8, 2),
        ("excite",): (4, 1),
        ("norms",): (6, 2),
        ("tokens", "places", "attend"): (12, 1),
        ("attend",): (4, 3),
    }
    assert not dependencies.rigid_layers


def chain(*layers):
    named = {f"l{index}": each for index, each in enumerate(layers)}
    text = ", ".join(f"{name}: {{{each}}}" for name, each in named.items())
    graph = f"{{from: input, with: [{', '.join(named)}], to: output}}"
    return network_of(f"model: {{layers: {{{text}}}, graph: {graph}}}")


CONV = "type: convolution, kernel_size: 3, num_outputs: 8"


@pytest.mark.parametrize(
    "layer",
    [
        "type: layer_normalization",
        "type: local_response_normalization",
        "type: activation, mode: softmax",
        "type: hadamard",
        "type: zipf",
        "type: slice, axis: 3, start: 1",
    ],
)
def test_a_layer_that_mixes_channels_keeps_them_and_is_named(layer):
    network = chain(CONV, layer, CONV, CONV)
    dependencies = check_removal(network, declare(network, 1))
    assert [each.layers for each in dependencies.groups] == [("net/l2",)]
    assert dependencies.rigid_layers == ["net/l1"]


@pytest.mark.parametrize(
    ("between", "bias", "left"),
    [
        ("type: identity", -1, 3),
        ("type: identity", 1, 4),  # One channel stays, to give the next layer a border.
        ("type: max_pool, kernel_size: 2", 1, 4),
        ("type: depthwise_convolution, kernel_size: 3, activation_fn: tanh", -1, 4),
        ("type: depthwise_convolution, kernel_size: 3, activation_fn: tanh", 1, 8),
        ("type: squeeze_excitation", -1, 3),
        ("type: squeeze_excitation", 1, 7),  # The gate makes all but zero depend on the image.
        ("type: squeeze_excitation, gate_fn: {type: leaky_relu, alpha: 0}", 1, 7),
    ],
)
def test_channels_whose_filters_are_zero_go_if_that_changes_nothing(between, bias, left):
    network = chain(CONV, between, CONV)
    arrays = random_arrays(declare(network, 1))
    arrays["net/l0/weights"][..., 3:] = 0
    arrays["net/l0/biases"] = bias * np.arange(8, dtype="f4") * (np.arange(8) != 3)
    if "gate_fn" in between:  # On noise this gate stays shut, but another image may open it.
        arrays["net/l1/expand/biases"][:] = -50
    narrow, values = without_dead_channels(network, arrays)
    assert narrow.shapes["net/l0"][-1] == left
    np.testing.assert_allclose(outputs(narrow, values), outputs(network, arrays), atol=1e-4)
