"""Masks from files and from outlines, as a run gets them."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFile

from runner import Config, UserError
from runner.data import masks
from runner.data.audit import quick
from runner.data.audit.full import SplitContents
from runner.data.fields import IMAGE, MASK
from runner.data.jpeg import ORIENTATION
from runner.data.prepare import summary
from runner.data.sources.annotations import voc_masks
from runner.data.sources.annotations.outlines import Polygons
from runner.data.sources.segmentation import survey
from runner.experiment.experiment import Experiment
from tests import scenes
from tests.data.sources import forms
from tests.imagenet_forms import write

LABELS = np.repeat([[0, 0, 1, 1, 2, -1]], 4, axis=0)
LABELS[0, 0] = 2
GREY = LABELS.astype(np.uint8)
COLOURS = np.array([[9, 9, 9], [128, 0, 0], [0, 128, 64], [0, 0, 0]], np.uint8)
TABLE = "name,r,g,b\nsky,9,9,9\nroad,128,0,0\ncar,0,128,64\nVoid,0,0,0"


def save(path, pixels=GREY, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    image.save(path, **options)


def pair(mask=GREY, name="1", split="train", **options):
    save(f"a/images/{split}/{name}.jpg", np.zeros(np.shape(mask)[:2], np.uint8))
    save(f"a/masks/{split}/{name}.png", mask, **options)


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.resize(colours, 768).tolist())
    return image


def experiment_of(*words):
    return Experiment(Config("masks.yaml", "dataset.path.train=a", "dataset.hold_out=0", *words))


def masks_in(*words, split="train"):
    source, found = experiment_of(*words).source(split), []
    for index in np.arange(len(source))[:, None]:
        example = source.read(index)
        assert example[MASK] == source.read_encoded(index)[MASK]
        assert masks.decode(example[MASK][0]).shape == example[IMAGE].shape[1:3]
        found.append(masks.decode(example[MASK][0]).tolist())
    return found


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/x.jpg", "masks/{}/x.png"),
        ("Images/{}/in/x.JPG", "Annotations/{}/in/X_mask.png"),
        ("{}/imgs/x.jpg", "{}/labels/x.jpg.png"),
        ("{}/x.png", "{}annot/x.png"),
        ("{}/x.jpg", "{}/x_mask.png"),
    ],
)
def test_layouts(image, mask):
    for split, values in (("train", GREY), ("val", GREY[::-1])):
        save(f"a/{image.format(split)}")
        save(f"a/{mask.format(split)}", values)
    write("a/classes.txt", "sky\nroad\ncar\n")
    assert masks_in() == [LABELS.tolist()]
    assert masks_in(split="validate") == [LABELS[::-1].tolist()]
    assert experiment_of().classes.names == ("sky", "road", "car")


def test_any_split_validates_and_no_splits_are_held_out():
    pair()
    pair(GREY[::-1], split="test")
    pair(split="val")
    assert masks_in("dataset.path.validate=a/images/test", split="validate") == [
        LABELS[::-1].tolist()
    ]
    for name in range(10):
        save(f"b/images/{name}.jpg")
        save(f"b/masks/{name}.png")
    catalog = experiment_of("dataset.path.train=b", "dataset.hold_out=0.3").catalog
    assert len(catalog.source("train")) + len(catalog.source("validate")) == 10


@pytest.mark.parametrize(
    "mask",
    [
        with_palette(GREY, COLOURS[::-1]),
        LABELS.astype(np.uint16),
        np.dstack([GREY] * 3),
        np.dstack([GREY, GREY, GREY, GREY | 128]),
    ],
)
def test_kinds_of_file(mask):
    pair(mask)
    assert masks_in() == [LABELS.tolist()]
    assert experiment_of().classes.count == 3


@pytest.mark.parametrize("mask", [LABELS > 0, (LABELS > 0) * np.uint8(255)])
def test_black_and_white_are_two_classes(mask):
    pair(mask)
    pair(np.full_like(mask, mask.max()), split="val")
    write("a/classes.txt", "crack")
    assert masks_in() == [(LABELS > 0).astype(int).tolist()]
    assert np.unique(masks_in(split="validate")).tolist() == [1]
    assert experiment_of().classes.names == ("background", "crack")


@pytest.mark.parametrize("mask", [LABELS > 0, (LABELS > 0) * np.uint8(255)])
@pytest.mark.parametrize(
    ("file", "text"),
    [("_classes.csv", "0,wall\n1,crack"), ("labelmap.txt", "wall:0,0,0::\ncrack:250,50,83::")],
)
def test_a_table_without_white_only_names_black_and_white(mask, file, text):
    pair(mask)
    write(f"a/{file}", text)
    assert masks_in() == [(LABELS > 0).astype(int).tolist()]
    assert experiment_of().classes.names == ("wall", "crack")


def test_a_skipped_mask_cannot_leave_only_the_background():
    pair((LABELS > 0) * np.uint8(255))
    pair((LABELS > 0) * np.uint8(254), "2")
    write("a/classes.txt", "wall\ncrack")
    with pytest.raises(UserError, match=r"1\.png: has white, which is ignored"):
        masks_in("dataset.skip_bad=true")


def test_palettes_of_each_file_need_a_table():
    pair(with_palette(GREY % 4, COLOURS))
    pair(with_palette(3 - GREY % 4, COLOURS[::-1]), "2")
    with pytest.raises(UserError, match=r"1\.png: .*index 0 of its palette, and .*2\.png at 3"):
        masks_in()
    write("a/label_colors.txt", "9 9 9\tsky\n128 0 0\t\troad\n0 128 64\tcar\n0 0 0\t\tVoid")
    assert masks_in() == [LABELS.tolist()] * 2


def test_validation_masks_elsewhere_use_the_training_table():
    pair(COLOURS[LABELS])
    pair(COLOURS[LABELS], split="holdout")
    write("a/class_dict.csv", TABLE)
    words = "dataset.path={train: a/images/train, validate: a/images/holdout}"
    assert masks_in(words, split="validate") == [LABELS.tolist()]


def test_a_label_map_of_names_alone_is_no_table():
    pair()
    write("a/labelmap.txt", "sky\nroad\ncar2")
    assert masks_in() == [LABELS.tolist()]


def test_noise_among_the_classes_is_named(caplog):
    pair(np.random.default_rng(0).integers(0, 20, (16, 16), np.uint8))
    write("a/classes.txt", "\n".join(f"class{k}" for k in range(20)))
    masks_in()
    assert "1.png: has specks" in caplog.text


def test_a_rotation_after_the_pixels_of_a_png_turns_the_mask():
    (exif := Image.Exif())[ORIENTATION] = 6
    save("a/masks/train/1.png")
    save(path := Path("a/images/train/1.png"), exif=exif)
    data = path.read_bytes()
    start, end = data.index(b"eXIf") - 4, data.index(b"IDAT") - 4
    path.write_bytes(data[:start] + data[end:-12] + data[start:end] + data[-12:])
    assert masks_in() == [np.rot90(LABELS, -1).tolist()]


def test_the_training_masks_decide_what_255_means():
    pair(GREY.clip(0, 1) | (GREY & 128) // 128 * 255)
    pair((LABELS > 0) * np.uint8(255), split="val")
    assert np.unique(masks_in(split="validate")).tolist() == [-1, 0]
    Path("a/images/train").rename("a/images/test")
    Path("a/masks/train").rename("a/masks/test")
    with pytest.raises(UserError, match=r"test/1\.png: has the value 1, .* only 0 and 255"):
        masks_in("dataset.path={train: a/images/val, validate: a/images/test}", split="validate")


@pytest.mark.parametrize(
    "mask", [COLOURS[LABELS], with_palette(3 - GREY % 4, COLOURS[::-1]), GREY, GREY % 4]
)
def test_a_table_of_colours(mask):
    pair(mask)
    write("a/class_dict.csv", TABLE)
    assert masks_in() == [LABELS.tolist()]
    assert experiment_of().classes.names == ("sky", "road", "car")


@pytest.mark.parametrize(
    ("mask", "message", "colours"),
    [
        (COLOURS[LABELS], "nothing gives", "{a: 9, b: '#800000', c: [0, 128, 64], void: 0}"),
        (GREY.clip(0, 3) * 60, "most of 181 classes", "{a: 0, b: 60, c: 120, void: 180}"),
    ],
)
def test_colours_and_shades_need_a_table(mask, message, colours):
    pair(mask)
    with pytest.raises(UserError, match=rf"1\.png: .*{message}.*type: masks, colours"):
        masks_in()
    assert masks_in(f"dataset.format={{type: masks, colours: {colours}}}") == [LABELS.tolist()]


def noisy():
    save("noisy.jpg", np.tri(32, dtype=np.uint8) * 255)
    return np.asarray(Image.open("noisy.jpg"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: pair(GREY | 4, "2"), r"2.png: has the value 4, which is no class: .*classes.txt"),
        (lambda: save("a/masks/train/2.png", GREY[:2]), r"2.png: is 6 x 2 pixels, .* is 6 x 4"),
        (lambda: pair(name="2", format="JPEG"), r"2.png: is a JPEG file"),
        (lambda: pair(noisy(), "2"), r"2.png: has specks of many values, as JPEG's noise"),
        (lambda: pair(COLOURS[LABELS % 2][:1, 2:3], "2"), r"2.png: has the colour \[128, 0, 0\]"),
        (lambda: write("a/masks/train/2.png", "x"), r"2.png: is empty, or no image"),
        (lambda: Path("a/masks/train/2.png").unlink(), r"2.jpg: has no mask"),
        (lambda: Path("a/images/train/2.jpg").unlink(), r"2.png: is a mask with no image"),
    ],
)
def test_flaws_are_found_on_opening(spoil, message):
    pair()
    pair(name="2")
    write("a/classes.txt", "sky\nroad\ncar\n")
    spoil()
    with pytest.raises(UserError, match=message):
        experiment_of().source("train")
    assert masks_in("dataset.skip_bad=true") == [LABELS.tolist()]


def test_a_value_past_a_labels_file_is_found_before_training():
    pair()
    write("two.txt", "sky\nroad")
    catalog = experiment_of("dataset.path.labels=two.txt").catalog
    with pytest.raises(UserError, match=r"masks/train/1\.png: has the label 2"):
        quick.check(catalog, catalog.open_splits(), catalog.label_names)


@pytest.mark.parametrize(
    ("orientation", "drawn", "words", "turns"),
    [
        (6, GREY, [], -1),
        (6, np.rot90(GREY, -1), [], -1),
        (3, GREY, [], 0),
        (3, GREY, ["dataset.format={type: masks, exif: false}"], 2),
    ],
)
def test_masks_fit_photographs_that_exif_turns(orientation, drawn, words, turns):
    pair(drawn)
    (exif := Image.Exif())[ORIENTATION] = orientation
    save("a/images/train/1.jpg", exif=exif)
    assert masks_in(*words) == [np.rot90(LABELS, turns).tolist()]


def test_masks_are_checked_again_only_once_one_changes(monkeypatch):
    monkeypatch.setattr(survey, "_FEWEST_TO_CACHE", 1)
    pair()
    assert experiment_of().classes.count == 3
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile.ImageFile, "load", pytest.fail)
        assert experiment_of().classes.count == 3
    before = experiment_of().catalog.fingerprint()
    pair(np.arange(24, dtype=np.uint8).reshape(4, 6) // 6)
    assert experiment_of().classes.count == 4
    assert not experiment_of().catalog.fingerprint().has_content_of(before)


def test_classes_that_are_not_selected_are_ignored():
    pair()
    assert masks_in("dataset.select.classes=[2, 0]") == [np.array([1, -1, 0, -1])[LABELS].tolist()]


def test_data_info_counts_images_and_pixels(capsys):
    pair()
    pair(GREY * 0, "2")
    catalog = experiment_of().catalog
    contents = SplitContents(catalog, "train", catalog.source("train"), 1)
    summary.show({"train": contents}, [], catalog.label_names, in_full=False)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["0", "0", "2", "64.58%"] in rows
    assert ["2", "2", "1", "10.42%"] in rows
    assert [(row[0], row[-1]) for row in rows if "(ignored)" in row] == [("(ignored)", "8.33%")]


def test_voc(monkeypatch):
    for name, mask in (("1", GREY), ("2", GREY[::-1]), ("3", None)):
        save(f"a/JPEGImages/{name}.jpg")
        write(f"a/Annotations/{name}.xml", scenes.xml_of([(0, 1, 1, 2, 2), (1, 1, 1, 2, 2)]))
        if mask is not None:
            save(f"a/SegmentationClass/{name}.png", with_palette(mask, COLOURS))
    assert len(masks_in()) == 2
    for name, text in (("Segmentation/train", "1"), ("Segmentation/val", "2"), ("Main/train", "3")):
        write(f"a/ImageSets/{name}.txt", text)
    assert masks_in() + masks_in(split="validate") == [LABELS.tolist(), LABELS[::-1].tolist()]
    assert experiment_of().classes.names == ()
    monkeypatch.setattr(voc_masks, "_CLASSES", scenes.NAMES)
    assert experiment_of().classes.names == ("background", *scenes.NAMES)
    write("a/ImageSets/Segmentation/train.txt", "1\n3")
    with pytest.raises(UserError, match=r"train\.txt:2: names '3', which has no mask"):
        masks_in()


def coco_of(*segmentations):
    data = scenes.write_coco("a/all.json", count=1)
    data["annotations"] = [
        {"image_id": 0, "category_id": 9 + place % 2, "segmentation": each}
        for place, each in enumerate(segmentations)
    ]
    write("a/all.json", json.dumps(data))


def test_run_lengths_are_those_of_pycocotools():
    from pycocotools import mask as coco

    random, size = np.random.default_rng(0), [scenes.HEIGHT, scenes.WIDTH]
    for share in (0.01, 0.5, 0.99):
        inside = (random.random(size) < share).astype(np.uint8)
        packed = coco.encode(np.asfortranarray(inside))["counts"].decode()
        flat = np.r_[0, inside.ravel("F"), 2]
        lengths = np.diff(np.flatnonzero(np.diff(flat)), prepend=0).tolist()
        for counts in (packed, lengths):
            coco_of({"size": size, "counts": counts})
            assert masks_in() == [inside.tolist()]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_polygons_differ_from_pycocotools_in_few_pixels():
    from pycocotools import mask as coco

    random = np.random.default_rng(0)
    for corners in range(3, 12):
        points, own = random.uniform(-20, 220, (corners, 2)), np.zeros((180, 200), np.int32)
        Polygons([points]).paint(own, 1)
        theirs = coco.decode(coco.frPyObjects([points.ravel().tolist()], 180, 200))[..., 0]
        edges = np.hypot(*(points - np.roll(points, 1, axis=0)).T).sum()
        assert (own != theirs).sum() < 0.15 * edges < own.sum()


def test_a_small_object_shows_on_a_large_one_without_decoding_the_image(monkeypatch):
    coco_of(
        [[2, 2, 4, 2, 4, 4, 2, 4]], [[0, 0, 8, 0, 8, 6, 0, 6], [30, 22, 40, 22, 40, 30, 30, 30]]
    )
    expected = np.zeros((scenes.HEIGHT, scenes.WIDTH), int)
    expected[:6, :8] = expected[22:, 30:] = 2
    expected[2:4, 2:4] = 1
    assert masks_in() == [expected.tolist()]
    assert experiment_of().classes.names == ("background", *scenes.NAMES)
    monkeypatch.setattr(ImageFile.ImageFile, "load", pytest.fail)
    stored = experiment_of().source("train").read_encoded(np.array([0]))[MASK]
    assert stored[0] == masks.encode(expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([], "has no segmentation"),
        ({"size": [24, 32], "counts": [5, 5]}, "neither polygons, nor counts"),
        ({"size": [2, 5], "counts": [5, 5]}, "is a mask of 5 x 2 pixels, .* is 32 x 24"),
    ],
)
def test_bad_segmentations(given, message):
    coco_of(given)
    with pytest.raises(UserError, match=rf"annotations\[0\]: .*{message}"):
        masks_in()


def test_labelme_and_yolo_paint_the_scenes():
    forms.write_labelme("a", 4)
    scenes.write_images("b/images", 4)
    expected = np.zeros((4, scenes.HEIGHT, scenes.WIDTH), int)
    for index, (_, things) in enumerate(scenes.scenes(4)):
        lines = []
        for label, x, y, w, h in things:
            expected[index, y : y + h, x : x + w] = label + 1
            corners = np.array([[x, y], [x + w, y], [x + w, y + h], [x, y + h]]) / (32, 24)
            lines.append(" ".join(map(str, [label, *corners.ravel()])))
        write(f"b/labels/{index:02}.txt", "\n".join(lines))
    assert masks_in() == masks_in("dataset.path.train=b") == expected.tolist()


def test_a_set_of_boxes_alone_is_sent_to_the_detector():
    forms.write_yolo("a/labels", "a/images", 3)
    with pytest.raises(UserError, match=r"01.txt:1: this and all other objects are boxes"):
        masks_in("dataset.skip_bad=true")
