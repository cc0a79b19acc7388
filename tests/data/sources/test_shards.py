import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runner import Config, UserError
from runner.data.classes import Classes
from runner.data.sources.shards import parquet
from runner.experiment.experiment import Experiment
from tests import imagenet_forms as forms

FILES = Path(__file__).parents[1] / "parquet"
CACHE = Path(".cache/runner")
EXAMPLES = [(1, b"a"), (0, b"b"), (1, b"c")]


def data(path, *words):
    return Experiment(Config("folder.yaml", f"dataset.path.train={path}", *words))


def whole(path, *words):
    return data(path, "dataset.hold_out=0", *words).source("train")


def test_parquet_that_datasets_wrote():
    assert data(FILES / "pets").classes == Classes(2, ("dog", "cat"))
    assert not CACHE.exists()  # The names need no unpacking.
    source = whole(FILES / "pets")
    assert source.labels.tolist() == [0, 1, -1, 1]
    assert [source.read(np.array([i]))["input"].flat[0] for i in (3, 0, 2)] == [4, 1, 3]
    assert source.name_of(3).endswith("train-00001-of-00002.parquet, row 0")
    with pytest.raises(UserError, match=r"test-00000-of-00001.parquet: has no labels"):
        data(FILES / "pets").source("validate")


def test_a_column_that_is_not_evident_must_be_named():
    with pytest.raises(UserError, match=r"no evident column of labels.*coarse.*fine.*label: COL"):
        whole(FILES / "two-labels.parquet")
    for label, column in enumerate(["coarse", "fine"]):
        named = f"dataset.format={{type: parquet, label: {column}}}"
        source = whole(FILES / "two-labels.parquet", named, "dataset.task.num_classes=2")
        assert source.labels.tolist() == [label]


def test_labels_may_be_text():
    pq.write_table(pa.table({"jpg": [b"a", b"b", b"c"], "label": ["y", None, "x"]}), "a.parquet")
    assert data("a.parquet").classes.names == ("x", "y")
    assert whole("a.parquet").labels.tolist() == [1, -1, 0]


def test_unpacking_goes_on_after_a_kill_and_is_done_once(monkeypatch):
    whole(FILES / "pets/train-00000*")
    (first,) = CACHE.iterdir()
    whole(FILES / "pets")
    (second,) = set(CACHE.iterdir()) - {first}
    second.rename(f"{second}.123.tmp").write_bytes(b"what a kill leaves")
    Path(f"{second}.lock").touch()
    unpack, unpacked = parquet._unpack, []
    monkeypatch.setattr(parquet, "_unpack", lambda *a: unpacked.append(a[0].name) or unpack(*a))
    assert len(whole(FILES / "pets")) == len(whole(FILES / "pets")) == 4
    assert unpacked == ["train-00001-of-00002.parquet"]
    assert set(CACHE.iterdir()) == {first, second}


def test_unpacking_needs_room(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=100))
    with pytest.raises(UserError, match=r"must be unpacked once.*XDG_CACHE_HOME"):
        whole(FILES / "pets")
    assert not list(CACHE.iterdir())


def test_parquet_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(UserError, match=r"pip install '.\[parquet\]'"):
        whole(FILES / "pets")


def test_an_unfinished_download_is_pointed_out(caplog):
    shutil.copytree(FILES / "pets", "pets")
    whole("pets/train-00000*")
    assert "shards are there" not in caplog.text
    shard = Path("pets/train-00001-of-00002.parquet")
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(UserError, match=f"{shard}: is damaged"):
        whole("pets")
    shard.unlink()
    assert len(whole("pets")) == 3
    assert "only 1 of the 2 shards are there" in caplog.text


def test_any_set_of_tensorflow_datasets():
    forms.tfds(Path(), EXAMPLES, EXAMPLES[:1], "pets", ["dog", "cat"])
    assert data("pets").classes == Classes(2, ("dog", "cat"))
    assert data("pets").source("validate").labels.tolist() == [1]
    assert whole("pets").read_encoded(np.array([2, 1]))["input"].tolist() == [b"c", b"b"]
    Path("pets/5.1.0/label.labels.txt").write_text("dog")
    with pytest.raises(
        UserError, match=r"labels.txt: names 1 classes, and the data has the label 1"
    ):
        whole("pets").read_encoded(np.array([0]))
    Path("pets/5.1.0/label.labels.txt").unlink()
    assert data("pets").classes == Classes(2)
    shutil.copytree("pets/5.1.0", "pets/5.2.0")
    with pytest.raises(UserError, match=r"holds 5.1.0, 5.2.0. Name"):
        whole("pets")


def test_a_folder_of_two_splits_is_not_read_as_one():
    forms.inception(Path("both"), EXAMPLES, EXAMPLES[:1])
    assert [len(data("both").source(split)) for split in ("train", "validate")] == [3, 1]
    with pytest.raises(UserError, match=r"holds shards such as train-.*, validation-"):
        whole("both", "dataset.task.type=detect", "dataset.task.anchors=[[1,1]]")
