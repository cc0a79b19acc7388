import json
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runner import Config, UserError
from runner.data import boxes
from runner.data.fields import Boxes
from runner.experiment.experiment import Experiment
from tests import scenes

pytestmark = pytest.mark.grappler(False)

COUNT = 4
EXPECTED = [
    [[y, x, y + height, x + width, label, 0] for label, x, y, width, height in things]
    for _, things in scenes.scenes(COUNT)
]
ONE = scenes.xml_of([(1, 4, 6, 8, 12)])


def experiment_of(path, *words):
    return Experiment(
        Config("boxes.yaml", f"dataset.path.train={path}", "dataset.hold_out=0", *words)
    )


def boxes_in(path, *words, split="train"):
    """Returns the boxes of each image, in pixels."""
    source, found = experiment_of(path, *words).source(split), []
    for index in range(len(source)):
        images, rows = map(source.read(np.array([index])).get, ("input", "boxes"))
        scale = (*images.shape[1:3] * 2, 1, 1)
        found.append((rows[boxes.is_real(rows)] * scale).round(3).tolist())
    return found


def one_image(text, encoding="utf-8"):
    scenes.write_images("a", 1)
    Path("a/00.xml").write_bytes(text.encode(encoding))
    return "a"


@pytest.mark.parametrize(
    ("notes", "images", "path"),
    [
        ("a", "a", "a"),
        ("a", "a", "a/*.xml"),
        ("a/deep/er", "a/deep/er", "a"),
        ("a/Annotations", "a/JPEGImages", "a"),
        ("a/labels/train", "a/images/train", "a/labels/train"),
        ("a/xml", "a", "a"),
    ],
)
def test_voc_layouts(notes, images, path):
    scenes.write_voc(notes, images, COUNT)
    assert boxes_in(path) == EXPECTED
    assert experiment_of(path).classes.names == scenes.NAMES


@pytest.mark.parametrize(
    ("file", "images", "path"),
    [
        ("a/_annotations.coco.json", "a", "a"),
        ("a/b.JSON", "a/images", "a/b.JSON"),
        ("a/annotations/instances_val2017.json", "a/val2017", "a/annotations/*.json"),
        ("a/annotations/train.json", "a/images/train", "a"),
    ],
)
def test_coco_layouts(file, images, path):
    scenes.write_coco(file, images, COUNT)
    Path("a/package.json").write_text("{}")
    assert boxes_in(path) == EXPECTED
    assert experiment_of(path).classes.names == scenes.NAMES


def test_vocs_own_folders_are_split_by_their_lists():
    scenes.write_voc("VOCdevkit/VOC2007/Annotations", "VOCdevkit/VOC2007/JPEGImages", COUNT)
    (lists := Path("VOCdevkit/VOC2007/ImageSets/Main")).mkdir(parents=True)
    (lists / "trainval.txt").write_bytes(b"\xef\xbb\xbf02\r\n01  1\r\n\r\n")
    (lists / "test.txt").write_text("03")
    (lists / "val.txt").write_text("01")
    root = "VOCdevkit/VOC2007"
    assert boxes_in(root) == [EXPECTED[2], EXPECTED[1]]
    assert boxes_in(root, split="validate") == [EXPECTED[3]]
    for note in Path(root).rglob("*.xml"):
        note.write_text(note.read_text().replace("green", "Cat").replace("red", "aeroplane"))
    source = Experiment(Config("voc.yaml")).source("train")
    labels = source.read(np.array([0]))["boxes"][0, :, boxes.LABEL]
    assert labels.tolist() == [(8, 1)[row[4]] for row in EXPECTED[2]]


