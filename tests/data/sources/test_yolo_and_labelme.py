import json
import os
from pathlib import Path

import pytest
from PIL import Image

from runner import UserError
from runner.data.jpeg import ORIENTATION
from tests import scenes
from tests.data.sources import forms
from tests.data.sources.test_annotations import COUNT, EXPECTED, boxes_in, experiment_of
from tests.imagenet_forms import write

NAMES = "names: [green, red]\n"


def two_splits(labels, images):
    forms.write_yolo(labels.format("train"), images.format("train"), COUNT)
    forms.write_yolo(labels.format("valid"), images.format("valid"), 2)


@pytest.mark.parametrize(
    ("labels", "images", "files", "path"),
    [
        ("a/labels/{}", "a/images/{}", {"a/classes.txt": "green\nred"}, "a"),
        ("a/labels/{}", "a/images/{}", {"a/data.yaml": NAMES}, "a/images"),
        ("a/{}/labels", "a/{}/images", {"a/train/labels/classes.txt": "green\nred"}, "a"),
        ("a/{}", "a/{}", {"a/obj.names": "green\nred"}, "a"),
        (
            *("a/{}/labels", "a/{}/images"),
            {"a/data.yaml": f"train: ../train/images\nval: ../valid/images\nnc: 2\n{NAMES}"},
            "a",
        ),
        (
            *("a/labels/x{}", "a/images/x{}"),
            {
                "b/my.yaml": "path: ../a\ntrain: [images/xtrain]\nval: /content/a/images/xvalid\n"
                "test:\nnames: {1: red, 0: green}"
            },
            "b/my.yaml",
        ),
        (
            *("a/obj/x{}", "a/obj/x{}"),
            {
                "a/obj.names": "green\nred",
                "a/train.txt": "".join(f"data/obj/xtrain/0{i}.png\n" for i in range(COUNT)),
                "a/valid.txt": "obj\\xvalid\\00.png\n./obj/xvalid/01.png",
            },
            "a",
        ),
    ],
)
def test_yolo_gives_the_boxes_of_voc(labels, images, files, path):
    two_splits(labels, images)
    for name, text in files.items():
        write(name, text)
    assert boxes_in(path) == EXPECTED
    assert boxes_in(path, split="validate") == EXPECTED[:2]
    assert experiment_of(path).classes.names == scenes.NAMES


@pytest.mark.parametrize("path", ["a", "a/images", "a/labels"])
def test_linked_images_and_classes_without_names(path):
    forms.write_yolo("a/labels", "elsewhere", COUNT)
    os.symlink("../elsewhere", "a/images")
    scenes.write_images("a/plots", 1)
    assert boxes_in(path) == EXPECTED
    assert (experiment_of(path).classes.count, experiment_of(path).classes.names) == (2, ())


def one_file(text, more=""):
    scenes.write_images("a/images", 1)
    write("a/labels/00.txt", text)
    write("a/data.yaml", f"train: images\n{NAMES}{more}")
    return "a"


@pytest.mark.parametrize(
    ("line", "more", "box"),
    [
        ("1 0.75 0.5 0.52 1.01", "", [0, 15.68, 24, 32, 1, 0]),
        ("0 0.25 0.25 0.5 0.25 0.5 0.75", "", [6, 8, 18, 16, 0, 0]),
        ("0 0.5 0.5 0.5 0.5 0.1 0.1 2", "kpt_shape: [1, 3]", [6, 8, 18, 24, 0, 0]),
    ],
)
def test_overhangs_polygons_and_poses(line, more, box):
    assert boxes_in(one_file(line, more)) == [[box]]


def test_yolo_follows_an_exif_rotation():
    one_file("0 0.25 0.25 0.5 0.5")
    (exif := Image.Exif())[ORIENTATION] = 6
    Image.new("RGB", (32, 24)).save("a/images/00.png", exif=exif)
    assert boxes_in("a") == [[[0, 0, 16, 12, 0, 0]]]


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("\n2 .5 .5 .5 .5", "", r"00.txt:2: has the class 2, and a/data.yaml names 0 to 1"),
        ("0 .5 .5 .5 .5 .9", "", r"00.txt:1: has the line '0 .5"),
        ("0,.5,.5,.5,.5", "", r"00.txt:1: has the line"),
        ("0 16 12 8 8", "", r"00.txt:1: has the number 16, and YOLO's are shares"),
        ("0 .5 .5 .5 .5", "nc: 3", r"data.yaml:3: nc is 3, and names has 2"),
        ("0 .5 .5 .5 .5", "train: gone/images", r"data.yaml:3: train: found no 'gone/images'"),
        ("0 .5 .5 .5 .5", "val: [a", r"data.yaml:3: is no YAML"),
    ],
)
def test_yolo_errors_name_the_line(text, more, message):
    with pytest.raises(UserError, match=message):
        boxes_in(one_file(text, more))


def test_a_label_file_without_an_image():
    write("a/labels/lost.txt", "0 .5 .5 .5 .5")
    with pytest.raises(UserError, match=r"lost\.txt: has no image"):
        boxes_in(one_file("0 .5 .5 .5 .5"))
    assert len(boxes_in("a", "dataset.skip_bad=true")) == 1


def test_labelme_gives_the_boxes_of_voc():
    forms.write_labelme("a/train", COUNT)
    forms.write_labelme("a/val", 2)
    write("a/train/notes.json", "{}")
    assert boxes_in("a") == boxes_in("a/train/0*.json") == EXPECTED
    assert boxes_in("a", split="validate") == EXPECTED[:2]


def shapes(*pairs):
    scenes.write_images("a", 1)
    listed = [{"label": "x", "shape_type": kind, "points": points} for kind, points in pairs]
    Path("a/00.json").write_text(json.dumps({"shapes": listed}))
    return "a"


def test_a_circle_is_a_box_and_a_point_is_left_out(caplog):
    path = shapes(("point", [[1, 1]]), ("circle", [[10, 12], [13, 16]]))
    assert boxes_in(path) == [[[7, 5, 17, 15, 0, 0]]]
    assert "no area, and are left out: a/00.json, shapes[0]" in caplog.text


@pytest.mark.parametrize(
    ("shape", "message"),
    [(("cuboid", [[1, 1], [5, 5]]), "is a 'cuboid' of 2"), (("polygon", [1, 2]), "has the points")],
)
def test_labelme_errors_name_the_shape(shape, message):
    with pytest.raises(UserError, match=rf"00.json, shapes\[0\]: {message}"):
        boxes_in(shapes(shape))


def test_names_that_differ_only_in_case_keep_their_own_boxes():
    forms.write_yolo("a/labels", "a/images", 3)
    for old, new in (("01", "X"), ("02", "x")):
        Path(f"a/labels/{old}.txt").rename(f"a/labels/{new}.txt")
        Path(f"a/images/{old}.png").rename(f"a/images/{new}.png")
    assert boxes_in("a") == EXPECTED[:3]


def test_labelme_follows_the_path_of_an_image_elsewhere():
    forms.write_labelme("photos", COUNT)
    for file in Path("photos").glob("*.json"):
        data = json.loads(file.read_text()) | {"imagePath": f"..\\photos\\{file.stem}.png"}
        write(f"a/{file.name}", json.dumps(data))
    assert boxes_in("a") == EXPECTED
