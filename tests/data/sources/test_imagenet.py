import io
import shutil
import tarfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from runner import Config, UserError
from runner.experiment.experiment import Experiment
from tests import imagenet_forms as forms
from tests.imagenet_forms import DEVKIT, SYNSETS, tar, write

pytestmark = pytest.mark.grappler(False)

ROOT = Path("datasets/imagenet")
MODEL = """
dataset.task.preprocess: {shape: {height: 4, width: 4, channels: 3}, train: []}
model:
    name: flat
    layers:
        flat: {type: flatten}
        out: {type: fully_connected, num_outputs: $(dataset.task.num_classes), activation_fn: null}
    graph: {from: input, with: [flat, out], to: output}
system: {batch_size_per_gpu: 3, max_steps: 1}
"""


def png(level):
    Image.new("RGB", (8, 6), (level,) * 3).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


TRAIN = [(0, png(10)), (517, png(20)), (999, png(30))]
VALIDATION = [(999, png(40)), (0, png(50)), (134, png(60))]
EXPECTED = {"train": {10: 1, 20: 518, 30: 1000}, "validate": {40: 1000, 50: 1, 60: 135}}


def hugging_face(root, *_):
    shutil.copytree(Path(__file__).parents[1] / "parquet/imagenet", root / "data")


def unpacked_archives(root, train, validation):
    for synset, files in forms.by_synset(train).items():
        write(root / "ILSVRC2012_img_train" / f"{synset}.tar", tar(files))
    for name, data in forms.numbered(validation).items():
        write(root / "val" / name, data)
    for name, data in forms.devkit_files(label for label, _ in validation).items():
        write(root / name, data)


FORMS = {
    "folders": forms.folders,
    "kaggle": forms.kaggle,
    "archives": forms.archives,
    "unpacked": unpacked_archives,
    "tfds": forms.tfds,
    "parquet": hugging_face,
    "inception": forms.inception,
    "inception in folders": partial(forms.inception, in_folders=True),
}


def imagenet(*words):
    return Experiment(Config("imagenet.yaml", *words))


def labels_by_level(split, *words):
    source = imagenet(*words).source(split)
    examples = [source.read(np.array([index])) for index in range(len(source))]
    assert source.labels.tolist() == [each["labels"][0] for each in examples]
    return {int(each["input"].flat[0]): int(each["labels"][0]) for each in examples}


def state_of(root):
    return {path: path.stat().st_mtime_ns for path in root.rglob("*")}


@pytest.mark.parametrize(
    ("form", "words"),
    [
        *((form, []) for form in FORMS),
        *((form, ["dataset.path=far"]) for form in ("kaggle", "tfds")),
        *((form, ["dataset.path.train=far"]) for form in ("archives", "parquet")),
    ],
)
def test_every_form_gives_the_same_examples(form, words, caplog):
    root = Path("far") if words else ROOT
    FORMS[form](root, TRAIN, VALIDATION)
    before = state_of(root)
    assert {split: labels_by_level(split, *words) for split in EXPECTED} == EXPECTED
    assert imagenet(*words).classes.names == SYNSETS
    assert state_of(root) == before
    warnings = [each.message for each in caplog.records if each.levelname == "WARNING"]
    assert all("only 3 of the 1000 classes" in each for each in warnings)


def test_a_half_unpacked_archive_is_noticed(caplog):
    forms.archives(ROOT, TRAIN, VALIDATION)
    forms.class_folders(ROOT / "train", TRAIN[:2])
    imagenet(f"dataset.select.classes={SYNSETS[0]}").source("train")
    assert not caplog.records
    imagenet().source("train")
    assert "only 2 of the 1000 classes have training images" in caplog.text


def test_missing_validation_images_are_counted(caplog):
    forms.kaggle(ROOT, TRAIN, VALIDATION)
    next(ROOT.rglob("ILSVRC2012_val_00000002.JPEG")).unlink()
    imagenet().source("validate")
    assert "lacks 1 of the 3 images that LOC_val_solution.csv lists" in caplog.text


