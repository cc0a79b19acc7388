import os
import re
import shutil
import subprocess
import sys
import types
from pathlib import Path

import pytest

from runner import Config, UserError
from runner.config import plugins
from runner.control import children
from runner.net.layers import LAYERS
from runner.plugin import Action, Format, Layer, register, setting

pytestmark = pytest.mark.grappler(False)

HELLO = """\
from __future__ import annotations
from runner.plugin import Action, register, setting

@register("say-hello")
class Hello(Action):
    to: str = setting("you", "Whom to greet.")

    def run(self, line):
        print("hello", self.to)
"""


def install(name, text):
    (about := Path(f"site/{name}-1.dist-info")).mkdir(parents=True)
    (about / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
    (about / "entry_points.txt").write_text(f"[runner.plugins]\n{name} = {name}\n")
    Path(f"site/{name}.py").write_text(text)


def test_a_file_runs_only_with_the_flag(cli):
    Path("hello.py").write_text(HELLO + "open('ran', 'w').close()")
    Path("a.yaml").write_text("\n_import: hello.py")
    assert "importing hello.py would run code" in cli("hello.py check", status=2).err
    assert "a.yaml:2: importing hello.py would run code" in cli("a.yaml check", status=2).err
    assert not Path("ran").exists()
    assert cli("--allow-code a.yaml hello.py say-hello.to=me say_hello").out == "hello me\n"


def test_an_export_imports_it_again_from_any_folder(cli, monkeypatch):
    Path("code").mkdir()
    Path("code/json.py").write_text(HELLO.replace('"you"', '__import__("beside").NAME'))
    Path("code/beside.py").write_text("NAME = 'all'")
    cli("--allow-code code/json.py export")
    plugins.forget(lambda each: True)
    del sys.modules["__json"]
    monkeypatch.chdir("code")
    assert cli("--allow-code ../export.yaml say-hello").out == "hello all\n"
    assert sys.modules["json"].dumps(1) == "1"


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("import nowhere", "ModuleNotFoundError: No module named 'nowhere'"),
        ("def (", "SyntaxError: invalid syntax"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("register('Big')(Hello)", "the name 'Big' must be in lower case"),
    ],
)
def test_a_file_that_fails_is_named_and_leaves_nothing(cli, ending, message):
    Path("hello.py").write_text(HELLO + ending)
    result = cli("--allow-code hello.py lenet5.yaml digits.yaml check")
    assert result.out == "ok\n"
    assert (
        f"hello.py:10: the plug-in hello.py failed to import, and is left out. {message}"
        in result.err
    )
    assert "unknown action" in cli("--allow-code hello.py say-hello", status=2).err


@pytest.mark.parametrize("name", ["system", "dataset", "model"])
def test_a_file_cannot_take_a_section_that_all_actions_need(cli, name):
    Path("hello.py").write_text(HELLO.replace("say-hello", name))
    error = cli("--allow-code hello.py check", status=2).err
    assert f"hello.py:4: the section {name!r} is runner's own" in error
    assert "unknown action" in cli(name, status=2).err


def test_a_file_may_take_a_built_in_name(cli):
    Path("hello.py").write_text(HELLO.replace("say-hello", "train"))
    assert cli("--allow-code hello.py train.to=me train").out == "hello me\n"


