from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner.plot.wiring import Box, lanes
from runner.report import figures, pictures

pytestmark = pytest.mark.grappler(False)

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


@pytest.mark.parametrize(
    ("value", "facts", "has_a_bar"),
    [
        (np.nan, "12 values, 12 NaN or infinite", False),
        (0, "12 values, mean 0, deviation 0", True),
        (1e30, "12 values, mean 1e+30, deviation 0", True),
    ],
)
def test_odd_values_are_drawn(monkeypatch, value, facts, has_a_bar):
    values = np.full((2, 2, 3), value, np.float32)
    pictures.channels(Path("maps.png"), values)
    # Three black maps in white frames, and a white fourth cell.
    black = np.pad(np.zeros((48, 48)), 1, constant_values=255)
    expected = np.block([[black, black], [black, np.full_like(black, 255)]])
    np.testing.assert_array_equal(Image.open("maps.png"), expected)

    save, texts = figures.save, []

    def noted(figure, path):
        texts.extend(text.get_text() for text in figure.texts)
        save(figure, path)

    monkeypatch.setattr(figures, "save", noted)
    pictures.Histogram().draw(Path("histogram.png"), values, title=r"$\nosuch$")
    assert texts == [r"$\nosuch$", facts]
    red, _, blue = np.asarray(Image.open("histogram.png").convert("RGB"), int).T
    assert (blue - red > 100).any() == has_a_bar


def test_what_is_missing_is_found_before_the_first_action(cli, tiny):
    assert "no checkpoint" in cli("tiny.yaml export plot", status=2).err
    assert (
        "none.npz"
        in cli("tiny.yaml export train dataset.path.validate=none.npz plot", status=2).err
    )
    assert not Path("export.yaml").exists()