@pytest.mark.parametrize(
    ("write", "notes", "images"),
    [
        (scenes.write_voc, "a/{}", "a/{}"),
        (scenes.write_voc, "a/images/{}", "a/images/{}"),
        (scenes.write_voc, "a/annotations/{}", "a/images/{}"),
        (scenes.write_coco, "a/{}/_annotations.coco.json", "a/{}"),
        (scenes.write_coco, "a/annotations/instances_{}.json", "a/{}"),
        (scenes.write_coco, "a/annotations/instances_{}2017.json", "a/{}2017"),
    ],
)
def test_splits_in_one_folder_stay_apart(write, notes, images):
    write(notes.format("train"), images.format("train"), COUNT)
    scenes.write_images("a/test", 1)
    Path("a/labels/train").mkdir(parents=True)
    with pytest.raises(UserError, match="a: holds training data, and none to validate on"):
        boxes_in("a", "dataset.path.validate=a", split="validate")
    write(notes.format("val"), images.format("val"), 3)
    assert (boxes_in("a"), boxes_in("a", split="validate")) == (EXPECTED, EXPECTED[:3])


@pytest.mark.parametrize(
    "names",
    [
        "ImageSets/Main/2007_train.txt ImageSets/Main/val.txt",
        "annotations/train1.json annotations/train2.json",
        "annotations/instances_train2017.json annotations/instances_val2014.json",
    ],
)
def test_splits_that_are_unclear_are_asked_for(names):
    for name in names.split():
        Path("a", name).parent.mkdir(parents=True, exist_ok=True)
        Path("a", name).touch()
    with pytest.raises(UserError, match=r"Name those to use in dataset\.path"):
        boxes_in("a")


def test_a_dataset_is_not_named_after_its_annotations_alone():
    paths = "a/train/result.json", "b/ImageSets/Main/default.txt", "c/annotations/*.xml"
    assert [experiment_of(path).name for path in paths] == ["a-result", "b-default", "c"]


def test_an_annotation_never_takes_another_ones_image():
    scenes.write_voc(count=COUNT)
    Path("scenes/01.5.xml").write_text(scenes.xml_of([], "01.5.png"))
    with pytest.raises(UserError, match=r"01.5.xml:1: has no image"):
        boxes_in("scenes")
    Path("scenes/01.5.xml").write_text(scenes.xml_of([], "01.png"))
    with pytest.raises(UserError, match=r"5.xml:1: leads to \S+01.png, the image of \S+01.xml"):
        boxes_in("scenes")


def test_a_half_turn_is_named_or_decided(caplog):
    one_image(ONE)
    (exif := Image.Exif())[0x0112] = 3
    Image.fromarray(pixels := next(scenes.scenes())[0]).save("a/00.png", exif=exif)
    for words, step in ((["dataset.format={type: voc, exif: false}"], 1), ([], -1)):
        image = experiment_of("a", *words).source("train").read(np.array([0]))["input"][0]
        np.testing.assert_array_equal(image, pixels[::step, ::step])
        assert ("has an EXIF rotation" in caplog.text) == (not words)


def test_an_orientation_of_zero_is_no_rotation(caplog):
    one_image(ONE)
    (exif := Image.Exif())[0x0112] = 0
    Image.new("RGB", (32, 24)).save("a/00.png", exif=exif)
    assert boxes_in("a") == [[[6, 4, 18, 12, 0, 0]]]
    assert not caplog.text


@pytest.mark.parametrize("degrees", [0.0, 180, 30.5])
def test_a_rotation_that_is_dropped_is_named(degrees, caplog):
    turn = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    text = ONE.replace("</object>", f"<attributes>{turn}</attributes></object>")
    assert boxes_in(one_image(text)) == [[[6, 4, 18, 12, 0, 0]]]
    data = scenes.write_coco(count=COUNT)
    data["annotations"][1]["attributes"] = {"rotation": degrees}
    Path("scenes/boxes.json").write_text(json.dumps(data))
    assert boxes_in("scenes") == EXPECTED
    for place in ("a/00.xml:5", "annotations[1]"):
        assert (place in caplog.text) == (degrees == 30.5)


def test_a_folder_of_configuration_files_is_no_split():
    scenes.write_voc("a/annotations", "a/images", COUNT)
    Path("a/training").mkdir()
    for name in ("pipeline.config", "options.json", "model.ckpt-0.data-00000-of-00001"):
        Path("a/training", name).write_text("{}")
    assert boxes_in("a") == EXPECTED