def test_installed_ones_that_fail_or_clash_are_named_and_the_rest_works():
    for name, text in (("a_broken", "1 / 0"), ("b_good", HELLO), ("c_twin", HELLO)):
        install(name, text)
    script = "import sys, runner; runner.run('say-hello'); print('tensorflow' in sys.modules)"
    paths = os.pathsep.join(["site", os.environ.get("PYTHONPATH", "")])
    done = subprocess.run(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "hello you\nFalse\n"
    broken, twin = done.stderr.splitlines()
    assert "a_broken.py:1: the plug-in 'a_broken' (a_broken) failed to import" in broken
    assert "c_twin.py:4: the plug-in 'c_twin'" in twin
    assert "the action 'say-hello' is registered twice" in twin


def apply(self, context, x):
    return x


def with_setting(name, kind, **options):
    members = {"apply": apply, name: setting(1, "", **options), "__annotations__": {name: kind}}
    return type("A", (Layer,), members)


@pytest.mark.parametrize(
    ("name", "cls", "message"),
    [
        ("module", type("A", (Layer,), {"apply": apply}), "runner's own"),
        ("my-layer", type("A", (Layer,), {"apply": apply}), "with _ between"),
        ("a", type("A", (Layer,), {}), "A must define apply"),
        ("a", type("A", (Action,), {}), "A must define run"),
        ("a", type("A", (Layer,), {"apply": apply, "__init__": apply}), "cannot have an __init__"),
        ("a", with_setting("origin", int), "would hide Layer.origin"),
        ("a", with_setting("own", int, key="type"), "names the layer type"),
        ("a", with_setting("file", Path), "a type that files cannot"),
        ("a", with_setting("size", int, min=3), "'min' is no bound"),
        ("a", type("A", (Format,), {"open": apply, "targets": "values"}), "must be a tuple"),
        ("a", apply, "only a subclass"),
        (
            "a",
            with_setting("shape", int),
            "would hide Layer.shape",
        ),
        ("a", type("A", (Layer,), {"apply": apply, "size": setting(1, "")}), "'size' needs a type"),
    ],
)
def test_a_class_that_cannot_work_is_refused_as_it_is_defined(name, cls, message):
    before = dict(LAYERS)
    with pytest.raises((UserError, TypeError), match=message):
        register(name)(cls)
    assert before == LAYERS


def test_a_module_that_python_has_imported_is_not_imported_again(monkeypatch):
    Path("hello.py").write_text(HELLO)
    monkeypatch.syspath_prepend(Path.cwd())
    __import__("hello")
    assert Config("hello.py", allow_code=True).to_yaml().startswith("_import:")


def test_a_sound_plugin_outlives_a_broken_one_that_imports_it(cli):
    Path("hello.py").write_text(HELLO)
    Path("broken.py").write_text("import hello\nimport nowhere")
    assert cli("--allow-code broken.py hello.py say-hello").out == "hello you\n"


def test_a_copy_is_no_clash_and_another_class_names_the_owner(cli):
    for name, text in (("hello", HELLO), ("copy_of", HELLO), ("other", HELLO + "\n")):
        Path(f"{name}.py").write_text(text)
    assert cli("--allow-code hello.py copy_of.py say-hello").err == ""
    assert re.search(
        r"twice: Hello in \S+hello.py has", cli("--allow-code other.py check", status=2).err
    )


def test_a_notebook_may_run_its_cell_again(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
    for name in ("one", "two"):
        exec(HELLO.replace("you", name), vars(module))
    assert cli("say-hello").out == "hello two\n"


def test_damaged_entry_points_are_no_crash(cli, monkeypatch):
    install("hello", HELLO)
    Path("site/hello-1.dist-info/entry_points.txt").write_text("[runner.plugins]\nhello")
    monkeypatch.syspath_prepend("site")
    plugins.load_installed.cache_clear()
    assert "entry_points.txt is damaged" in cli("check").err


def test_children_import_nothing_from_the_working_directory(monkeypatch):
    install("hello", HELLO)
    Path("site/yaml.py").write_text("raise SystemExit(7)")
    monkeypatch.syspath_prepend("site")
    monkeypatch.chdir("site")
    with children.start([*children.RUNNER, "say-hello"], stderr=subprocess.PIPE) as child:
        assert b"unknown action" in child.communicate()[1]


def test_a_finished_line_stays_finished_when_its_folder_moves(cli, tiny, monkeypatch):
    Path("hello.py").write_text(HELLO)
    line = "--allow-code hello.py tiny.yaml system.max_steps=1 train system.max_steps=2 train"
    cli(line)
    shutil.copytree(".", "../moved-" + Path.cwd().name)
    monkeypatch.chdir("../moved-" + Path.cwd().name)
    assert "these are done: train" in cli(line).err
