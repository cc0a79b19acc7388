import logging
import os
from pathlib import Path

import pytest

from runner import Config, UserError
from runner.data.fields import BOXES, kinds_of
from runner.data.sources import Request, listing, open_source
from runner.data.sources.recognition import format_of
from runner.experiment.experiment import Experiment
from runner.plugin import Format, register
from tests import imagenet_forms as forms
from tests.imagenet_forms import write


def name_of_format(path, target="labels"):
    return type(format_of(Request((Path(path),), "train", 3, fields=kinds_of(target)))).__name__


def coco(*names):
    images = ", ".join(f'{{"id": "{name}", "file_name": "{name}"}}' for name in names)
    write("set/all.json", f'{{"images": [{images}], "categories": [], "annotations": []}}')


def test_the_format_that_explains_the_images_wins_and_a_tie_is_refused(caplog):
    caplog.set_level(logging.INFO, "runner")
    for name in ("a.png", "a.xml", "b.png", "b.xml", "c.png"):
        write(f"set/{name}", "x")
    coco("a.png")
    assert name_of_format("set", BOXES) == "Voc"
    assert (
        "read as voc (which explains 2 of the 3 images looked at), and not as coco" in caplog.text
    )
    coco("a.png", "b.png", "c.png")
    assert name_of_format("set", BOXES) == "Coco"
    coco("a.png", "c.png")
    with pytest.raises(UserError, match=r"coco .* and voc .* equally well.*dataset.format=coco"):
        name_of_format("set", BOXES)


def test_a_folder_of_records_is_not_class_folders():
    forms.shards(Path("set/part"), [{"image/encoded": b"x"}])
    write("set/notes/read.txt", "x")
    assert name_of_format("set") == "TfRecord"
    write("set/cat/1.png", "x")
    assert name_of_format("set") == "Folders"


def test_what_no_format_claims_is_described():
    write("set/1.png", "x")
    write("set/notes/read.txt", "x")
    with pytest.raises(UserError, match=r"set: holds 1.png, notes/, which is in no format"):
        name_of_format("set")


def test_a_signature_beats_a_guess():
    write("images.bin", b"\0\0\x08\x03" + bytes(3069))  # It has the size of one CIFAR image.
    assert name_of_format("images.bin") == "Idx"


def test_a_plugin_gets_the_folder_that_it_claims():
    forms.inception(Path("set"), [(0, b"x")], [(0, b"x")])

    @register("mine")
    class Mine(Format):
        def recognises(self, path, head):
            return path.is_dir()

        def open(self, request):
            raise UserError(f"was given {request.paths[0]}.")

    with pytest.raises(UserError, match=r"was given set\.$"):
        Experiment(Config("folder.yaml", "dataset.path.train=set")).source("train")


def test_a_class_called_valid_is_no_split():
    write("set/valid/day1/1.png", "x")
    write("set/invalid/day1/1.png", "x")
    assert Experiment(Config("folder.yaml", "dataset.path=set")).classes.count == 2


def files_in_set():
    source = open_source(Request((Path("set"),), "train", 3))
    return [source.name_of(index).removeprefix("set/") for index in range(len(source))]


@pytest.mark.parametrize(
    ("change", "files"),
    [
        (lambda: write("set/a/in/0.png", "x"), ["a/in/0.png", "a/in/1.png", "b/é.png"]),
        (lambda: write("set/c/0.png", "x"), ["a/in/1.png", "b/é.png", "c/0.png"]),
        (lambda: os.rename("set/b/é.png", "set/b/e.png"), ["a/in/1.png", "b/e.png"]),
        (lambda: os.remove("set/b/é.png"), ["a/in/1.png"]),
        (lambda: write("mount/0.png", "x"), ["a/in/1.png", "b/é.png", "link/0.png"]),
    ],
)
def test_a_listing_is_recalled_until_the_data_changes(monkeypatch, change, files):
    monkeypatch.setattr(listing, "_FEWEST_TO_CACHE", 1)
    write("set/a/in/1.png", "x")
    write("set/b/é.png", "x")
    os.symlink("../mount", "set/link")
    files_in_set()
    assert not list(Path(".cache").rglob("*.listing"))  # The folders have only just changed.
    for folder in ("set", "set/a/in", "set/b"):
        os.utime(folder, (0, 0))
    monkeypatch.setattr(listing, "_CLOCK_TICK_NS", 0)
    files_in_set()
    with monkeypatch.context() as patch:
        patch.setattr(listing, "_list", pytest.fail)
        assert files_in_set() == ["a/in/1.png", "b/é.png"]
    change()
    assert files_in_set() == files
