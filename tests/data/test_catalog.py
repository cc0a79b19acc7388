import shutil
import unicodedata
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from runner import Config, UserError
from runner.data.classes import Classes
from runner.experiment.experiment import Experiment

pytestmark = pytest.mark.grappler(False)

COLOURS = {"red": (220, 0, 0), "grün": (0, 220, 0), "青": (0, 0, 220), "grey": (99, 99, 99)}
MODEL = """
dataset.task.preprocess: {shape: {height: 4, width: 4, channels: 3}, train: []}
model:
    name: flat
    layers:
        flat: {type: flatten}
        out: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
    graph: {from: input, with: [flat, out], to: output}
train.learning_rate: 0.05
"""


def photograph(root, names, count=5):
    for name in names:
        Path(root, name).mkdir(parents=True, exist_ok=True)
        colour = COLOURS.get(unicodedata.normalize("NFC", name).lower(), (1, 2, 3))
        for index in range(count):
            Image.new("RGB", (8 + index % 5, 9), colour).save(Path(root, name, f"{index}.png"))


def experiment(*words):
    return Experiment(Config(*words))


def labelled(source):
    return {
        Path(source.name_of(i)).parent.name: int(label) for i, label in enumerate(source.labels)
    }


def names_in(source):
    return {"/".join(Path(source.name_of(i)).parts[-2:]) for i in range(len(source))}


def test_a_folder_of_photographs_end_to_end(cli):
    Path("flat.yaml").write_text(MODEL)
    photograph("my-photos", ["red", "grün", "青"])
    line = "flat.yaml folder.yaml dataset.path.train=my-photos/"
    assert (
        "top1: 100.00%"
        in cli(f"{line} system.max_epochs=30 system.checkpoint.save.interval=0 train eval").out
    )
    assert Path("checkpoints/flat/my-photos").is_dir()

    # From here on only the checkpoint knows the classes.
    shutil.rmtree("my-photos")
    photograph("later", ["青", "RED"], 2)
    assert "top1: 100.00% [4 images]" in cli(f"{line} dataset.path.validate=later eval").out
    cli(f"{line} system.search_path.run.inputs=later/青 test")
    assert set(
        yaml.safe_load(Path("runs/flat/outputs/predictions.yaml").read_bytes()).values()
    ) == {"青"}
    photograph("later", ["grey"], 1)
    error = cli(f"{line} dataset.path.validate=later eval", status=2).err
    assert "later/grey/0.png: the checkpoint lacks the classes 'grey'" in error


def test_only_images_count_whatever_they_are_called():
    photograph("photos", ["red", "grey", ".ipynb_checkpoints", "__MACOSX"], 1)
    photograph("photos/red", ["deeper"], 1)
    Path("photos/empty").mkdir()
    for name in ("notes.txt", "red/Thumbs.db", "red/._0.png", "red/boxes.xml"):
        Path("photos", name).write_text("stray")
    for name in ("A.JPEG", "no suffix"):
        shutil.copy("photos/red/0.png", Path("photos/red", name))
    Path("photos/red/loop").symlink_to(Path("photos/red").absolute())
    found = experiment("folder.yaml", "dataset.path.train=photos", "dataset.hold_out=0")
    assert found.classes == Classes(2, ("grey", "red"))
    assert found.source("train").labels.tolist() == [0, 1, 1, 1, 1]


def test_the_held_out_share_is_stable_and_covers_each_class():
    photograph("a", ["red"], 100)
    photograph("a", ["grey"], 2)
    before = experiment("folder.yaml", "dataset.path.train=a")
    train, held = (names_in(before.source(split)) for split in ("train", "validate"))
    assert not train & held
    assert len(train | held) == 102
    assert 10 < len(held) < 32
    assert set(before.source("train").labels) == set(before.source("validate").labels) == {0, 1}
    Path("a").rename("b")
    photograph("b", ["red"], 120)
    after = experiment("folder.yaml", "dataset.path.train=b", "system.seed=1")
    assert names_in(after.source("validate")) & (train | held) == held


@pytest.mark.parametrize(
    "words", [["dataset.path.train=pets"], ["dataset.path={train: pets/Train, validate: pets/val}"]]
)
def test_splits_in_their_own_folders(words):
    photograph("pets/Train", ["grün", "grey", "red"])
    photograph("pets/val", [unicodedata.normalize("NFD", "Grün"), "red"])
    found = experiment("folder.yaml", *words)
    assert found.dataset.name == "pets"
    assert len(found.source("train")) == 15
    assert list(labelled(found.source("validate")).values()) == [1, 2]


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("n3 third\r\nn1\tfirst, one\r\nn2 second\r\n\r\n", {"n1": 2, "n3": 1}),
        ("background\nn3\nn2\nn1", {"n1": 3, "n3": 1}),
        ("first\nthird", {"n1": 1, "n3": 2}),
    ],
)
def test_a_labels_file_fixes_the_order_after_the_background(text, labels):
    photograph("val", ["n1", "n3"], 1)
    Path("names.txt").write_bytes(text.encode("utf-16"))
    found = experiment(
        "imagenet.yaml",
        "dataset.task.num_classes=4",
        "dataset.path={validate: val, labels: names.txt}",
    )
    assert labelled(found.source("validate")) == labels


