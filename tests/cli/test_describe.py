import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest

from runner import shipped
from runner.cli.describe import reference
from runner.config.language import syntax
from runner.config.language.tree import Tagged
from runner.errors import DEFAULT
from tests.tools import once


def test_explain_says_who_set_a_value_and_what_it_replaced(cli, tiny):
    out = cli("tiny.yaml system.max_epochs=5 train.label_smoothing=0 explain").out
    assert (
        "system.max_epochs: 5  # argument 'system.max_epochs=5'\n"
        "    replaces 2  # tiny.yaml:19\n"
        "    replaces 900  # default\n"
    ) in out
    assert "num_outputs: $(dataset.task.num_classes) -> 3  # tiny.yaml:16" in out
    assert "system.seed" not in out and "label_smoothing" not in out


def test_explain_narrows(cli, tiny):
    assert len(cli("tiny.yaml explain.key=train explain").out.splitlines()) == 2
    assert "Nothing here differs" in cli("tiny.yaml explain.key=export explain").out
    assert "default is 1" in cli("tiny.yaml explain.key=train.accumulate explain").out
    assert "Did you mean 'train'" in cli("tiny.yaml explain.key=trian explain", status=2).err


def test_check_needs_no_data(cli):
    assert cli("resnet18.yaml imagenet.yaml prune.yaml check").out == "ok\n"
    assert (
        "no setting 'kernal'"
        in cli("lenet5.yaml mnist.yaml model.layers.conv0.kernal=3 check", status=2).err
    )


def test_the_quick_actions_need_no_tensorflow(cli, tiny):
    once(cli, "tiny.yaml train")
    program = (
        "import sys; from runner.cli.main import main;"
        "words = 'tiny.yaml explain check schema runs report'.split();"
        "sys.exit(main(words) or bool({'tensorflow', 'numpy'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def as_an_editor_reads(text):
    data = syntax.parse(text, DEFAULT)
    return json.loads(
        json.dumps(data, default=lambda tagged: isinstance(tagged, Tagged) and tagged.text)
    )


def test_the_schema_takes_every_shipped_file_and_catches_mistakes(cli):
    cli("schema")
    schema = json.loads(Path("runner.schema.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    validator = jsonschema.Draft7Validator(schema)
    assert list(shipped.files())
    for path in shipped.files():
        validator.validate(as_an_editor_reads(path.read_text()))
    for mistake in (
        "system: {num_gpus: 0}",
        "system: {num_gpus: many}",
        "system: {precision: half}",
        "model: {layers: {a: {type: convolution, kernal_size: 3}}}",
        "model: {layers: {m: {type: module, layers: {a: {type: dropout, keep_prob: 2}}}}}",
        "train: {optimizer: {type: adam, beta1: 7}}",
    ):
        assert not validator.is_valid(as_an_editor_reads(mistake)), mistake


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("eval-", "eval-all"),
        ("lene", "lenet5.yaml"),
        ("system.max_e", "system.max_epochs="),
        ("tiny.", "tiny.yaml"),
    ],
)
def test_bash_completes(cli, tiny, start, expected):
    ask = f'COMP_WORDS=(runner {start}); COMP_CWORD=1; _runner; echo "${{COMPREPLY[@]}}"'
    answer = subprocess.check_output(["bash", "-c", cli("--completion=bash").out + ask], text=True)
    assert answer.split() == [expected]


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_completes(cli):
    stubs = 'compdef() {}; compset() { false }; _files() {}; compadd() { print -l -- "$@" }\n'
    script = stubs + cli("--completion=zsh").out + "_runner"
    words = subprocess.check_output(["zsh", "-fc", script], text=True).split()
    assert {"eval-all", "lenet5.yaml", "system.max_epochs="} <= set(words)


def test_the_reference_is_not_stale():
    stored = (shipped.ROOT / "docs/reference.md").read_text()
    assert stored == reference.page(), (
        re.search("`(.*)`", reference.page())[1] + " > docs/reference.md"
    )
