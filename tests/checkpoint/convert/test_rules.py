"""The rename and permute rules."""

from pathlib import Path

import numpy as np
import pytest

from runner import Config, UserError
from runner.checkpoint.convert.calls import CALLS
from runner.experiment.experiment import Experiment
from tests.tools import config_of

X = np.arange(6).reshape(1, 2, 3)
CASES = [
    ("transpose", "axes: [2, 0, -2]", X.transpose(2, 0, 1)),
    ("transpose", "", X.T),
    ("reshape", "newshape: [3, -1]", X.reshape(3, 2)),
    ("reshape", "shape: 6, order: F", X.ravel("F")),
    ("squeeze", "axis: 0", X[0]),
    ("expand_dims", "axis: -1", X[..., None]),
    ("flip", "axis: 2", X[..., ::-1]),
    ("swapaxes", "axis1: 0, axis2: 1", X.swapaxes(0, 1)),
    ("moveaxis", "source: 0, destination: 2", X.transpose(1, 2, 0)),
    ("ravel", "", X.ravel()),
]


def rules_of(text):
    return Experiment(config_of(f"convert:\n    {text}")).conversion.all_rules()


def test_each_renaming_works_on_the_result_of_the_one_before():
    rules = rules_of(r"rename: {'^layer(\d)\.': 'conv\1.', '\.': /, 'conv2/b': null, '^': net/}")
    assert rules.rename.apply(["layer1.w", "layer2.b", "fc.w"]) == {
        "net/conv1/w": "layer1.w",
        "net/fc/w": "fc.w",
    }


def test_dots_in_keys_are_literal():
    rules = rules_of("{rename: {a.b: c.d}, permute: {c.d: [{type: ravel}]}}")
    assert rules.rename.apply(["a.b"]) == {"c.d": "a.b"}
    assert rules.permute.apply("c.d", X).shape == (6,)


def test_a_collision_names_both_tensors_and_the_rule():
    with pytest.raises(UserError, match=r"given.yaml:2.* both 'a1' and 'a2' into 'a'"):
        rules_of(r"rename: {'\d': ''}").rename.apply(["a1", "a2"])


def test_every_call_has_a_case():
    assert {name for name, *_ in CASES} == set(CALLS)


@pytest.mark.parametrize(("name", "settings", "expected"), CASES)
def test_calls_do_as_numpy_does(name, settings, expected):
    rules = rules_of(f"permute: {{3: [{{type: {name}, {settings}}}]}}")
    np.testing.assert_array_equal(rules.permute.apply("w", X), expected, strict=True)


def test_a_name_goes_before_a_rank_and_calls_go_in_order():
    rules = rules_of(
        "permute: {3: [{type: ravel}], kept: [], w: [{type: squeeze}, {type: transpose}]}"
    )
    shapes = [rules.permute.apply(name, X).shape for name in ("other", "kept", "w")]
    assert shapes == [(6,), (1, 2, 3), (3, 2)]
    assert rules.permute.apply("other", X[0]).shape == (2, 3)


def test_a_call_that_fails_names_the_tensor():
    with pytest.raises(UserError, match=r"given.yaml:2.*reshape fails on w, of shape \[1, 2, 3\]"):
        rules_of("permute: {w: [{type: reshape, shape: [4]}]}").permute.apply("w", X)


def test_a_rules_file_comes_first():
    Path("rules.yaml").write_text("rename: {a.x: b}\npermute: {3: [{type: ravel}], w: []}")
    rules = rules_of("{rules: rules.yaml, rename: {b: c}, permute: {w: [{type: squeeze}]}}")
    assert rules.rename.apply(["a.x"]) == {"c": "a.x"}
    assert [rules.permute.apply(name, X).shape for name in "vw"] == [(6,), (2, 3)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rename: {'(': a}", "cannot rename"),
        (r"rename: {a: '\1'}", "invalid group reference"),
        ("rename: {a: [b]}", "must be text, or null"),
        ("rename: [a, b]", "rename.* should be a mapping"),
        ("permute: transpose", "permute.* should be a mapping"),
        ("permute: {2: [1, 0]}", "takes a list of calls"),
        ("permute: {2: [{type: transpos}]}", "Did you mean 'transpose'"),
        ("permute: {2: [{type: load}]}", "permute call"),
        ("permute: {2: [{type: transpose, axis: [1, 0]}]}", "Did you mean 'axes'"),
        ("permute: {2: [{type: transpose, axes: [1, 1]}]}", "each of 0 to 1 once"),
        ("permute: {4: [{type: transpose, axes: [1, 0]}]}", "Give 4 axes"),
        ("permute: {2: [{type: reshape}]}", "either 'shape' or 'newshape'"),
        ("rules: absent.yaml", "no rules file absent.yaml"),
    ],
)
def test_mistakes_are_found_at_their_line(text, message):
    with pytest.raises(UserError, match=f"given.yaml:2.*{message}"):
        rules_of(text)


def test_a_rules_file_must_hold_rules():
    with pytest.raises(UserError, match="needs 'rename' or 'permute'"):
        rules_of("rules: given.yaml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("conv1.weight", "conv1/weights"),
        ("bn1.running_var", "conv1/BatchNorm/moving_variance"),
        ("layer3.5.bn3.weight", "stage3/block5/conv3/BatchNorm/gamma"),
        ("layer2.0.downsample.0.weight", "stage2/block0/project/weights"),
        ("layer2.0.downsample.1.bias", "stage2/block0/project/BatchNorm/beta"),
        ("fc.bias", "logits/biases"),
    ],
)
def test_the_shipped_rules_for_timm(old, new):
    rename = Experiment(Config("timm_resnet50.yaml")).conversion.rename
    assert rename.apply([old, "bn1.num_batches_tracked"]) == {f"timm_resnet50/{new}": old}
