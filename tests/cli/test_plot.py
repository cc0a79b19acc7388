from pathlib import Path

import numpy as np

from runner.report import pictures
from runner.report.wiring import Box, lanes

FOLDER = Path("plots/tiny/blobs")


def drawn():
    return {str(path.relative_to(FOLDER)): path.read_bytes() for path in FOLDER.rglob("*.png")}


def test_a_bare_plot_draws_everything_from_the_checkpoint(cli, tiny):
    assert "no checkpoint" in cli("tiny.yaml plot", status=2).err
    cli("tiny.yaml system.max_steps=2 train plot")
    trained = drawn()
    assert set(trained) == {
        *("wiring.png", "0/input-1.png", "1/input-2.png"),
        *(f"{i}/tiny-{layer}.png" for i in (0, 1) for layer in ("conv", "pool")),
        *(f"tiny-{a}-{b}.png" for a in ("conv", "logits") for b in ("weights", "biases")),
    }
    cli("tiny.yaml system.plot.layers=tiny/c* plot")
    assert drawn() == trained
    cli("tiny.yaml system.plot.layers=tiny/c* system.checkpoint.load=null plot")
    assert drawn()["0/tiny-conv.png"] != trained["0/tiny-conv.png"]


def test_the_wiring_needs_no_data_and_no_checkpoint(cli, tiny):
    Path("blobs.npz").unlink()
    cli("tiny.yaml system.plot.features=false system.plot.parameters=false plot")
    assert set(drawn()) == {"wiring.png"}


def test_a_pattern_must_match(cli, tiny):
    line = "tiny.yaml system.checkpoint.load=null system.plot.layers=tiny/cnv plot"
    assert "Did you mean 'tiny/conv'" in cli(line, status=2).err


def test_a_shortcut_keeps_its_lane():
    inputs = {"in": [], "a": ["in"], "b": ["a"], "add": ["b", "in"]}
    boxes = [Box(name, "", (), each) for name, each in inputs.items()]
    assert lanes(boxes) == {"in": 0, "a": 1, "b": 1, "add": 0}


def test_odd_values_are_drawn():
    for value in (np.nan, 0, 1e30):
        values = np.full((2, 2, 3), value, np.float32)
        pictures.channels(Path("maps.png"), values)
        pictures.Histogram().draw(Path("histogram.png"), values, title=r"$\nosuch$")


def test_what_is_missing_is_found_before_the_first_action(cli, tiny):
    assert "no checkpoint" in cli("tiny.yaml export plot", status=2).err
    assert (
        "none.npz"
        in cli("tiny.yaml export train dataset.path.validate=none.npz plot", status=2).err
    )
    assert not Path("export.yaml").exists()