def test_selecting_classes_and_a_fraction():
    whole = experiment("digits.yaml").source("train")
    some = experiment("lenet5.yaml", "digits.yaml", "dataset.select.classes=[7, 2]")
    assert some.classes == Classes(2, ("7", "2"))
    assert some.network.shapes["lenet5/logits"] == (2,)
    sevens = some.source("train").read(np.flatnonzero(some.source("train").labels == 0))
    np.testing.assert_array_equal(
        sevens["input"], whole.read(np.flatnonzero(whole.labels == 7))["input"]
    )

    tenth, half = (experiment("digits.yaml", f"dataset.select.fraction={f}") for f in (0.1, 0.5))
    assert names_in(tenth.source("train")) < names_in(half.source("train"))
    assert len(half.source("train")) == pytest.approx(len(whole) / 2, rel=0.1)
    assert len(half.source("validate")) == 355


def test_an_unknown_class_is_refused_with_the_nearest():
    with pytest.raises(UserError, match=r"'Sandals' is no class. Did you mean 'Sandal'"):
        _ = experiment("fashion_mnist.yaml", "dataset.select.classes=Sandals").classes


@pytest.mark.parametrize(
    ("has", "use", "outputs"), [(False, True, 4), (True, False, 2), (True, True, 3)]
)
def test_the_background_shifts_the_outputs_once(cli, tiny, has, use, outputs):
    shift = f"dataset.task.background_class={{has: {has}, use: {use}}}"
    out = cli("tiny.yaml system.max_epochs=6", shift, "train", "eval", "info").out
    assert f" 8 x {outputs} " in out.split("tiny/logits ")[1]
    # Without an output for it, the background's 7 images of 23 cannot be right.
    assert out.startswith("top1: 69.57%" if outputs == 2 else "top1: 100.00%")


@pytest.mark.parametrize(
    "text",
    [
        "sea lion,Seelöwe\ncat,Katze",
        '"sea lion";"Seelöwe"\n"cat";"Katze"',
        "sea lion\tSeelöwe\ncat\tKatze",
        "0 sea lion\n1 cat",
        "1,Sea_Lion\n2,Cat",
    ],
)
def test_a_folder_is_found_in_its_line(text):
    photograph("pets", ["cat", "sea lion"], 2)
    Path("names.txt").write_text(text, encoding="utf-8")
    found = experiment("folder.yaml", "dataset.path={train: pets, labels: names.txt}")
    assert labelled(found.source("train")) == {"sea lion": 0, "cat": 1}


def test_naming_folders_by_their_order_is_announced(cli):
    photograph("pets", ["cat", "dog"], 2)
    Path("names.txt").write_text("Katze\nHund")
    line = "folder.yaml dataset.path.train=pets dataset.path.labels=names.txt records"
    assert "cat is 'Katze', dog is 'Hund'" in cli(line).err


def test_a_later_labels_file_and_selection_keep_the_checkpoints_labels(cli):
    Path("flat.yaml").write_text(MODEL)
    photograph("photos", ["red", "grün", "青"])
    line = "flat.yaml folder.yaml dataset.path.train=photos dataset.path.validate=photos"
    cli(f"{line} system.max_epochs=30 system.checkpoint.save.interval=0 train")
    Path("names.txt").write_text("青 blue\ngrün green\nred red", encoding="utf-8")
    assert "top1: 100.00%" in cli(f"{line} dataset.path.labels=names.txt eval").out
    photograph("photos", ["grey"])
    out = cli(f"{line} dataset.select.classes=[青,red] eval").out
    assert "top1: 100.00% [10 images]" in out
    error = cli(f"{line} dataset.select.classes=[grey,red] eval", status=2).err
    assert "the checkpoint lacks the class 'grey'" in error


def test_a_test_folder_without_classes_is_not_validated_on():
    photograph("pets/train", ["grey", "red"])
    photograph("pets", ["test"])
    found = experiment("folder.yaml", "dataset.path.train=pets")
    assert len(found.source("train")) + len(found.source("validate")) == 10


def test_a_class_called_train_may_hold_folders():
    photograph("vehicles", ["car", "train", "train/steam"])
    found = experiment("folder.yaml", "dataset.path.train=vehicles")
    assert found.classes.names == ("car", "train")


@pytest.mark.parametrize("outer", [["pets"], ["seg_test", "seg_train"]])
def test_a_path_one_level_too_high_is_pointed_out(outer, caplog):
    for name in outer:
        photograph(f"archive/{name}", ["grey", "red"], 1)
    _ = experiment("folder.yaml", f"dataset.path.train=archive/{outer[0]}").classes
    assert not caplog.text
    with pytest.raises(UserError, match="only the class") if len(outer) == 1 else nullcontext():
        _ = experiment("folder.yaml", "dataset.path.train=archive").classes
    assert "each holds the folders grey, red" in caplog.text
