"""What users have stored with a release must open, whole, in every later one.

The files in data/formats are never changed. A new format version adds one.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import runner
from runner import Config
from runner.checkpoint import formats
from runner.config.changes import changes
from runner.config.cores import usable_cores
from runner.plugin import Hook, register
from tests.export.test_formats import examples
from tests.tools import DATA, assert_same_arrays, latest

pytestmark = pytest.mark.grappler(False)


def test_a_checkpoint_of_format_1(cli, tiny):
    shutil.copytree(DATA / "formats/checkpoint-v1", tiny)
    record = latest(tiny).metadata
    assert (record.progress.step, record.author.action, record.validation.metric) == (
        7,
        "train",
        "top1",
    )
    assert latest(tiny).read("ema_steps") == np.int64(7)
    assert "afresh" not in cli("tiny.yaml train.ema=true train").err
    assert latest(tiny).metadata.conventions == record.conventions == 1


def test_a_checkpoint_of_format_2(cli, tiny):
    shutil.copytree(DATA / "formats/checkpoint-v2", tiny)
    validation = latest(tiny).metadata.validation
    assert (validation.metric, validation.percentage) == ("loss", False)
    assert list(validation.scores) == ["top1", "top5", "loss"]
    seen = []
    pause = lambda self, run: seen.append((run.step, run.memory))
    register("counter")(type("Counter", (Hook,), {"pause": pause}))
    assert "afresh" not in cli("tiny.yaml train.hooks=counter train").err
    assert seen == [(10, {"epochs": 1})]


def test_a_checkpoint_of_format_3(cli, tiny):
    shutil.copytree(DATA / "formats/checkpoint-v3", tiny)
    metadata = latest(tiny).metadata
    assert (metadata.conventions, metadata.data["count"]) == (2, 40)
    assert "warning" not in cli("tiny.yaml train").err


def test_an_unfinished_line_of_the_first_release_ends_as_it_did_there(cli, tiny):
    """It was stopped in its second `train`. end.npz is where that release took it from there."""
    shutil.copytree(DATA / "formats/unfinished-v1", tiny)
    assert "top1 60.87%" in cli("tiny.yaml checkpoints").out
    aids = "train.mixup=1 train.ema=true train.early_stopping=3 system.checkpoint.save.interval=0"
    error = cli(f"tiny.yaml {aids} train prune.yaml reset-num-epochs train").err
    assert "these are done: train reset-num-epochs" in error
    assert "Another release began this run" in error
    assert "Changed since then" not in error
    assert_same_arrays(dict(latest(tiny).arrays()), dict(np.load(tiny / "end.npz")), 1e-5)
    assert latest(tiny).metadata.validation.stale == 0  # Its best was not yet fully pruned.
    rows = map(json.loads, (tiny / "metrics.jsonl").read_text().splitlines())
    assert [row["step"] for row in rows] == list(range(1, 11))
    assert "Another release" not in cli("tiny.yaml prune.yaml system.max_steps=11 train").err


def test_a_packed_file_of_format_1():
    assert_same_arrays(dict(formats.read(DATA / "formats/packed-v1.hdf5").arrays()), examples())


def test_a_record_of_format_1(cli):
    shutil.copytree(DATA / "formats/record-v1", "old")
    (row,) = runner.run("runs", "report")["runs"]
    assert (row["step"], row["top5"]) == (10, 1)
    assert "The worst mistakes" in Path("report.html").read_text()


def test_an_exported_configuration_resumes_a_search_of_format_1(cli, tiny):
    shutil.copytree(DATA / "formats/search-v1", tiny)
    result = cli(f"{tiny}/export.yaml search.max_steps=3 search")
    assert "after 2 trials" in result.err
    assert re.findall(r"Trial \d|afresh", result.err) == ["Trial 3"]


def test_a_sweep_of_format_1(tiny):
    shutil.copytree(DATA / "formats/sweep-v1", "sweeps/tiny/blobs")
    words = "sweep.sampler=grid", "sweep.space.train.learning_rate=[0.0001,0.05]"
    assert runner.run("tiny.yaml", *words, "sweep") == {"sweep": {"train.learning_rate": 0.05}}
    assert not list(Path("sweeps").rglob("trial-*"))


def test_a_setting_that_a_later_release_adds_is_no_change():
    now = Config().to_yaml()
    then = "".join(line for line in now.splitlines(True) if "deterministic" not in line)
    assert then != now
    assert changes(then, now) == {}
    switched = Config("system.deterministic=true").to_yaml()
    assert changes(then, switched) == {"system.deterministic": (None, True)}


@pytest.mark.parametrize("own", ["2", "{count: 2}"])
def test_files_of_the_first_release_may_use_what_has_since_changed(tiny, cli, own):
    reference = "$(devices)" if own == "2" else "$(devices.count)"
    Path("own.yaml").write_text(
        f"devices: {own}\nsystem.seed: !arith {reference} * $(system.preprocess.num_threads)\n"
    )
    assert Config("own.yaml")["system.seed"] == 2 * usable_cores()
    cli("tiny.yaml own.yaml check")
    assert "'check'" in cli("devices.chek=true devices", status=2).err
