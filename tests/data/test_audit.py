"""The audit of `data-info`, and the checks before `train`. Neither trains nor draws here."""

import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner import plugin
from runner.cli import assets
from runner.cli.action import ACTIONS, Action, Asset, Line
from runner.cli.plan import plan
from runner.data.audit import digests, quick
from runner.data.prepare import summary
from runner.report import messages
from tests import imagenet_forms as forms
from tests import scenes

PETS = "lenet5.yaml folder.yaml dataset.path.train=pets"


def picture(seed, size=(8, 8), kind="PNG", mode="RGB", **options):
    pixels = np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def pets(folder, count=12, seed=0):
    for label, name in enumerate(("cat", "dog")):
        for index in range(count):
            forms.write(f"{folder}/{name}/{index}.png", picture([seed, label, index]))


def arrays(train, validation, labels=None):
    """Writes set.npz, in which images are copies if their numbers are the same."""
    images = np.random.default_rng(0).integers(0, 256, (1000, 3, 3), np.uint8)
    train, validation = np.array(train), np.array(validation)
    labels = train % 2 if labels is None else labels
    np.savez(
        "set.npz",
        x_train=images[train],
        y_train=labels,
        x_val=images[validation],
        y_val=validation % 2,
    )
    return "lenet5.yaml folder.yaml dataset.path.train=set.npz dataset.path.validate=set.npz"


@pytest.fixture
def before(capsys, monkeypatch):
    """Returns the lines that come before a line's first action."""
    monkeypatch.setattr("runner.data.preprocess.Recipe.rehearse", lambda *_: None)
    monkeypatch.setattr("runner.experiment.experiment.Experiment.attachments", [])

    def prepare(line, is_chief=True):
        with messages.shown():
            for each in assets.prepare(plan(line.split(), allow_code=False), is_chief=is_chief):
                if each.action.makes & Asset.DATA:
                    each.action.function(Line(each.experiment))
        return capsys.readouterr().err.splitlines()

    return prepare


@pytest.fixture
def audit(cli, monkeypatch):
    """Returns what data-info prints."""
    monkeypatch.setattr(summary, "draw_batch", lambda *_: "no picture")
    return lambda line: cli(line, "data-info").out


def test_classes_that_begin_alike_are_named_in_full(before):
    pets("pets/train")
    for name in ("cat", "dog"):
        Path("pets/train", name).rename(f"pets/train/pet, {name}")
    assert "2 classes ('pet, cat', 'pet, dog')." in before(f"{PETS} train")[0]


def test_clean_data_gets_one_line_and_no_finding(before, audit):
    pets("pets/train")
    pets("pets/val", 3, seed=1)
    found = (
        "Data in the format folders: 24 training and 6 validation examples, 2 classes (cat, dog)."
    )
    assert before(f"{PETS} train eval system.seed=1 train") == [found]
    assert before(f"{PETS} train", is_chief=False) == []
    assert audit(PETS).endswith("The audit found no flaw.\n")
    assert before("lenet5.yaml digits.yaml train") == [
        "Data in the format npz: 1,442 training and 355 validation examples, 10 classes."
    ]


@pytest.mark.parametrize("action", ["train", "sweep.space.system.seed=[1,2] sweep"])
def test_copies_across_splits_are_warned_of_without_decoding(before, monkeypatch, action):
    monkeypatch.setattr(Image, "open", None)
    pets("pets/train")
    pets("pets/val", 5, seed=1)
    shutil.copy("pets/train/dog/7.png", "pets/val/dog/copy.png")
    _, warning = before(f"{PETS} {action}")
    assert warning.startswith("warning: 1 of the 11 validation examples are copies of training")
    assert "pets/val/dog/copy.png = pets/train/dog/7.png" in warning


def test_data_that_an_action_writes_is_checked_after_it(before, monkeypatch):
    def fetch(line):
        pets("pets/train")
        pets("pets/val", 2)

    monkeypatch.setitem(ACTIONS, "download", Action("download", fetch, makes=Asset.DATA))
    assert "4 of the 4 validation examples are copies" in before(f"{PETS} download train")[1]


def test_copies_that_straddle_a_held_out_split(before):
    for index in range(20):
        forms.write(f"pets/cat/{index}.png", picture(0))
        forms.write(f"pets/dog/{index}.png", picture(1))
    found, warning = before(f"{PETS} train")
    count = found.split(" held-out")[0].split()[-1]
    assert warning.startswith(f"warning: {count} of the {count} held-out examples are copies")