def test_roboflows_parent_category_is_no_class():
    scenes.write_roboflow(COUNT)
    assert experiment_of("scenes").classes.names == scenes.NAMES
    assert boxes_in("scenes") == EXPECTED
    # A line that counts it, or that chooses classes by their labels, keeps its meaning.
    assert experiment_of("scenes", "dataset.task.num_classes=3").classes.names[0] == "shapes"
    assert experiment_of("scenes", "dataset.select.classes=1").classes.names == ("green",)


def test_a_run_that_counted_the_parent_category_goes_on():
    scenes.write_roboflow(COUNT)
    catalog, names = experiment_of("scenes").catalog, ("shapes", *scenes.NAMES)
    for earlier in (catalog.as_trained(names), catalog.as_resumed(names)):
        assert earlier.classes.names == names
        labels = earlier.source("train").read(np.array([1]))["boxes"][0, :, boxes.LABEL]
        assert labels.tolist() == [row[4] + 1 for row in EXPECTED[1]]


def test_a_box_of_no_class_is_not_blamed_on_its_area(caplog):
    rows = np.array([[[0, 0, 0, 0, -1, 0]], [[0.1, 0.1, 0.5, 0.5, -1, 0]]], np.float32)
    Boxes.up_to(1).relabel(rows, lambda labels: labels, ["padded", "unlabelled"].__getitem__)
    assert caplog.messages == [
        "unlabelled: a box has the class -1, and is left out. Labels count from 0."
    ]


def test_records_keep_the_boxes_and_their_kinds(cli):
    data = scenes.write_coco(count=COUNT)
    data["annotations"][0]["iscrowd"] = 1
    Path("scenes/boxes.json").write_text(json.dumps(data))
    cli("boxes.yaml dataset.path.train=scenes dataset.hold_out=0 records.to=out records")
    found = boxes_in("out/train*")
    assert sorted(found) == sorted(boxes_in("scenes"))
    assert [row[5] for rows in found for row in rows].count(boxes.CROWD) == 1
    assert experiment_of("out/train*").classes.count == 2


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (ONE.replace("\n", "\r\n"), "utf-8-sig"),
        (ONE, "utf-16"),
        ('<!DOCTYPE a SYSTEM "00.png">' + ONE, "utf-8"),  # Loading that as a DTD would fail.
        ('<?xml version="1.0" encoding="windows-1252"?><!-- é -->' + ONE, "cp1252"),
        ('<?xml version="1.0" encoding="GB2312"?><!-- 猫 鎔 -->' + ONE, "gbk"),
        ("<?xml version='1.0' encoding='Shift_JIS'?><!-- ねこ -->" + ONE, "shift_jis"),
        (ONE.replace("annotation>", "Annotation>").replace("xmin>", "XMIN>"), "utf-8"),
        (ONE.replace(">5<", "> 5.0 <").replace(">red<", ">\n  r&#101;d\n<"), "utf-8"),
        (ONE.replace(">24<", ">0<").replace("<width>32</width>", ""), "utf-8"),
        (ONE.replace("<filename>", "<filename>C:\\old name.jpg"), "utf-8"),
        (ONE.replace("<difficult>", "<part><name>hand</name></part><difficult>"), "utf-8"),
    ],
)
def test_xml_as_people_save_it(text, encoding):
    assert boxes_in(one_image(text, encoding)) == [[[6, 4, 18, 12, 0, 0]]]
    assert experiment_of("a").classes.names == ("red",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ONE.replace("</bndbox>", ""), r"00.xml:5: is no well-formed XML"),
        ("", "00.xml:1: is no well-formed XML"),
        (ONE.replace(">5<", ">5,5<"), "00.xml:5: <xmin> is '5,5', and must be a number"),
        (ONE.replace(">5<", ">nan<"), "00.xml:5: <xmin> is 'nan'"),
        (ONE.replace("<name>red</name>", ""), "00.xml:3: has an <object> without a <name>"),
        ('<?xml version="1.0" encoding="ANSI"?>' + ONE, "encoding ANSI, which is unknown"),
        ('<?xml version="1.0" encoding="ascii"?>\n<!-- é -->', ":2: declares the encoding ascii"),
        ("<svg/>", "starts with <svg>"),
        (scenes.xml_of([]), "holds no boxes"),
        (scenes.xml_of([(1, -0.9, -0.9, 1.5, 1.5)]), "seem to be shares"),
        (scenes.xml_of([(1, 4, 6, 8, 12)] * 1001), "1,001 boxes, past the limit of 1,000"),
        (
            '<!DOCTYPE a [<!ENTITY e "red">]>' + ONE.replace("red", "&e;"),
            ":1: uses the XML entity 'e'",
        ),
        ('<!DOCTYPE a [<!ENTITY e SYSTEM "00.png">]>' + ONE, "uses the XML entity 'e'"),
        ('<!DOCTYPE a SYSTEM "a.dtd">' + ONE.replace("red", "&e;"), ":4: uses the XML entity 'e'"),
    ],
    ids=lambda text: text[-25:],
)
def test_bad_xml_is_named(text, message):
    with pytest.raises(UserError, match=message):
        boxes_in(one_image(text))


