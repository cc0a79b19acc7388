import random
from pathlib import Path

import pytest

from runner import Config, UserError, shipped
from tests.tools import config_of


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("1.5E3", 1500.0),
        ("'1e-3'", "1e-3"),
        ("no", False),
        ("y", "y"),
        ("", None),
        ("2026-01-02", "2026-01-02"),
        ("=", "="),
    ],
)
def test_scalars(text, value):
    assert config_of(f"a: {text}")["a"] == Config(f"a={text}")["a"] == value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(encoding, newline):
    Path("A.YML").write_bytes(
        f"---{newline}a: é{newline}b: [1,{newline} 2]{newline}".encode(encoding)
    )
    assert [Config("A.YML")[key] for key in "ab"] == ["é", [1, 2]]


def test_another_encoding_is_named():
    Path("a.yaml").write_bytes("a: 1\nb: é\n".encode("latin-1"))
    with pytest.raises(UserError, match=r"a.yaml:2: .*Save the file as UTF-8"):
        Config("a.yaml")


@pytest.mark.parametrize("text", ["", "# nothing", "---\n"])
def test_an_empty_file_merges_nothing(text):
    assert config_of(text).to_yaml() == Config().to_yaml()


def test_a_repeated_key_warns_with_both_lines(caplog):
    assert config_of("a: 1\nb: 2\na: 3")["a"] == 3
    assert "given.yaml:3: 'a' repeats the key at given.yaml:1" in caplog.text


BOMB = "a0: &a0 [1, 1]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [1\nc: 2", "given.yaml:3: broken YAML.*line 2"),
        ("a:\n\tb: 1", "given.yaml:2: .*no tabs"),
        ("a: *b", "given.yaml:1: .*no anchor"),
        ("a: &a [*a]", "no anchor that is complete"),
        ("a: !arit 1", "Did you mean '!arith'"),
        ("a: !!python/object/apply:os.getcwd []", "cannot stand on a list"),
        ("a: 1\n---\nb: 2", "given.yaml:3: a second YAML document"),
        ("a:\u00a01\nb: 2", "Line 1 holds a no-break space"),
        ("- 1", "must hold 'key: value' pairs"),
        ("a: \0", "control character"),
        pytest.param("a: " + "[" * 5000, "more than 100 levels", id="deep"),
        pytest.param(".".join("a" * 200) + ": 1", "more than 100 levels", id="long path"),
        pytest.param("#" * 2**21, "larger than the limit", id="large"),
        pytest.param(BOMB, "aliases expand to more than", id="aliases"),
    ],
)
def test_bad_files_are_refused_at_their_line(text, message):
    with pytest.raises(UserError, match=message):
        config_of(text)


@pytest.mark.parametrize("seed", range(10))
def test_a_mangled_file_is_read_or_refused_and_never_crashes(seed):
    rng, outcomes = random.Random(seed), set()
    original = shipped.find("lenet5.yaml").read_text()
    for _ in range(30):
        text = list(original)
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice([*"{}[]:,&*!$^()<-'\"\n .1x", "", "<<"])
        try:
            outcomes.add(type(config_of("".join(text), "dataset.task.num_classes=3")["model"]))
        except (UserError, KeyError):
            outcomes.add(UserError)
    assert {dict, UserError} <= outcomes