def test_only_files_that_collide_are_read_and_a_last_byte_tells_them_apart(before, monkeypatch):
    data = np.random.default_rng(0).bytes(20_000)
    files = {"train/a/1": data, "train/b/2": data + b"x", "train/b/3": data[::-1]}
    for name, content in (files | {"val/a/4": data[:-1] + b"x", "val/b/5": b""}).items():
        forms.write(f"pets/{name}.jpg", content)
    read, lengths = digests._read, []

    def counted(path, offset, length):
        lengths.append((Path(path).stem, length))
        return read(path, offset, length)

    monkeypatch.setattr(digests, "_read", counted)
    assert len(before(f"{PETS} train")) == 1
    assert lengths == [("1", 4096), ("3", 4096), ("4", 4096), ("1", 20_000), ("4", 20_000)]


def test_a_few_copies_are_left_to_data_info(before, audit):
    line = arrays([*range(300), 7, 7], [5, *range(300, 600)])
    assert len(before(f"{line} train")) == 1
    out = audit(line)
    assert "also training examples: 1\n  set.npz, example 0 = set.npz, example 5\n" in out
    assert "Copies within the training data: 2\n  set.npz, example 300 = set.npz, example 7" in out


def test_two_labels_and_untrained_classes_are_warned_of(before):
    _, warning = before(arrays([0, 1, 2, 0], [4, 5], labels=[0, 1, 0, 1]) + " train")
    assert "1 of 6 examples are copies of one with another label" in warning
    assert "example 3 (1) = set.npz, example 0 (0)" in warning
    _, warning = before(arrays([0, 1, 2], [4, 5], labels=[0, 2, 2]) + " train")
    assert "1 of the 2 validation examples are of classes with no training example: 1." in warning


def test_a_sample_is_named_and_still_finds_copies(before, monkeypatch):
    for name, value in {"MOST_FILES": 500, "PILOT": 10, "SAMPLE_OF_FILES": 300}.items():
        monkeypatch.setattr(quick, name, value)
    _, note, warning = before(arrays(range(900), [*range(50), *range(900, 950)]) + " train")
    assert note.startswith("Checked a sample of 300 of the 1,000 examples for copies.")
    assert 5 <= int(warning.split()[1]) <= 18  # 50 copies, of whose originals 2 in 9 are drawn.
    assert "of the 100 validation" in warning and "Only 22.2% of the training data" in warning


@pytest.mark.parametrize("form", [forms.archives, forms.tfds, forms.parquet, forms.inception])
def test_copies_are_found_in_archives_and_shards(before, audit, form):
    train = [(label, picture(label, kind="JPEG")) for label in range(4)]
    form(Path("datasets/imagenet"), train, [train[1], (2, train[3][1]), (0, picture(9))])
    err = "\n".join(before("lenet5.yaml imagenet.yaml train eval"))
    assert "4 training and 3 validation examples, 1,000 classes (tench, goldfish," in err
    assert "2 of the 3 validation examples are copies" in err
    assert "1 of 7 examples are copies of one with another label" in err
    out = audit("imagenet.yaml")
    assert "also training examples: 2 (2 with the same bytes)" in out
    assert "n01440764 tench" in out and "Classes with no example: 996\n" in out
    assert len(out.splitlines()) < 50


def test_validation_data_that_is_costly_or_broken_is_left_alone(before, monkeypatch):
    line = arrays(range(4), range(4))
    monkeypatch.setattr(quick, "_SMALL_BYTES", 10)
    assert before(f"{line} train") == ["Data in the format npz: 4 training examples, 2 classes."]
    pets("pets", 2)
    Path("broken").write_text("no data")
    assert len(before(f"{PETS} dataset.path.validate=broken train")) == 1


def test_data_info_finds_the_same_pixels_and_odd_images(audit):
    pets("pets/train")
    pets("pets/val", 2, seed=1)
    forms.write("pets/val/cat/again.bmp", picture([0, 0, 3], kind="BMP"))
    shutil.copy("pets/train/cat/4.png", "pets/val/dog/wrong.png")
    forms.write("pets/train/emu/wide.png", picture(1, (8, 9)))
    forms.write("pets/train/cat/grey.png", picture(2, mode="L"))
    Image.fromarray(np.full((8, 8), 999, np.uint16)).save("pets/train/cat/deep.png")
    assert audit(PETS).split("\n\n")[3:] == [
        "Validation examples that are also training examples: 2 (1 with the same bytes, 1 with "
        "only the same pixels)\n  pets/val/cat/again.bmp = pets/train/cat/3.png\n"
        "  pets/val/dog/wrong.png = pets/train/cat/4.png",
        "Copies under another label: 1 (1 with the same bytes)\n"
        "  pets/val/dog/wrong.png (dog) = pets/train/cat/4.png (cat)",
        "Classes with no validation example: 1\n  emu",
        "Classes with under 10 training examples: 1\n  emu (1)",
        "Images of an odd size, where the median is 8 x 8: 1\n  pets/train/emu/wide.png (8 x 9)",
        "Images that are 8-bit grey, where the usual is 8-bit colour: 1\n  pets/train/cat/grey.png",
        "Images that are 16-bit grey, where the usual is 8-bit colour: 1\n"
        "  pets/train/cat/deep.png\n",
    ]