def test_boxes_are_clipped_and_those_of_no_area_are_named(caplog):
    things = [(1, -5, 20, 10, 10), (1, 40, 2, 5, 5), (1, 4, 4, 1, 8), (1, 9, 9, -4, -4)]
    text = scenes.xml_of(things).replace("<difficult>0", "<difficult>1")
    assert boxes_in(one_image(text)) == [[[20, 0, 24, 5, 0, boxes.DIFFICULT]]]
    assert "overhang their image are clipped: a/00.xml:5." in caplog.text
    assert "are left out: a/00.xml:8, a/00.xml:11, a/00.xml:14." in caplog.text


@pytest.mark.parametrize(
    ("size", "shape"), [((24, 32), (24, 32)), ((32, 24), (32, 24)), ((0, 0), (32, 24))]
)
def test_the_stated_size_tells_whether_the_boxes_follow_the_exif_tag(size, shape):
    one_image(scenes.xml_of([(1, 4, 6, 8, 12)], size=size))
    (exif := Image.Exif())[0x0112] = 6
    Image.new("RGB", (32, 24)).save("a/00.png", exif=exif)
    assert experiment_of("a").source("train").read(np.array([0]))["input"].shape[1:3] == shape
    assert boxes_in("a") == [[[6, 4, 18, 12, 0, 0]]]


def test_a_stated_size_that_is_not_the_images_is_named(caplog):
    assert boxes_in(one_image(scenes.xml_of([(1, 4, 6, 8, 12)], size=(48, 64)))) == [
        [[3, 2, 9, 6, 0, 0]]
    ]
    assert "a/00.png: is 32 x 24 pixels, and its annotation says 64 x 48" in caplog.text
    with pytest.raises(UserError, match="says 24 x 32, with width and height swapped"):
        boxes_in(one_image(scenes.xml_of([(1, 4, 6, 8, 12)], size=(32, 24))))


@pytest.mark.parametrize("write", [scenes.write_voc, scenes.write_coco])
def test_an_annotation_without_an_image_is_named_or_skipped(write, caplog):
    write(count=COUNT)
    Path("scenes/01.png").unlink()
    with pytest.raises(UserError, match=r"(01.xml:1: has no image|images\[1\]: names the image)"):
        boxes_in("scenes")
    Path("names.txt").write_text("green\nred")
    found = boxes_in("scenes", "dataset.skip_bad=true", "dataset.path.labels=names.txt")
    assert found == [EXPECTED[0], *EXPECTED[2:]]
    assert "skipped scenes/" in caplog.text


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("annotations", {"image_id": 77}, r"annotations\[0\]: is of the image 77"),
        ("annotations", {"category_id": 3}, r"annotations\[0\]: is of the category 3"),
        ("annotations", {"bbox": [1, 2, 3]}, r"has the bbox \[1, 2, 3\]"),
        ("annotations", {"bbox": [1, 2, 3, None]}, "has the bbox"),
        ("images", {"id": 1}, r"images\[1\]: has the id 1 of an earlier"),
        ("images", {"file_name": None}, r"images\[0\]: needs id and file_name"),
    ],
)
def test_bad_coco_is_named(key, change, message):
    data = scenes.write_coco(count=COUNT)
    data[key][0] |= change
    Path("scenes/boxes.json").write_text(json.dumps(data))
    with pytest.raises(UserError, match=message):
        boxes_in("scenes")


