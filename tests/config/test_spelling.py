"""A setting's type decides how its text is read."""

import json
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from runner import Config, UserError
from runner.checkpoint import writer
from runner.checkpoint.folder import RunFolder
from runner.cli.plan import plan
from runner.config.config import reader_of
from runner.config.language import arith, syntax
from runner.config.settings import Settings, setting
from runner.config.types import Many
from runner.errors import DEFAULT
from runner.experiment.experiment import Experiment
from runner.training.settings import TrainSettings
from tests.tools import DATA, config_of, network_of

LOOKALIKES = [
    "0123",
    "695e0514",
    "1.10",
    "2024_01",
    "no",
    "On",
    "0x1F",
    "1:30",
    "+5",
    ".inf",
    "0b_",
]
ODD = ["batch #2", "#1", "run: 2", "a: b: c", "C:", "*.png", "&x", "!logits", "!a b", "%d", "@home"]
ODD += ["'90s", "it's", '"a" b', "[old]/photos", "{a}", "{a,b}/c", "- x", "---", "|", "? x", "<<"]


class Texts(Settings):
    one: str = setting("", "")
    many: Many[str] = setting((), "")


def texts(config):
    found = Texts.read(reader_of(config).root.child("texts"))
    return found.one, found.many


@pytest.mark.parametrize("text", LOOKALIKES)
def test_text_keeps_its_spelling_in_files_references_and_exports(text):
    config = config_of(f"_v: {text}\ntexts: {{one: {text}, many: [{text}, $(_v), v$(_v)]}}")
    before = config.to_yaml()
    expected = text, (text, text, f"v{text}")
    assert texts(config) == texts(config_of(before)) == expected
    assert texts(config_of(config.to_yaml())) == expected
    assert yaml.safe_load(config.to_yaml().replace(f"_v: {text}", ""))["texts"]["one"] == text


@pytest.mark.parametrize("text", [*LOOKALIKES, *ODD, "1e-3", "true"])
def test_an_override_arrives_whole(text):
    config = Config(f"texts.one={text}", f"texts.many={text}", f"dataset.name={text}")
    many = ("x",) if text == "- x" else (text,)
    assert texts(config) == texts(config_of(config.to_yaml())) == (text, many)
    assert config["dataset.name"] == yaml.safe_load(config.to_yaml())["dataset"]["name"] == text


def test_an_override_may_still_be_yaml():
    config = Config("a=[x #1, 2]", "b=k: 1", "c='no'", "d=!arith 1 + 2", "texts.one=[old]")
    assert [config[key] for key in "abcd"] == [["x #1", 2], {"k": 1}, "no", 3]
    assert texts(config)[0] == "[old]"
    for word, message in [("a=[1, 2", "broken YAML"), ("a=!arit 1", "Did you mean '!arith'")]:
        with pytest.raises(UserError, match=message):
            Config(word)


def test_the_run_folder_is_spelled_as_the_names_are(tiny):
    experiment = Experiment.of(Config("tiny.yaml", "model.name=0123", "dataset.name=695e0514"))
    assert experiment.run_folder.path == Path("checkpoints/0123/695e0514")
    assert experiment.network.name == "0123"
    system = Experiment(Config("system.search_path.checkpoint=2024_01")).system
    assert system.search_path.checkpoint.save == ("2024_01",)
    dataset = Experiment(Config("folder.yaml", "dataset.path=2024_01")).dataset
    assert (dataset.name, dataset.path.train) == ("2024_01", ("2024_01",))


def test_what_was_no_name_reads_as_before():
    config = config_of("a: 1e-3\nb: true\nc: 1.10\nd: $(a)_$(b)\ne: !arith $(c) * 2\nf: $(c)")
    assert [config[key] for key in "def"] == ["0.001_True", 2.2, 1.1]
    assert yaml.safe_load(config.to_yaml().replace("!arith", ""))["a"] == 0.001
    assert Experiment(Config("system.checkpoint.load=no")).system.checkpoint.load is None
    model = "model: {layers: {1_1: {type: flatten}}, graph: {from: input, with: 1_1, to: output}}"
    assert [node.name for node in network_of(model).nodes] == ["net/11"]


@pytest.mark.parametrize("key", ["learning_rate: 0.05", "ema: 0.99", "early_stopping: 3"])
def test_a_quoted_number_is_a_number(key):
    quoted = key.replace(": ", ": '") + "'"
    found = [
        Experiment(config_of(f"train.{each}")).section(TrainSettings) for each in (key, quoted)
    ]
    assert repr(found[0]) == repr(found[1])


