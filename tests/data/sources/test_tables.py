import csv
import logging
import random
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner import Config, UserError, plugin
from runner.data.fields import LABEL_SET, kinds_of
from runner.data.sources import Request, open_source
from runner.data.sources.tables.labels import seems_joined
from runner.experiment.experiment import Experiment
from tests.imagenet_forms import write

MULTI = "dataset.task.type=multilabel"
PETS = {"0007.jpg": ["cat"], "b.png": ["golden retriever"], "c.jpg": ["cat"]}


@pytest.fixture(autouse=True)
def _images(caplog):
    caplog.set_level(logging.INFO, "runner")
    for name in ("img/0007.jpg", "img/deep/b.png", "img/c.jpg", "img/d.jpg", "img/e.jpg"):
        write(f"set/{name}", name)


def experiment(text, *words):
    write("set/t.csv", text)
    return Experiment(
        Config("folder.yaml", "dataset.path.train=set/t.csv", "dataset.hold_out=0", *words)
    )


def listed(found, split="train"):
    source, names = found.catalog.source(split), found.classes.names
    return {
        Path(source.name_of(index)).name: sorted(names[k] for k in labels if k >= 0)
        for index, labels in enumerate(source.label_sets)
    }


def error_of(text, *words):
    with pytest.raises(UserError) as caught:
        experiment(text, *words).source("train")
    return str(caught.value)


@pytest.mark.parametrize(
    "text",
    [
        "file,breed\nimg/0007.jpg,cat\nimg/deep/b.png,golden retriever\nimg/c.jpg,cat\n",
        "breed,id\ncat,0007\ngolden retriever,b\ncat,c",
        "\ufeffa;b;\r\n0007.jpg; cat ;\r\n;;\r\n\r\ndeep/b;golden retriever;\r\nC.JPG;cat;\r\n",
        "My pets\t\n\na\tb\nimg\\0007.jpg\tcat\n./img/deep/b.png\tgolden retriever\nc\tcat",
        "0007,cat\nb,golden retriever\nc,cat",
        "0007.jpg,cat\nb.png,golden retriever\n/home/me/set/img/c.jpg,cat",
        ",id,path,breed\n0,0007,0007.jpg,cat\n1,b,b.png,golden retriever\n2,c,c.jpg,cat",
        "file,breed,Notes\n0007,cat,blurred\nb,golden retriever,\nc,cat,",
        "file,by,Label\n0007,Ann,cat\nb,Bo,golden retriever\nc,Ann,cat",
        "file,cat,golden retriever\n0007,1,0\nb,0.0,1.000e+00\nc,TRUE,FALSE",
    ],
)
def test_the_forms_of_one_table(text):
    assert listed(experiment(text)) == PETS


@pytest.mark.parametrize(
    "text",
    [
        "file,tags\n0007,a b\nb,\nc,c  b",
        "file,tags\n0007,a;b\nb\nc,b; c;",
        'file;tags\n0007;"a;b"\nb;\nc;b|c',
        'file,tags\n0007,"a, b"\nb,\nc,"b,c"',
        "file,tags\n0007,\"['a', 'b']\"\nb,[]\nc,\"['b', 'c']\"",
        "file,a,b,c\n0007,1,1,0\nb,0,0,0\nc,0,1,1",
        "file,a,b,c\n0007,1,1,\nb,,,\nc,,1,1",
        "file,a,b,notes,c\n0007,1,1,,0\nb,0,0,too dark,0\nc,0,1,,1",
        "file,tag\n0007,a\nb,\nc,c\nc,b\n0007,b",
    ],
)
def test_several_labels(text):
    found = experiment(text, MULTI)
    assert listed(found) == {"0007.jpg": ["a", "b"], "b.png": [], "c.jpg": ["b", "c"]}
    read = found.catalog.source("train").read_encoded(np.array([2, 1]))
    assert read[LABEL_SET].tolist() == [[1, 2], [-1, -1]]
    assert read["input"].tolist() == [b"img/c.jpg", b"img/deep/b.png"]