def test_long_lists_are_cut_short_unless_debugging(audit):
    line = arrays([0] * 60, [1], labels=[*range(50), *[49] * 10])
    out = audit(line)
    assert ["...", "30", "more", "30", "0"] in [row.split() for row in out.splitlines()]
    assert "Copies within the training data: 59\n" in out and "\n  and 54 more\n" in out
    out = audit(f"{line} system.log.level=debug")
    assert "more" not in out and "example 59 = " in out


def test_repeated_boxes(before, audit):
    good, other = (0, 2, 2, 9, 9), (1, 2, 2, 9, 9)
    for index, things in enumerate([[good] * 3, [good, other], [good, (0, 99, 2, 9, 9)], []]):
        forms.write(f"set/{index}.png", picture(index, (scenes.HEIGHT, scenes.WIDTH)))
        forms.write(f"set/{index}.xml", scenes.xml_of(things, f"{index}.png"))
    line = "fashion_yolo.yaml boxes.yaml dataset.path.train=set"
    assert "warning: 2 of 6 boxes are listed twice, as on set/0.png." in before(f"{line} train")[-1]
    out = audit(line)
    assert "Boxes that are listed twice: 2\n  set/0.png\n" in out
    assert "again under another label: 1\n  set/1.png\n" in out
    assert "which are left out: 1\n  set/2.xml:" in out
    assert "Images with no box: 1\n  set/3.png\n" in out


def test_bad_boxes_in_records(audit):
    def record(seed, *corners):
        keys = (f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax"))
        box = dict(zip(keys, corners, strict=True)) | {"image/object/bbox/label": 0}
        return {"image/encoded": picture(seed), **box}

    rows = [(0.1, 0.1, 0.2, 0.9), (0.9, 0.1, 0.1, 0.9), (0.1, 0.1, 0.9, 1.5)]
    forms.shards(Path("set/train"), [record(seed, *row) for seed, row in enumerate(rows)])
    out = audit("boxes.yaml dataset.path.train=set/train* dataset.hold_out=0")
    assert "which are left out: 1\n  set/train-00000-of-00002, record 1\n" in out
    assert "under 2 pixels high or wide: 1\n  set/train-00000-of-00002, record 0\n" in out
    assert "which are clipped: 1\n  set/train-00001-of-00002, record 0\n" in out


def test_many_records_are_sampled_and_their_labels_are_not_scanned(before, monkeypatch):
    monkeypatch.setattr(quick, "MOST_RECORDS", 4)
    monkeypatch.setattr(quick, "_PILOT_OF_RECORDS", 2)
    monkeypatch.setattr("runner.data.sources.shards.tfrecord.Records.scan", None)
    forms.inception(Path("datasets/imagenet"), [(0, picture(0))] * 4, [(0, picture(0))] * 3)
    *_, note, warning = before("lenet5.yaml imagenet.yaml train eval")
    assert note.startswith("Checked a sample of 4 of the 7 examples")
    assert "2 of the 2 sampled validation examples" in warning


def test_examples_whose_further_inputs_differ_are_no_copies(before):
    def found(ages):
        for name, own in {"train": [1, 2], "val": ages}.items():
            np.savez(f"{name}.npz", x=np.zeros((2, 3, 3), np.uint8), y=[0, 1], age=own)
        paths = "dataset.path.train=train.npz dataset.path.validate=val.npz"
        return before(f"aged.yaml folder.yaml {paths} train")[1:]

    Path("aged.yaml").write_text(
        """
model:
    name: aged
    inputs: [input, age]
    layers:
        flat: {type: flatten}
        both: {type: concat, axis: 1}
        out: {type: fully_connected, num_outputs: 2}
    graph:
        - {from: input, with: flat, to: pixels}
        - {from: [pixels, age], with: [both, out], to: output}
"""
    )
    assert found([3, 4]) == []
    assert "1 of the 2 validation examples are copies" in found([1, 4])[0]


def test_a_plug_ins_source_is_audited_but_not_read_unasked(before, audit):
    reads = []

    class Shades(plugin.Source):
        image_shape, labels = (None, None, 1), np.array([0, 1, 1])

        def __len__(self):
            return 3

        def read(self, indices):
            reads.append(indices)
            pixels = np.full((1, 4, 4, 1), indices[0] % 2, np.uint8)
            return plugin.Examples(pixels, self.labels[indices])

        def name_of(self, index):
            return f"shade {index}"

    @plugin.register("shades")
    class Format(plugin.Format):
        def open(self, request):
            return Shades()

    Path("pets").touch()
    line = f"{PETS} dataset.format=shades dataset.hold_out=0"
    assert before(f"{line} train") == ["Data in the format shades: 3 training examples, 2 classes."]
    assert not reads
    assert "Copies under another label: 1\n  shade 2 (1) = shade 0 (0)\n" in audit(line)