@pytest.mark.parametrize("words", [[], [f"dataset.path={ROOT}"]])
@pytest.mark.parametrize("stray", ["train/.keep", "val/.keep", "valprep.sh"])
@pytest.mark.parametrize("is_sorted", [False, True])
def test_archives_stand_in_for_what_is_not_unpacked(is_sorted, stray, words):
    forms.archives(ROOT, TRAIN, VALIDATION)
    write(ROOT / stray, "mkdir -p n01440764")
    if is_sorted:
        (ROOT / "ILSVRC2012_img_train.tar").unlink()
        forms.class_folders(ROOT / "train", TRAIN)
    assert {split: labels_by_level(split, *words) for split in EXPECTED} == EXPECTED


@pytest.mark.parametrize("form", ["kaggle", "archives", "tfds", "parquet", "inception"])
def test_validation_data_alone_will_do(form):
    FORMS[form](ROOT, TRAIN, VALIDATION)
    for path in list(ROOT.rglob("*train*")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    write(ROOT / "val.txt", "a list, as Caffe has")
    if form != "inception":
        assert labels_by_level("validate") == EXPECTED["validate"]
    assert labels_by_level("validate", f"dataset.path.validate={ROOT}") == EXPECTED["validate"]
    with pytest.raises(UserError, match="holds validation data, and none to train on"):
        imagenet(f"dataset.path={ROOT}").source("train")


@pytest.mark.parametrize("form", ["archives", "tfds", "parquet", "inception"])
def test_classes_are_selected_by_synset_and_renamed_by_a_labels_file(form):
    FORMS[form](ROOT, TRAIN, VALIDATION)
    chosen = f"dataset.select.classes=[{SYNSETS[999]},{SYNSETS[0]}]"
    assert labels_by_level("validate", chosen) == {40: 1, 50: 2}
    write("names.txt", "\n".join(forms.NAMES))
    assert labels_by_level("train", "dataset.path.labels=names.txt") == EXPECTED["train"]
    assert imagenet("dataset.path.labels=names.txt").classes.names == forms.NAMES


def test_the_labels_file_in_the_folder_still_fixes_the_order():
    forms.folders(ROOT, TRAIN, VALIDATION)
    write(ROOT / "labels.txt", "\n".join(["background", *SYNSETS[::-1]]))
    assert labels_by_level("train") == {10: 1000, 20: 483, 30: 1}


def test_folders_that_are_no_synsets_keep_their_own_order():
    for level, name in enumerate("ba"):
        write(ROOT / "train" / name / "x.png", png(level))
    assert labels_by_level("train") == {0: 2, 1: 1}


def test_test_writes_the_synset_unless_a_labels_file_is_named(cli):
    write("flat.yaml", MODEL)
    write("photos/x.png", png(1))
    write("names.txt", "\n".join(f"class {each}" for each in range(1000)))
    line = (
        "flat.yaml imagenet.yaml system.checkpoint.load=null system.search_path.run.inputs=photos "
        "dataset.task.background_class.use=false"
    )

    def answer(*words):
        cli(line, *words, "test")
        (name,) = yaml.safe_load(Path("runs/flat/outputs/predictions.yaml").read_bytes()).values()
        return name

    assert answer("dataset.path.labels=names.txt") == f"class {SYNSETS.index(answer())}"
    assert (
        "found no 'nomes.txt'" in cli(line, "dataset.path.labels=nomes.txt", "test", status=2).err
    )


@pytest.mark.parametrize(
    ("form", "words"), [("folders", ""), ("inception", "dataset.select.classes=[1000,1]")]
)
def test_a_run_that_began_without_the_synsets_keeps_its_classes(cli, form, words):
    write("flat.yaml", MODEL)
    FORMS[form](ROOT, TRAIN, TRAIN)
    line = f"flat.yaml imagenet.yaml train.learning_rate=1 {words}"
    score = cli(f"{line} dataset.known_classes=null system.max_steps=20 train eval").out
    assert not score.startswith("top1: 0.00%")
    assert cli(f"{line} system.max_steps=21 train eval").out.startswith(score.splitlines()[0])


def test_missing_labels_are_named_with_their_source():
    forms.kaggle(ROOT, TRAIN, VALIDATION)
    table = ROOT / "LOC_val_solution.csv"
    text = table.read_text()
    table.write_text(text[: text.index("ILSVRC2012_val_00000001")])
    with pytest.raises(UserError, match=r"solution.csv: has no label for 1 of the 3 .*Kaggle"):
        labels_by_level("validate")
    table.write_text(text[: text.rindex(",") + 4])
    with pytest.raises(UserError, match=r"solution.csv:4: .* its one synset.*Kaggle"):
        labels_by_level("validate")
    table.unlink()
    with pytest.raises(UserError, match=r"LOC_val_solution.csv.*Kaggle.*t12.tar.gz.*image-net.org"):
        labels_by_level("validate")
    assert labels_by_level("train") == EXPECTED["train"]


def test_a_table_that_a_spreadsheet_saved():
    forms.kaggle(ROOT, TRAIN, VALIDATION)
    table = ROOT / "LOC_val_solution.csv"
    rows = ('"' + row.replace(",", '";"') + '"\r\n;\r\n' for row in table.read_text().splitlines())
    table.write_bytes("".join(rows).encode("utf-16"))
    assert labels_by_level("validate") == EXPECTED["validate"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("truth.txt", b"1\n2\n", "truth.txt: has no label for 1 of the 3"),
        ("truth.txt", b"1\n0\n3", "truth.txt:2: '0' is no ILSVRC2012_ID"),
        ("meta.mat", b"<html>", "meta.mat: is damaged"),
        ("meta.mat", None, "lacks data/meta.mat"),
    ],
)
def test_a_partial_devkit_is_named_with_its_source(name, content, cause):
    forms.archives(ROOT, TRAIN, VALIDATION)
    files = {k: content if name in k else v for k, v in forms.devkit_files([1, 2, 3]).items()}
    write(ROOT / f"{DEVKIT}.tar.gz", tar({k: v for k, v in files.items() if v}, "w:gz"))
    with pytest.raises(UserError, match=f"{cause}.*image-net.org"):
        labels_by_level("validate")