def test_what_the_csv_module_writes_is_read_back():
    chance = random.Random(0)
    for _ in range(20):
        names = ["".join(chance.choices('ab é",;|\t', k=4)).join("<>") for _ in range(3)]
        with open("set/t.csv", "w", newline="", encoding="utf-8") as file:
            rows = [("file", "label"), *zip(("0007", "b", "c"), names, strict=True)]
            csv.writer(file, delimiter=chance.choice(",;\t")).writerows(rows)
        exact = "dataset.format={type: table, exact: true}"
        found = experiment(
            Path("set/t.csv").read_bytes(), exact, MULTI, "dataset.format.separator=/"
        )
        assert [*listed(found).values()] == [[name] for name in names]


def test_columns_that_are_not_evident_are_listed_and_can_be_named():
    text = "scan,site,kind\n0007,x,cat\nb,y,golden retriever\nc,y,cat"
    assert "'scan' ('0007'), 'site' ('x'), 'kind' ('cat')" in error_of(text)
    assert listed(experiment(text, "dataset.format={type: table, label: kind}")) == PETS
    assert "no column 'knid'" in error_of(text, "dataset.format={type: table, label: knid}")
    text = "left,right,kind\nd,0007,cat\ne,b,golden retriever\nb,c,cat"
    assert "images in the columns 'left' and 'right'" in error_of(text)
    named = "dataset.format={type: table, image: right, label: kind}"
    assert listed(experiment(text, named)) == PETS


def test_the_remedy_for_columns_of_0_and_1_can_be_pasted():
    text = 'file,by,label,"it\'s: a, b",no,07\nb,Ann,1,0,0,1\nc,Bo,0,1,1,1'
    (remedy,) = shlex.split(re.search(r"0 and 1 with (.*)\. The col", error_of(text, MULTI))[1])
    assert experiment(text, MULTI, remedy).classes.names == ("label", "it's: a, b", "no", "07")
    assert experiment("f,label,logo\nb,1,0\nc,1,1", MULTI).classes.names == ("label", "logo")


def test_a_name_that_is_cut_at_its_spaces_is_pointed_out(caplog):
    assert experiment("f,tags\nb,a b\nc,b\nd,a", MULTI).classes.names == ("a", "b")
    assert "several labels" not in caplog.text
    experiment(text := "f,tags\nb,cat\nc,sea lion", MULTI).source("train")
    remedy = re.search(r"t.csv:3: 'sea lion' is taken as several labels.* set '(.*)'", caplog.text)
    assert experiment(text, MULTI, remedy[1]).classes.names == ("cat", "sea lion")


def test_a_file_is_the_same_by_its_absolute_path():
    assert "rows that disagree" in error_of(f"f,l\nimg/c.jpg,a\n{Path.cwd()}/set/img/c.jpg,b")


def test_all_flaws_are_reported_with_their_lines():
    write("set/more/d.png", "x")
    rows = "0007,cat\n\nlost,cat\nb,Cat\ngone.jpg,dog\nc,dog\nc.jpg,cat\nd,dog\ne,"
    message = error_of(f"file,label\n{rows}\n" + "0007,cat\n" * 9)
    for expected in (
        "whose file is missing: 2",
        "t.csv:4: 'lost'\n  set/t.csv:6: 'gone.jpg'",
        "t.csv:5: 'Cat', and 'cat' at set/t.csv:2",
        "t.csv:8: set/img/c.jpg is also at set/t.csv:7 (train: dog; here train: cat)",
        "t.csv:9: 'd' fits set/img/d.jpg, set/more/d.png",
        "no label: 1",
    ):
        assert expected in message


