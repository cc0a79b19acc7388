"""What users have stored with a release must open, whole, in every later one.

The files in data/formats are never changed. A new format version adds one.
"""

import re
import shutil
from pathlib import Path

import numpy as np

import runner
from runner.checkpoint import formats
from tests.export.test_formats import examples
from tests.tools import DATA, assert_same_arrays, latest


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