@pytest.mark.parametrize("name", ["ILSVRC2012_img_train.tar", "ILSVRC2012_img_val.tar"])
def test_an_archive_that_is_cut_short_is_named(name):
    forms.archives(ROOT, TRAIN, VALIDATION)
    labels_by_level("train"), labels_by_level("validate")  # The old index must not be used.
    write(ROOT / name, (ROOT / name).read_bytes()[:2048])
    with pytest.raises(UserError, match=f"{name}: is cut short"):
        labels_by_level("train"), labels_by_level("validate")


@pytest.mark.parametrize("dialect", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_an_archive_that_was_packed_again(dialect):
    forms.archives(ROOT, TRAIN, VALIDATION)
    files = {"._x.JPEG": b"from macOS", "README": b"text", **forms.numbered(VALIDATION)}
    files = {f"{'deep/' * 25}{name}": data for name, data in files.items()}
    write(ROOT / "ILSVRC2012_img_val.tar", tar(files, format=dialect))
    assert labels_by_level("validate") == EXPECTED["validate"]


def test_a_bad_image_in_an_archive_is_named():
    forms.archives(ROOT, [(0, b"oops")], VALIDATION)
    with pytest.raises(UserError, match=r"train.tar/n01440764.tar/n01440764_0.JPEG: is empty, or"):
        labels_by_level("train")


def test_the_names_of_tfds_may_be_absent_and_not_partial():
    forms.tfds(ROOT, TRAIN, VALIDATION, names=SYNSETS[1:])
    with pytest.raises(UserError, match=r"label.labels.txt: names 999 .* TensorFlow Datasets"):
        labels_by_level("train")
    next(ROOT.rglob("label.labels.txt")).unlink()
    assert labels_by_level("train") == EXPECTED["train"]
    assert labels_by_level("train", "dataset.select.classes=n01440764") == {10: 1}