def test_coco_as_other_tools_write_it():
    data = scenes.write_coco(count=COUNT)
    for each in data["annotations"]:
        each |= {"image_id": str(each["image_id"]), "bbox": list(map(str, each["bbox"]))}
    for each in data["images"]:
        each |= {"file_name": f"D:\\photos\\{each['file_name']}", "height": None}
    Path("scenes/boxes.json").write_text(json.dumps(data, indent=1), "utf-16", newline="\r\n")
    assert boxes_in("scenes") == EXPECTED


@pytest.mark.parametrize("name", ["01.xml", "boxes.json"])
def test_damaged_annotations_give_boxes_or_a_message(name):
    scenes.write_voc(count=2)
    scenes.write_coco(count=2)
    chance, path, refused = random.Random(0), Path("scenes", name), 0
    text = path.read_text()
    for _ in range(150):
        start = chance.randrange(len(text))
        piece = chance.choice(["", "-", "1e999", "9" * 400, '"', "[]", "null", "<a/>", "\0", "&"])
        path.write_text(text[:start] + piece + text[start + chance.randrange(4) :])
        try:
            found = boxes_in(path)
        except UserError:
            refused += 1
        else:
            assert all(0 <= row[0] <= row[2] <= 24 for rows in found for row in rows)
    assert 50 < refused < 150


def test_an_unknown_class_is_named_or_left_out():
    scenes.write_voc(count=COUNT)
    Path("names.txt").write_text("reds\nGreen\nblue")
    with pytest.raises(UserError, match=r"png: the labels file lacks the classes 'red'. Did you"):
        boxes_in("scenes", "dataset.path.labels=names.txt")
    reds = [[[*row[:4], 0, 0] for row in rows if row[4]] for rows in EXPECTED]
    assert boxes_in("scenes", "dataset.select.classes=red") == reds


def test_a_category_that_nothing_is_of_needs_no_label():
    data = scenes.write_coco(count=COUNT)
    data["categories"].append({"id": 0, "name": "shapes"})
    Path("scenes/boxes.json").write_text(json.dumps(data))
    Path("names.txt").write_text("green\nred")
    assert boxes_in("scenes", "dataset.path.labels=names.txt") == EXPECTED


def test_records_with_bad_boxes(caplog):
    def first_of_no_width(features):
        if values := features["image/object/bbox/xmin"].float_list.value:
            values[0] = 1

    def in_pixels(features):
        for side in ("xmin", "xmax"):
            values = features[f"image/object/bbox/{side}"].float_list.value
            values[:] = [2 + 32 * each for each in values]

    scenes.write_records("a", COUNT, in_pixels)
    with pytest.raises(UserError, match="a, record 1: has boxes in pixels"):
        boxes_in("a")
    scenes.write_records("c", COUNT, first_of_no_width)
    assert [len(rows) for rows in boxes_in("c")] == [max(0, len(rows) - 1) for rows in EXPECTED]
    assert "c, record 1: a box has no area inside the image" in caplog.text
    scenes.write_records("b", COUNT)
    with pytest.raises(UserError, match=r"b, record \d: has the label 2, outside 0..1"):
        boxes_in("b", "dataset.task.num_classes=2")


def test_data_for_another_task_is_refused(tiny):
    scenes.write_coco()
    with pytest.raises(UserError, match=r"holds boxes .*, and the task learns a class"):
        boxes_in("scenes/boxes.json", "dataset.task.type=classify")
    with pytest.raises(UserError, match=r"the task learns boxes .* formats voc, coco, labelme"):
        boxes_in("blobs.npz")
