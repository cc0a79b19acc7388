import copy
import random
from pathlib import Path

import pytest

from runner import Config, UserError
from tests.tools import config_of

SHARED = "a: &a {k: 1, n: {z: 1}}\nb: *a\nc: {<<: *a}\n"


def test_mappings_merge_and_all_else_replaces():
    config = config_of("a: {x: 1, list: [1, 2]}", "a={y: 2, list: [3]}", "a={}")
    assert config["a"] == {"x": 1, "list": [3], "y": 2}
    assert config_of("a: {x: 1}", "a=", "a={y: 2}")["a"] == {"y": 2}


@pytest.mark.parametrize(
    ("word", "key", "expected"),
    [("a.k=2", "k", [2, 2, 1]), ("b={k: 2}", "k", [2, 2, 1]), ("a.n.z=5", "n.z", [5, 5, 5])],
)
def test_an_edit_shows_wherever_yaml_shares_the_mapping(word, key, expected):
    original = config_of(SHARED)
    exported = config_of(original.to_yaml())
    for config in (original.copy(), exported, original):
        assert config["a.k"] == 1
        config.override(word)
        assert [config[f"{name}.{key}"] for name in "abc"] == expected


def test_replacing_a_shared_mapping_leaves_its_aliases():
    config = config_of(SHARED, "a=3")
    assert (config["a"], config["b.k"]) == (3, 1)


def test_own_keys_beat_inherited_ones_and_earlier_bases_beat_later():
    config = config_of("a: &a {x: 1, y: 1}\nb: &b {x: 2, y: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}")
    assert config["c"] == {"x": 1, "y": 3, "z": 2}


def test_dotted_keys_are_paths_at_any_depth():
    config = config_of(
        "a.b: {c.d: 1, items: [0, {e.f: 2}]}\nempty:", "a.b.items.1.k=3", "empty.x=1"
    )
    assert config["a"] == {"b": {"c": {"d": 1}, "items": [0, {"e": {"f": 2}, "k": 3}]}}
    assert config["empty"] == {"x": 1}


def test_merging_onto_a_reference_edits_its_target():
    config = config_of("t: {x: 1}\nr: $(t)\nl: [1]\nm: $(l)", "r={y: 2}", "r.z=3", "t.x=4", "m.0=7")
    assert config["t"] == config["r"] == {"x": 4, "y": 2, "z": 3}
    assert config["l"] == [7]


def test_an_override_splits_at_the_first_equals_sign():
    assert Config("a=b=c", "f=x.yaml")["a"] == "b=c"


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("l.2=1", "list of 2"),
        ("n.x=1", "'n' is 3"),
        ("=1", "needs a key"),
        ("a..b=1", "needs a key"),
    ],
)
def test_impossible_paths_are_refused(word, message):
    with pytest.raises(UserError, match=message):
        config_of("l: [1, 2]\nn: 3", word)


def test_a_mapping_cannot_be_made_to_contain_itself():
    with pytest.raises(UserError, match="contain themselves"):
        config_of("a: &a {k: 1}\na.b: *a")


def test_imports_come_first_in_order_and_relative_to_the_importer():
    Path("sub").mkdir()
    Path("sub/one.yaml").write_text("_import: two.yaml\nx: 1\ny: 1")
    Path("sub/two.yaml").write_text("x: 2\ny: 2\nz: 2")
    config = config_of("x: 0\n_import: [sub/one.yaml, sub/two.yaml, datasets/digits.yaml]")
    assert [config[key] for key in ("x", "y", "z", "dataset.name")] == [0, 2, 2, "digits"]
    assert "_import" not in config


def test_a_missing_import_shows_the_chain():
    Path("middle.yaml").write_text("\n_import: lenet.yaml")
    with pytest.raises(UserError, match=r"(?s)middle.yaml:2: .*lenet5.yaml.*from given.yaml:1"):
        config_of("_import: middle.yaml")


def test_an_import_cycle_is_named():
    Path("other.yaml").write_text("_import: given.yaml")
    with pytest.raises(UserError, match=r"cycle: given.yaml:1 -> other.yaml:1 -> given.yaml"):
        config_of("_import: other.yaml")


def test_python_access():
    config = Config("lenet5.yaml")
    config["system.search_path.dataset"] = [Path("here")]
    assert config["system.search_path.dataset.0"] == "here"
    assert config["system.num_gpus"] == 1
    with pytest.raises(KeyError):
        config["model.nothing"]


def _random_tree(rng, depth=0):
    if depth == 0 or (depth < 4 and rng.random() < 0.5):
        return {rng.choice("abcd"): _random_tree(rng, depth + 1) for _ in range(rng.randint(0, 3))}
    return rng.choice(
        [None, True, -3, 1e-7, 2.5, "no", "1e3", "<<", "é: #", "2020-01-01", [1, [2]]]
    )


def _merged(old, new):
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return copy.deepcopy(new)
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


@pytest.mark.parametrize("seed", range(40))
def test_random_trees_merge_as_a_plain_model_does_and_survive_export(seed):
    rng, config, expected = random.Random(seed), Config(), {}
    for _ in range(4):
        config["tree"] = tree = _random_tree(rng)
        expected = _merged(expected, tree)
    assert config["tree"] == config_of(config.to_yaml())["tree"] == expected
