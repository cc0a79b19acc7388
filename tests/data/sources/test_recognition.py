import logging
import os
from pathlib import Path

import numpy as np
import pytest

from runner import Config, UserError
from runner.data.fields import BOXES, MASK, kinds_of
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
    write("set/previews/1.png", "x")
    assert name_of_format("set") == "TfRecord"
    write("set/cat/1.png", "x")
    assert name_of_format("set") == "Folders"


YOLO, LABELME = "0 0.5 0.5 0.4 0.4\r\n", '{"shapes": [{"label": "cat"}]}'
VOC = "<annotation><object><name>cat</name><bndbox/></object></annotation>"
COCO = '{"images": [{"id": 1, "file_name": "1.jpg"}], "categories": [], "annotations": []}'
CONTENT = {".txt": YOLO, ".json": LABELME, ".xml": VOC, ".csv": "id;class\n1;cat\n2;dog"}


def lay_out(names):
    for name in names.split():
        write(f"set/{name}", COCO if "instances" in name else CONTENT.get(Path(name).suffix, "x"))


def classes_of(*words, file="folder.yaml"):
    experiment = Experiment(Config(file, "dataset.path.train=set", *words))
    experiment.source("train")
    return experiment.classes.names


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("train/images/1.jpg train/labels/1.txt val/images/2.jpg", "detector.yaml boxes.yaml"),
        ("images/train/1.jpg labels/train/1.txt plots/a.jpg labels/2.txt images/2.jpg", "boxes"),
        ("train/1.jpg train/1.json val/2.jpg val/2.json", "detector.yaml boxes.yaml"),
        ("batch1/1.jpg batch1/1.json batch2/2.jpg batch2/2.json", "holds boxes"),
        ("JPEGImages/1.jpg Annotations/1.xml SegmentationClass/1.png", "boxes .*boxes.yaml"),
        ("train2017/1.jpg val2017/2.jpg annotations/instances_train2017.json", "boxes.yaml"),
        ("images/train/1.jpg masks/train/1.png", "each pixel.*segmenter.yaml masks.yaml"),
        ("scans/1.jpg masks/1_mask.png", "masks.yaml"),
        ("train/1.jpg val/2.jpg samples/3.jpg", "has its images in train/, val/, which is how"),
        ("cat/1.jpg cat/2.jpg", "set: has only the class 'cat'"),
    ],
)
def test_other_layouts_are_not_taken_for_classes(names, message):
    lay_out(names)
    with pytest.raises(UserError, match=message):
        classes_of()


@pytest.mark.parametrize(
    ("names", "target", "name"),
    [
        ("a/1.jpg a/1.json b/2.jpg b/2.json", BOXES, "Labelme"),
        ("images/1.jpg labels/1.txt", BOXES, "Yolo"),
        ("1.jpg 1.txt 1.json 1.xml", BOXES, "Voc"),
        ("images/1.jpg labels/1.txt masks/1.png", BOXES, "Yolo"),
        ("images/1.jpg images/1.json images/1.xml masks/1.png", MASK, "Masks"),
        ("1.jpg 1.json 1.xml", MASK, "Labelme"),
        ("JPEGImages/1.jpg SegmentationClass/1.png", MASK, "Voc"),
    ],
)
def test_the_task_chooses_among_several_kinds_of_labels(names, target, name):
    lay_out(names)
    assert name_of_format("set", target) == name


@pytest.mark.parametrize(
    ("names", "target", "message"),
    [
        ("JPEGImages/1.jpg Annotations/1.xml", MASK, "use detector.yaml boxes.yaml"),
        ("JPEGImages/1.jpg SegmentationClass/1.png", BOXES, "use segmenter.yaml masks.yaml"),
        ("images/1.jpg", MASK, "Give each image a mask"),
    ],
)
def test_labels_for_another_task_are_named(names, target, message):
    lay_out(names)
    with pytest.raises(UserError, match=message):
        name_of_format("set", target)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("cat/1.jpg dog/2.jpg labels.csv", "cat dog"),
        ("cat/1.jpg cat/1.xml dog/2.jpg dog/2.xml", "cat dog"),
        ("cat/1.jpg cat/1.xml train/2.jpg train/2.xml", "cat train"),
        ("mask/1.png no_mask/1.png labels.csv", "mask no_mask"),
        ("gloves/1.png helmets/1.png masks/1.png", "gloves helmets masks"),
        ("day1/1.jpg day2/1.jpg", "day1 day2"),
        ("cat/1.jpg dog/1.jpg training/logs/run.log", "cat dog"),
    ],
)
def test_class_folders_keep_their_claim(names, classes, caplog):
    lay_out(names)
    assert classes_of("dataset.hold_out=0") == tuple(classes.split())
    assert not [each for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    "names",
    [
        "images/1.jpg images/2.jpg labels.csv",
        "images/1.jpg images/2.jpg annotations/labels.csv",
        "1.jpg 2.jpg labels.csv",
        "birds/1.jpg birds/2.jpg labels.csv",
        "x_part_1/1.jpg x_part_2/2.jpg all.csv",
        "train/1.jpg train/2.jpg train.csv test/3.jpg sample_submission.csv",
    ],
)
def test_a_folder_with_a_table_is_read_by_it(names):
    lay_out(names)
    assert classes_of("dataset.hold_out=0") == ("cat", "dog")


def test_folders_whose_images_are_labelled_otherwise_are_pointed_out(caplog):
    lay_out("north/1.jpg north/1.json south/2.jpg south/2.json")
    assert classes_of("dataset.hold_out=0") == ("north", "south")
    assert "files such as set/south/2.json label the images otherwise" in caplog.text


def test_the_user_may_insist_on_class_folders():
    lay_out("images/1.jpg masks/1.png")
    assert classes_of("dataset.format=folders", "dataset.hold_out=0") == ("images", "masks")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "one.npz: has only the class '1'"),
        (["dataset.task.num_classes=1"], "num_classes is 1"),
        (["dataset.path.labels=names.txt"], "the labels file has only the class 'cat,dog'"),
    ],
)
def test_one_class_is_no_classification(words, message):
    np.savez("one.npz", x=np.zeros((2, 2, 2), np.uint8), y=[0, 0] if words else [1, 1])
    write("names.txt", "cat,dog")
    with pytest.raises(UserError, match=f"{message}, so a classifier has nothing to tell apart"):
        classes_of("dataset.path.train=one.npz", *words)


def test_one_class_cannot_be_selected_for_training():
    lay_out("cat/1.jpg dog/1.jpg")
    with pytest.raises(UserError, match=r"dataset\.select\.classes names one class"):
        classes_of("dataset.select.classes=cat")


@pytest.mark.parametrize("link", ["train/emu", "train/cat/more", "val"])
def test_a_dead_link_to_a_folder_is_named(link, caplog):
    lay_out("train/cat/1.jpg train/dog/1.jpg")
    os.symlink("unmounted", f"set/{link}")
    os.symlink("unmounted", "set/train/notes.md")
    assert classes_of() == ("cat", "dog")
    assert f"set/{link}: is a link to unmounted, which is not there" in caplog.text
    assert "notes.md: is a link" not in caplog.text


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