def test_skip_bad_leaves_rows_out_and_a_plain_repeat_counts_once(caplog):
    text = "file,label\n0007,cat\nb,golden retriever\nc,cat\nlost,cat\nd,cat\nd,dog\n0007.jpg,cat"
    found = experiment(text, "dataset.skip_bad=true")
    assert listed(found) == PETS
    assert found.classes.names == ("cat", "golden retriever")
    assert "t.csv:5: 'lost'" in caplog.text
    assert "t.csv:8: set/img/0007.jpg is also at set/t.csv:2" in caplog.text
    assert "missing: 2" in error_of("f,l\nc,a\nx.jpg,b\ny.jpg,b", "dataset.skip_bad=true")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("f,l\nb,a\nc,a b\nd,b", "t.csv:3: 'a b' seems to be several labels.*type=multilabel"),
        ("f,x,y\nb,1,1\nc,0,1", "type=multilabel.\n.*t.csv:2: 'b' has x, y"),
        ("f,x,y\nb,1,0\nc,0,1\nd,2,0", "t.csv:4: '2' in the column 'x'"),
        ("f,l\nb,a,b\nc,a", "t.csv:2: has more cells"),
        ('f,l\nb,"a\nc,b', "t.csv:2: is no row"),
        ("f,l\nb,1\nc,1.0\nd,2", "t.csv:3: '1.0', and '1'"),
        ("f,l\nb,a\nc,a\u200b\nd,b", r"t.csv:3: 'a\\u200b', and 'a'"),
        ("f,l\nb,a b\nc,a-b\nd,a b.\ne,\uff41 b", "spelt two ways: 3"),
        ("f,l\nb,a\nc,#N/A\nd,nan\ne,b", "missing value: 2.*\n.*t.csv:3: '#N/A'"),
        ("f,l,use\nb,a,train\nc,b,trian\nd,b,train", "t.csv:3: 'trian'"),
        ("f,l,split\nb,a,train\nc,b,train\nb,a,test", "t.csv:4: .*train: a; here test: a"),
        ("f,l\nx,u\ny,v", "no column that names images below"),
        ("f,l\n", "no rows"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(UserError, match=message):
        experiment(text).source("train")


@pytest.mark.parametrize(
    ("names", "are_joined"),
    [
        ("a b/b c/a c", True),
        ("a;b/c", True),
        ("clear primary/cloudy/clear primary water/primary water/haze primary", True),
        ("golden retriever/labrador retriever/golden eagle/retriever", False),
        ("hot dog/dog/cat", False),
        ("red car/red bus/blue car/blue bus", False),
        ("tench, Tinca tinca/tiger cat/tiger shark/tiger", False),
    ],
)
def test_joined_labels_are_told_from_names_of_several_words(names, are_joined):
    assert bool(seems_joined(names.split("/"))) == are_joined


def test_labels_are_text_and_numbers_are_sorted_by_value():
    assert experiment("f,l\nb,10\nc,9\nd,007").classes.names == ("007", "9", "10")
    assert experiment("f,l\nb,A-\nc,A\nd,-1\ne,1").classes.count == 4
    exact = "dataset.format={type: table, exact: true}"
    assert experiment("f,l\nb,A\nc,a\nd,A a", exact).classes.names == ("A", "A a", "a")


def test_a_column_names_the_split(caplog):
    text = "f,l,set\n0007,a,train\nb,b,Train\nd,a,test\nlost,,test\nc,b,"
    found = experiment(text + "val", "dataset.hold_out=0.5")
    assert listed(found) == {"0007.jpg": ["a"], "b.png": ["b"]}
    assert listed(found, "validate") == {"c.jpg": ["b"]}
    assert "the 2 test rows are not used" in caplog.text
    named = experiment(text + "val", "dataset.path.validate=set/t.csv")
    assert listed(named, "validate") == {"c.jpg": ["b"]}
    without = experiment(text.replace("lost,,test\n", "") + "train")
    assert listed(without, "validate") == {"d.jpg": ["a"]}
    assert not experiment(text.replace("d,a", "d,?") + "train").catalog.has_split("validate")
    flagged = experiment("f,l,is_valid\nb,a,False\nc,b,False\nd,b,True")
    assert listed(flagged, "validate") == {"d.jpg": ["b"]}


@pytest.mark.parametrize("task", ["classify", "multilabel"])
def test_another_table_for_validation_has_the_labels_of_training(task):
    words = "dataset.path.validate=set/v.csv", f"dataset.task.type={task}"
    write("set/v.csv", "kind;name\nz;d\nY;e")
    source = experiment("f,l\n0007,x\nb,y\nc,z", *words).source("validate")
    assert source.label_sets.tolist() == [[2], [1]]
    with pytest.raises(UserError, match="training data lacks the classes 'z'"):
        experiment("f,l\n0007,x\nb,y", *words).source("validate")


@pytest.mark.parametrize("task", ["classify", "multilabel"])
@pytest.mark.parametrize("tables", ["train.csv val.csv", "train/_classes.csv valid/_classes.csv"])
def test_a_folder_with_a_table_for_each_split(tables, task):
    for table, names in zip(tables.split(), ("1 2", "3 4"), strict=True):
        for name in names.split():
            write(Path("all", table).with_name(f"{name}.jpg"), name)
        write(f"all/{table}", "filename, a, b\n{}.jpg, 1, 0\n{}.jpg, 0, 1".format(*names.split()))
    found = Experiment(Config("folder.yaml", "dataset.path.train=all", f"dataset.task.type={task}"))
    assert listed(found) == {"1.jpg": ["a"], "2.jpg": ["b"]}
    assert listed(found, "validate") == {"3.jpg": ["a"], "4.jpg": ["b"]}


def test_tables_of_one_name_have_runs_of_their_own(caplog):
    def name(path, *words):
        write(path, "f,l")
        return Experiment(Config("folder.yaml", f"dataset.path.train={path}", *words)).name

    @plugin.register("rows")
    class Rows(plugin.Format):
        def recognises(self, path, head):
            return path.stem == "rows"

        def open(self, request):
            raise NotImplementedError

    paths = "cats/labels.csv", "dogs/data/labels.csv", "cats/other.TSV"
    assert list(map(name, paths)) == ["cats-labels", "dogs-labels", "cats-other"]
    # The runs on a plug-in's files stay where they are.
    assert (name("a/rows.csv"), name("a/b.csv", "dataset.format=rows")) == ("rows.csv", "b.csv")
    assert not caplog.text


def test_a_numeric_column_is_a_further_input():
    def ages(text, *fields):
        write("set/t.csv", text)
        request = Request((Path("set/t.csv"),), "train", 3, fields=kinds_of(*fields, "age"))
        return open_source(request).read_encoded(np.arange(2))["age"].tolist()

    assert ages("f;Age;l\nb;1,5;x\nc;30;y", "labels") == [[1.5], [30]]
    assert ages("f,age\nb,1e1\nc,-2") == [[10], [-2]]
    with pytest.raises(UserError, match=r"t.csv:3: '' in the column 'age'"):
        ages("f,age,l\nb,1,x\nc,,y", "labels")


def test_selecting_classes_of_label_sets_keeps_the_images_and_a_new_label_is_seen():
    text = "file,tags\n0007,a b\nb,a\nc,c b"
    found = experiment(text, MULTI, "dataset.select.classes=[c,b]")
    assert listed(found) == {"0007.jpg": ["b"], "b.png": [], "c.jpg": ["b", "c"]}
    assert found.classes.names == ("c", "b")
    before = found.catalog.fingerprint()
    assert not experiment(text + " a", MULTI).catalog.fingerprint().has_content_of(before)


def test_an_npz_file_has_a_column_for_each_class():
    def opened(labels, *words):
        np.savez("a.npz", images=np.zeros((3, 2, 2), np.uint8), labels=labels)
        found = Experiment(Config("folder.yaml", "dataset.path.train=a.npz", *words))
        return found.classes.count, found.catalog.stored("train").label_sets.tolist()

    flags = np.array([[1, 0, 1, 0], [0, 0, 0, 0], [0, 1, 0, 0]])
    assert opened(flags, MULTI) == (4, [[0, 2], [-1, -1], [1, -1]])
    with pytest.raises(UserError, match="example 0 has 2 for class 0"):
        opened(2 * flags, MULTI)
    with pytest.raises(UserError, match="type=multilabel"):
        opened(flags)


@pytest.mark.grappler(False)
def test_records_of_a_table_have_its_examples(cli):
    for index in range(4):
        Image.new("L", (2, 2), index).save(f"set/{index}.png")
    write("set/t.csv", "f,l,split\n0,b,train\n1,a,train\n2,b,val\n3,a,test")
    line = "folder.yaml dataset.path.train=set/t.csv dataset.format=table"
    cli(f"{line} records.to=out records")
    found = Experiment(Config(*line.split(), "out/dataset.yaml"))
    assert (len(found.source("train")), found.source("validate").labels.tolist()) == (2, [1])
