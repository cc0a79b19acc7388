import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from runner import Config, shipped
from runner.checkpoint.formats import hdf5
from runner.cli.actions import ACTIONS
from tests.tools import arrays_of, assert_same_arrays

pytestmark = pytest.mark.grappler(False)


@pytest.mark.grappler(True)
def test_the_main_job(cli):
    line = "lenet5.yaml digits.yaml system.num_gpus=2 system.max_epochs=4"
    result = cli(f"{line} train eval eval-all export info profile-timeline")
    top1 = re.search(r"^top1: ([\d.]+)%, top5: [\d.]+% \[355 images\]$", result.out, re.MULTILINE)[
        1
    ]
    assert float(top1) > 95
    assert "431,080" in result.out
    assert re.search(r"epoch 4.\d+, step \d+, loss .*, accuracy .*images/s.* left", result.err)
    assert "default train.optimizer={type: adamw" in result.err
    assert not re.search("[\r\x1b]", result.out + result.err)
    header, *rows = Path("eval_all.csv").read_text().splitlines()
    assert header == "epoch,top1,top5"
    assert [row.split(",")[0] for row in rows] == ["1", "2", "3", "4"]
    assert float(rows[-1].split(",")[1]) == pytest.approx(float(top1) / 100, abs=1e-4)
    events = json.loads(Path("timeline.json").read_text())["traceEvents"]
    assert any("Conv2D" in event["name"] for event in events)


def test_help_and_version(cli):
    text = cli("--help").out
    files = (path.name for path in shipped.files() if path.parent.name != "parts")
    assert all(name in text for name in [*ACTIONS, *files])
    meta = yaml.safe_load((Path(__file__).parents[2] / "meta.yaml").read_text())
    assert cli("--version").out == f"runner {meta['version']}\n"


def test_an_action_sees_the_configuration_at_its_place(cli, tiny):
    cli("tiny.yaml", " system.seed=1\r", "export\r", "system.seed=2")
    assert yaml.safe_load(Path("export.yaml").read_text())["system"]["seed"] == 1


def test_the_export_alone_repeats_the_run(cli, tiny):
    cli("tiny.yaml momentum.yaml system.seed=4 model.layers.drop.keep_prob=0.8 train export")
    first = arrays_of(tiny / "checkpoint-2.hdf5")
    shutil.rmtree(tiny)
    cli("export.yaml train")
    assert_same_arrays(arrays_of(tiny / "checkpoint-2.hdf5"), first)


def test_eval_range_thins_before_it_bounds(cli, tiny):
    cli("tiny.yaml system.max_epochs=7 train", "eval.range={from: 2, to: 6, step: 2}", "eval-all")
    assert [line[0] for line in Path("eval_all.csv").read_text().splitlines()] == ["e", "3", "5"]
    assert "leaves out every" in cli("tiny.yaml eval.range.from=9 eval-all", status=2).err


def test_eval_all_scores_a_run_shorter_than_an_epoch(cli, tiny):
    assert cli("tiny.yaml system.max_steps=2 train eval-all").out.startswith("epoch 0.4, top1")


def test_one_folder_stands_for_load_and_save(cli, tiny, tmp_path):
    cli("tiny.yaml", f"system.search_path.checkpoint={tmp_path}/other", "train", "eval-all")
    assert (tmp_path / "other/checkpoint-2.hdf5").exists()


def test_a_later_trainer_keeps_nothing_of_an_earlier_one():
    assert Config("rmsprop.yaml", "adamw.yaml")["train"] == Config("adamw.yaml")["train"]


def test_info_needs_no_data_and_counts_as_mayo_does(cli):
    cli("lenet5.yaml mnist.yaml system.info.plumbing=true info")
    info = yaml.safe_load(Path("info.yaml").read_text())
    assert info["trainables"]["footer"] == {"count": 431_080}
    assert info["layers"]["footer"]["macs"] == 2_293_000
    assert info["trainables"]["items"][0] == {
        "trainable": "lenet5/conv0/weights:0",
        "shape": [5, 5, 1, 20],
        "count": 500,
    }


@pytest.mark.grappler(True)
def test_profiling_leaves_the_run_as_it_was(cli, tiny):
    cli("tiny.yaml train eval")
    before = {path: path.read_bytes() for path in tiny.glob("*.*")}
    _, first, second = cli("tiny.yaml eval profile-timeline eval").out.split("top1")
    assert first == second
    assert {path: path.read_bytes() for path in tiny.glob("*.*")} == before


def test_reset_and_save_keep_the_weights(cli, tiny):
    cli("tiny.yaml train eval save")
    assert hdf5.read_metadata(tiny / "saved.hdf5").progress.examples == 80
    cli("tiny.yaml reset-num-epochs save")
    progress = hdf5.read_metadata(tiny / "saved.hdf5").progress
    assert (progress.examples, progress.step) == (0, 0)
    assert_same_arrays(arrays_of(tiny / "saved.hdf5"), arrays_of(tiny / "checkpoint-2.hdf5"))


def test_state_is_carried_until_load_is_set_again(cli, tiny):
    _, untrained, trained, overridden, reloaded = cli(
        "tiny.yaml system.checkpoint.load=null system.checkpoint.save=false "
        "eval train eval system.num_gpus=2 eval system.checkpoint.load=null eval"
    ).out.split("top1")
    assert untrained == reloaded != trained == overridden
    assert not tiny.exists()


def test_test_names_the_class_of_every_image(cli, tiny):
    Path("names.txt").write_bytes("top\r\nmiddle\r\nyes\r\n".encode("utf-8-sig"))
    inputs = Path("runs/tiny/inputs")
    inputs.mkdir(parents=True)
    (inputs / "notes.txt").touch()
    for label, name in enumerate(["a.PNG", "b é.png", "c.jpg"]):
        pixels = np.full((12, 18), 70, np.uint8)
        pixels[4 * label : 4 * label + 4] = 170
        Image.fromarray(pixels).convert("RGB").save(inputs / name)
    cli(
        "tiny.yaml dataset.path.labels=names.txt system.max_epochs=6 train "
        "system.batch_size_per_gpu=2 test"
    )
    predictions = yaml.safe_load(Path("runs/tiny/outputs/predictions.yaml").read_text("utf-8"))
    assert predictions == {
        f"{inputs}/a.PNG": "top",
        f"{inputs}/b é.png": "middle",
        f"{inputs}/c.jpg": "yes",
    }
    (inputs / "d.png").write_bytes(b"oops")
    assert "d.png: is empty, or no image" in cli("tiny.yaml test", status=2).err


@pytest.mark.parametrize(
    "trainer", sorted(path.name for path in shipped.ROOT.glob("configs/trainers/*"))
)
@pytest.mark.grappler(True)
def test_each_shipped_trainer_learns(cli, tiny, trainer):
    result = cli(
        f"tiny.yaml train= {trainer} system.max_epochs=30 system.checkpoint.save=false",
        *("dataset.task.preprocess.validate=[]", "train", "eval"),
    )
    assert float(re.match(r"top1: ([\d.]+)", result.out)[1]) > 90
    assert "warning" not in result.err


def test_an_export_with_no_model_can_be_used(cli):
    cli("digits.yaml export")
    assert cli("export.yaml check").out == "ok, as far as can be told with no model\n"
