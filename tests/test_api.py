"""The public API. Once released, nothing here may change or go: only additions are allowed."""

import inspect
import re

import pytest

import runner
from runner.data.preprocess import Stage
from runner.data.preprocess.draws import Draws
from runner.plugin.actions import Line
from runner.plugin.base import Plugin
from runner.plugin.formats import Request
from runner.plugin.hooks import Run
from runner.plugin.layers import Context
from tests.test_docs import ROOT
from tests.tools import DATA

SESSION = {"": "config, start=None", "close": "", "state": ""}
CLASSES = {
    "Config": {
        "": "*words, allow_code=False",
        "allow_code": None,
        "copy": "",
        "load": "file",
        "override": "word",
        "to_yaml": "",
    },
    "Train": {**SESSION, "train": "", "register_command": "name, function"},
    "Evaluate": {**SESSION, "evaluate": "", "evaluate_all": ""},
    "Test": {**SESSION, "predict": "*, pictures=None"},
    "Search": {**SESSION, "search": ""},
    "Profile": {**SESSION, "profile": "", "timeline": ""},
    "Saver": {
        "": "var_list=None, *, chunk_bytes=67108864, reshape=False",
        "save": "session, path, global_step=None",
        "restore": "session, path",
        "fetch": "session",
        "assign": "session, values",
    },
}
NAMES = {
    runner: [*CLASSES, "RunError", "UserError", "plugin", "run", "tflex"],
    runner.tflex: ["Towers", "average_gradients", "device", "para_cat", "para_list", "para_mean"],
    runner.plugin: [
        *(
            "Action",
            "Arrays",
            "BadExample",
            "Examples",
            "Format",
            "Layer",
            "Overrider",
            "ShapeError",
        ),
        *("Source", "Step", "Task", "register", "setting", "tf"),
        *("Hook", "Metric", "Scale", "Term"),
    ],
}
DOCS = "".join((ROOT / "docs" / page).read_text() for page in ("python.md", "plugins.md"))


def arguments(function):
    if not callable(function):
        return None
    found = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in found if each.name != "self"]
    return str(inspect.Signature(bare))[1:-1]


@pytest.mark.parametrize("module", NAMES, ids=lambda module: module.__name__)
def test_the_names_are_the_documented_ones(module):
    assert sorted(module.__all__) == sorted(NAMES[module])
    assert [name for name in module.__all__ if not re.search(rf"[`.( ]{name}[`.(,\n]", DOCS)] == []


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_offers_what_is_documented_and_no_more(name):
    cls = getattr(runner, name)
    members = {each: getattr(cls, each) for each in dir(cls) if not each.startswith("_")}
    assert {"": arguments(cls), **{k: arguments(v) for k, v in members.items()}} == CLASSES[name]
    assert [each for each in members if f".{each}" not in DOCS] == []


def described(owner, names):
    for name in names:
        given = arguments(getattr(owner, name))
        yield f"{owner.__name__}.{name}" + ("" if given is None else f"({given})")


def surface():
    """Yields a line for each public function, and for every member of a plug-in's base class."""
    plugin = runner.plugin
    owners = {
        runner: "run UserError",
        runner.tflex: "average_gradients device para_cat para_list para_mean",
        runner.tflex.Towers: "find session",
        plugin: "register setting Arrays BadExample Examples Scale",
        Context: "variable seed penalize update",
        Stage: "move",
        Draws: "uniform below seeds",
        Line: "state",
        Run: "step_at state stop",
    }
    for owner, names in owners.items():
        yield from described(owner, names.split())
    yield f"Request({arguments(Request)})"
    for base in (*sorted(Plugin.__subclasses__(), key=lambda each: each.__name__), plugin.Source):
        yield from described(
            base, (each for each in dir(base) if not each.startswith(("__", "_abc")))
        )


def test_what_plugins_rely_on_is_as_released():
    """A base class may not even gain a member, since a plug-in may use that name already."""
    assert list(surface()) == (DATA / "api.txt").read_text().splitlines()
