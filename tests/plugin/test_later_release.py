"""A released plug-in keeps working when a later release takes a name that it uses.

Each test first changes runner as such a release might, and then loads the plug-in.
"""

from pathlib import Path

import numpy as np
import pytest

import runner
from runner import overriders, tasks
from runner.cli.action import ACTIONS, Action
from runner.config import plugins
from runner.config.settings import Settings, declared_in, setting
from runner.data import preprocess
from runner.data.sources import FORMATS, base
from runner.data.sources.npz import Npz
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS
from runner.net import layers
from runner.overriders.base import EmptyOverrider
from runner.plugin import Layer, register, tf
from runner.plugin.layers import LayerAdapter
from tests.plugin.test_example import EXAMPLE
from tests.tools import DATA, assert_same_arrays, latest, trained

pytestmark = pytest.mark.grappler(False)

RELEASED = DATA / "released/plugins_v1.py"
LINE = [
    "tiny.yaml",
    "dataset.path={train: rows.csv, validate: rows.csv}",
    "dataset.task.preprocess={shape: {height: 1, width: 1, channels: 36}, train: upside_down}",
    "model.layers.conv.overrider.weights={type: clip, percentile: 50}",
    "overriders-update",
    "system.max_steps=2",
    "train",
    "largest.suffix=conv/weights",
    "largest",
]


@pytest.fixture(autouse=True)
def _from_a_fresh_copy(tiny, monkeypatch):
    with np.load("blobs.npz") as data:
        np.savetxt(
            "rows.csv", np.c_[data["y_val"], data["x_val"].reshape(23, -1) / 255], delimiter=","
        )
    Path("old.py").write_text(RELEASED.read_text())
    yield
    plugins.forget(lambda each: True)  # Before the patches are undone.


class Later(Settings):
    """The section of a later built-in action."""

    count: int = setting(3, "Something else than the plug-in has.")


def outcome():
    found = runner.run("old.py", *LINE, allow_code=True)["largest"]
    state = dict(latest("checkpoints/tiny/blobs").arrays())
    assert found == {"tiny/conv/weights": abs(state["tiny/conv/weights"]).max()}
    assert state["tiny/conv/weights/Clip.limit"] < 1
    return state


def test_it_may_take_its_names_and_its_section(monkeypatch, capsys, cli):
    monkeypatch.setitem(FORMATS, "csv", Npz)
    monkeypatch.setitem(preprocess.STEPS, "upside_down", type("New", (preprocess.Step,), {}))
    monkeypatch.setitem(overriders.OVERRIDERS, "clip", EmptyOverrider)
    monkeypatch.setitem(ACTIONS, "largest", Action("largest", pytest.fail))
    monkeypatch.setitem(SECTIONS, "largest", Later)
    # It also gains a format that would claim the plug-in's files.
    monkeypatch.setitem(FORMATS, "table", type("Table", (Npz,), {"recognises": lambda *_: True}))
    outcome()
    assert (
        "The action 'largest' is a plug-in's, in the place of runner's own"
        in capsys.readouterr().err
    )
    assert "(overrider, in the place of runner's own)" in cli("--help").out
    assert Experiment(runner.Config("largest.suffix=a")).section(Later).count == 3

    plugins.forget(lambda each: True)
    assert (SECTIONS["largest"], overriders.OVERRIDERS["clip"]) == (Later, EmptyOverrider)


def test_its_inner_classes_may_take_the_names_of_its_members(monkeypatch):
    taken = {
        base.Format: "delimiter",
        preprocess.Step: "chance",
        overriders.Overrider: "percentile",
        Settings: "suffix",
    }
    for cls, name in taken.items():
        monkeypatch.setattr(cls, name, property(pytest.fail), raising=False)
    outcome()


def test_every_member_of_an_inner_class_is_free_for_a_plugin(tiny):
    """To a plug-in, a member that an inner class has today is as one that it gains tomorrow."""
    free = {name for name in dir(LayerAdapter) if "__" not in name} - set(dir(Layer))
    assert {"pad", "cost", "read", "plugin", "declared"} < free
    members = dict.fromkeys(free, property(pytest.fail))
    register("mine")(type("Mine", (Layer,), members | {"apply": lambda self, context, x: x}))
    assert_same_arrays(trained("model.layers.drop=", "model.layers.drop.type=mine"), trained())


def test_all_layers_may_gain_a_setting_that_it_has(monkeypatch, tiny):
    class Gained:
        count: int = setting(1, "A later setting of every layer.")

    settings = LayerAdapter.declared() | declared_in(Gained)
    monkeypatch.setattr(LayerAdapter, "declared", classmethod(lambda cls: settings))
    monkeypatch.setitem(tasks.TASKS, "regress", tasks.TASKS["classify"])
    Path("example.py").write_text((EXAMPLE / "runner_regression.py").read_text())
    config = runner.Config("example.py", EXAMPLE / "waves.yaml", allow_code=True)
    network = Experiment(config).network
    layer = network.node("ripple/features").layer
    assert (layer.count, layer.plugin.count, network.shapes["ripple/features"]) == (1, 32, (64,))


def test_its_setting_wins_over_one_that_all_layers_have(tiny):
    @register("mine")
    class Shift(Layer):
        padding: float = setting(0, "Not what runner means by that.")

        def apply(self, context, x):
            context.update(
                "seen", 0 * context.variable("seen", [], 0, trainable=False) + self.padding
            )
            return x

    found = trained("model.layers.drop=", "model.layers.drop={type: mine, padding: 2}")
    assert found["tiny/drop/seen"] == 2


def test_mayos_names_still_mean_the_built_in(tiny):
    members = {"apply": lambda self, x, site: tf.zeros_like(x)}
    register("empty")(type("Mine", (runner.plugin.Overrider,), members))

    def class_of(name):
        config = runner.Config("tiny.yaml", f"model.layers.conv.overrider.weights.type={name}")
        return type(Experiment(config).network.nodes[0].overriders["weights"].members[0]).__name__

    assert (class_of("empty"), class_of("mayo.override.EmptyOverrider")) == (
        "Mine",
        "EmptyOverrider",
    )


def test_a_class_may_be_imported_by_name_or_made_in_code(tiny):
    Path("own.py").write_text(
        "from runner.plugin import Layer, setting\n"
        "class Gain(Layer):\n"
        "    first: float = setting(1, '')\n"
        "    def apply(self, context, x): return x * context.variable('g', [], self.first)\n"
        "class Twice(Layer):\n"
        "    def apply(self, context, x): return Gain(first=2).apply(context, x)\n"
    )
    words = "tiny.yaml", "model.layers.drop=", "model.layers.drop.type=own.py:Twice"
    parameters = Experiment(runner.Config(*words, allow_code=True)).parameters
    assert parameters["tiny/drop/g"].initializer.fill == 2
    assert "own.py:Twice" not in layers.LAYERS


def test_leaving_out_a_plugin_that_has_a_built_in_name_is_noticed(cli):
    class Mine(Layer):
        keep_prob: float = setting(1, "It has no effect.")

        def apply(self, context, x):
            return 2 * x

    for name in ("dropout", "unused"):
        register(name)(Mine)
    assert "warning" not in cli("tiny.yaml system.max_steps=1 train eval").err
    plugins.forget(lambda each: True)
    error = cli("tiny.yaml eval").err
    assert "was saved with a plug-in's layer type 'dropout', which is not loaded" in error
    assert "unused" not in error