@pytest.mark.parametrize(("conventions", "warns"), [(1, True), (2, False)])
def test_a_run_that_the_first_release_spelled_otherwise_is_named(tiny, caplog, conventions, warns):
    state = RunFolder(next(DATA.rglob("checkpoint-*.hdf5")).parent).latest()
    state = replace(state, metadata=replace(state.metadata, conventions=conventions))
    writer.store(RunFolder("checkpoints/83/1.1"), "saved", state)
    line = ["tiny.yaml", "model.name=0123", "dataset.name=1.10", "train"]
    plan(line, allow_code=False)
    assert ("set model.name=83 dataset.name=1.1 to go on" in caplog.text) == warns
    caplog.clear()
    shutil.copytree("checkpoints/83/1.1", "checkpoints/0123/1.10")
    plan(line, allow_code=False)
    assert not caplog.text


@pytest.mark.parametrize("name", ["../out", "a/../../b", "/tmp/x", "..", "$(_up)/x"])
def test_a_name_cannot_leave_its_folder(name):
    with pytest.raises(UserError, match=r"given.yaml:2: dataset.name cannot be"):
        _ = Experiment(config_of(f"_up: ..\ndataset.name: {name}")).system


def test_a_name_may_hold_slashes_and_dots():
    assert Config("dataset.name=team/v1..2")["dataset.name"] == "team/v1..2"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("own.yaml digits.yaml", (7, 32)),
        ("digits.yaml own.yaml", (7, 32)),
        ("resnet50_90_epochs.yaml cifar100.yaml", (90, 128)),
        ("system.batch_size_per_gpu=256 digits.yaml", (10, 256)),
        ("digits.yaml mnist.yaml", (12, 128)),
        ("own.yaml imports.yaml", (7, 5)),
        ("own.yaml resnet50_90_epochs.yaml", (90, 256)),
    ],
)
def test_a_shipped_datasets_epochs_and_batch_size_are_defaults(words, expected):
    Path("own.yaml").write_text("system.max_epochs: 7")
    Path("imports.yaml").write_text("_import: digits.yaml\nsystem.batch_size_per_gpu: 5")
    config = Config(*words.split())
    for each in (config, config_of(config.to_yaml())):
        assert (each["system.max_epochs"], each["system.batch_size_per_gpu"]) == expected


PIECES = [*"0018.._-+e:#*&!%@`'\"[]{},|>?~=\\/ \t\né鸸\x85\u2028\ufeff\x07\udce9", "no", ": ", "0x"]


def random_texts(seed, count=60):
    rng = random.Random(seed)
    return ["".join(rng.choices(PIECES, k=rng.randint(1, 6))) for _ in range(count)]


@pytest.mark.parametrize("seed", range(3))
def test_any_text_survives_export(seed):
    many = [*random_texts(seed, 200), " ".join(random_texts(seed))]
    config = Config()
    config["texts"] = {"many": many}
    assert texts(config_of(config.to_yaml()))[1] == tuple(many)


@pytest.mark.parametrize("seed", range(3))
def test_any_override_is_read_or_refused_and_survives_export(seed):
    config, expected = Config(), {}
    for index, text in enumerate(random_texts(seed, 120)):
        is_plain = text.strip()[:1] not in "[{'\"~" and "\n" not in text and "!!" not in text
        try:
            config.override(f"k{index}.one={text}")
            expected[f"k{index}"] = Texts.read(reader_of(config).root.child(f"k{index}")).one
        except UserError:
            assert not is_plain, text
            continue
        assert expected[f"k{index}"] == text.strip() or not is_plain
    root = reader_of(config_of(config.to_yaml())).root
    assert {key: Texts.read(root.child(key)).one for key in expected} == expected


@pytest.mark.parametrize("seed", range(3))
def test_json_reads_as_json_does(seed):
    rng = random.Random(seed)
    data = [*random_texts(seed), *(rng.random() * 10 ** rng.randint(-30, 30) for _ in range(40))]
    assert Config(f"a={json.dumps(data)}")["a"] == syntax.parse(json.dumps(data), DEFAULT) == data


def random_expression(rng, depth):
    if not depth:
        return rng.choice(["0", "3", "-2", "0.5", "1e3", "True"])
    a, b, c = (random_expression(rng, rng.randrange(depth)) for _ in range(3))
    operator = rng.choice(["+", "-", "*", "/", "//", "%", "<", "=="])
    forms = f"{a} {operator} {b}", f"({a} {operator} {b})", f"({a} if {b} else {c})"
    return rng.choice([*forms, f"max({a}, {b})", f"[{a}, {b}][-1]", f"abs({a}) ** 2"])


@pytest.mark.parametrize("seed", range(3))
def test_arith_agrees_with_python_or_refuses(seed):
    rng = random.Random(seed)
    for text in (random_expression(rng, 4) for _ in range(100)):
        try:
            assert arith.evaluate(text) == eval(text), text
        except ValueError as error:
            assert "zero" in str(error), text
        mangled = list(text)
        mangled[rng.randrange(len(text))] = rng.choice(PIECES)
        try:
            arith.evaluate("".join(mangled))
        except ValueError as error:
            assert str(error)
