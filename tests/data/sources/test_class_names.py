"""Names that the data spells: in records, and in the Object Detection API's label maps."""

from pathlib import Path

import numpy as np
import pytest

from runner import Config, UserError
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.data import boxes
from runner.data.classes import Classes, LabelsFile, match
from runner.data.sources.shards import records
from runner.experiment.experiment import Experiment
from tests import imagenet_forms as forms
from tests import scenes
from tests.imagenet_forms import write

MAP = "# Colours\nitem {\n  id: 2\n  name: 'red'\n}\nitem { name: \"green\" id: 1 }\n"


def spell(stem, *pairs):
    keys = "image/encoded", "image/class/label", "image/class/text"
    rows = [dict(zip(keys, (b"x", k, text.encode()), strict=True)) for k, text in pairs]
    forms.shards(Path(stem), rows)


def pets(*words):
    return Experiment(Config("folder.yaml", "dataset.path={train: a-*, validate: b-*}", *words))


def detector(path, *words):
    line = f"dataset.path.train={path}", "dataset.hold_out=0", *words
    return Experiment(Config("boxes.yaml", *line))


def names_of_boxes(experiment):
    source, names = experiment.source("train"), experiment.catalog.label_names
    rows = np.concatenate([source.read(np.array([i]))["boxes"][0] for i in range(len(source))])
    return [names[int(label)] for label in rows[boxes.is_real(rows), boxes.LABEL]]


BOX_NAMES = [scenes.NAMES[each[0]] for _, things in scenes.scenes(4) for each in things]


@pytest.mark.parametrize("sample", [2, 200])
def test_records_name_their_classes_whatever_each_split_numbers_them(sample, monkeypatch, caplog):
    monkeypatch.setattr(records, "_SAMPLE", sample)
    spell("a", (0, "dog"), (2, "emu"), (1, "cat"))
    spell("b", (0, "cat"), (3, "dog"))
    assert pets().classes == Classes(3, ("dog", "cat", "emu"))
    assert pets().source("train").labels.tolist() == [0, 2, 1]
    assert pets().source("validate").labels.tolist() == [1, 0]
    assert not caplog.text


@pytest.mark.parametrize("texts", [("a.jpg", "b.jpg", "c.jpg"), ("crane",) * 3, ("", "", "cat")])
def test_text_that_names_no_classes_is_passed_over(texts):
    spell("a", *zip((0, 0, 1), texts, strict=True))
    spell("b", (0, "cat"), (1, "dog"))
    assert pets().classes == Classes(2)
    assert pets().source("validate").labels.tolist() == [0, 1]


def test_labels_stay_as_they_are_where_a_line_numbers_them(caplog):
    spell("a", (0, "cat"), (1, "dog"))
    spell("b", (1, "cat"), (0, "dog"))
    assert pets("dataset.select.classes=[1,0]").classes.names == ("1", "0")
    write("names.txt", "Cat\nDog")
    named = pets("dataset.path.labels=names.txt")
    assert named.source("train").labels.tolist() == [0, 1]
    assert not caplog.text
    assert named.source("validate").labels.tolist() == [1, 0]
    assert "and names.txt number the classes differently: 0 is 'dog' and not 'Cat'" in caplog.text
    assert "and dataset.path.train number the classes differently" in caplog.text


def test_inceptions_names_raise_no_warning(caplog):
    spell("a", *((label + 1, forms.NAMES[label]) for label in (0, 134, 517, 638, 639)))
    write("names.txt", "\n".join(forms.NAMES))
    for labels in ("null", "names.txt"):
        paths = f"dataset.path={{train: a-*, labels: {labels}}}"
        source = Experiment(Config("imagenet.yaml", paths)).source("train")
        assert source.labels.tolist() == [1, 135, 518, 639, 640]
    assert not caplog.text


@pytest.mark.parametrize("background", ["false", "true"])
@pytest.mark.parametrize("path", ["scenes", "scenes.tfrecord"])
def test_a_label_map_counts_from_one(path, background):
    scenes.write_voc(count=4)
    scenes.write_records(count=4)
    write("map.pbtxt", MAP)
    words = "dataset.path.labels=map.pbtxt", f"dataset.task.background_class.has={background}"
    assert detector(path, *words).classes.names == scenes.NAMES
    assert names_of_boxes(detector(path, *words)) == BOX_NAMES


@pytest.mark.parametrize("path", ["scenes", "scenes.tfrecord"])
def test_a_label_map_may_have_gaps_and_display_names(path):
    def spread(features):
        labels = features["image/object/bbox/label"].int64_list.value
        labels[:] = [3 * each for each in labels]

    scenes.write_voc(count=4)
    scenes.write_records(count=4, change=spread)
    green = "item { id: 3 name: 'green' display_name: 'grün' keypoints { id: 0 } }"
    write("map.txt", green + "item { id: 6 name: 'red' }")
    found = names_of_boxes(detector(path, "dataset.path.labels=map.txt"))
    assert found == [name.replace("green", "grün") for name in BOX_NAMES]
    write("map.txt", green)
    with pytest.raises(UserError, match=r"the labels file lacks the classes '(6|red)'"):
        detector(path, "dataset.path.labels=map.txt").source("train")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("map.pbtxt", MAP.replace("'red'", "red"), "map.pbtxt:4: is no label map"),
        ("map.pbtxt", MAP.replace("id: 1", "id: 2"), "item 2 has the id 2 of an earlier one"),
        ("map.pbtxt", MAP.replace("id: 1", ""), "item 2 needs a name, and an id"),
        ("map.pbtxt", "", "has no class"),
        ("data.yaml", "nc: 2\nnames: [green, red]", "is YAML, and no list of names"),
        ("names.json", '[\n"green",\n"red"\n]', "is JSON, and no list of names"),
    ],
)
def test_syntax_is_never_taken_for_names(name, text, message):
    write(name, text)
    with pytest.raises(UserError, match=message):
        _ = detector("scenes", f"dataset.path.labels={name}").classes


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("class_id,name\n0,cat\n1,sea lion", "and so does 'class_id,name'"),
        ("sep=;\ncat;Katze\nsea lion;Seelöwe", "and so does 'sep=;'"),
        ("cat,Katze\n,\nsea lion,Seelöwe", "and so does ','"),
        ("1 cat\n0 sea lion", "not their numbers"),
        ("0 cat\n1 sea\N{NO-BREAK SPACE}lion", ""),
        ("cat\n,\nsea lion\nlabel", ""),
    ],
)
def test_what_a_spreadsheet_leaves_in_a_labels_file_is_named(text, warning, caplog):
    write("names.csv", text)
    assert None not in match(["cat", "sea lion"], LabelsFile.read(Path("names.csv")).names)
    assert warning in caplog.text if warning else not caplog.text


def test_a_run_of_the_first_release_goes_by_the_numbers_in_records():
    spell("a", (0, "cat"), (1, "dog"))
    spell("b", (0, "dog"), (1, "cat"))
    assert pets().source("validate").labels.tolist() == [1, 0]
    earlier = Checkpoint.in_memory({}, Metadata(classes=("Katze", "Hund"), conventions=1))
    assert pets().as_trained(earlier).source("validate").labels.tolist() == [0, 1]
