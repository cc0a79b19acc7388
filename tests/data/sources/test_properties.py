"""Seeded properties of the parsers: what is written is read back, and damage gives a message."""

import json
import random
from contextlib import suppress
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import pytest
from PIL import Image

from runner import UserError
from runner.data.classes import LabelsFile, match
from runner.data.fields import BOXES, kinds_of
from runner.data.sources import Request, open_source
from runner.data.sources.segmentation.files import colour_keys
from runner.data.sources.segmentation.legend import read_table
from runner.data.sources.shards.tfrecord import Records
from runner.lazy import tf
from tests.imagenet_forms import record, write

WORDS = (
    "cat",
    "Sea lion",
    "0007",
    "1.10",
    "no",
    "猫",
    "grün",
    "R&D",
    "<b>",
    "it's",
    '5"',
    "#2",
    "a\\b",
)
PIECES = (
    b"",
    b"-",
    b"1e999",
    b"9" * 400,
    b'"',
    b"'",
    b"{",
    b"}",
    b"<",
    b"\0",
    b"\xff",
    b"\n",
    b"\\",
)


@pytest.fixture
def chance():
    return random.Random(0)


def some_names(chance):
    return chance.sample(WORDS, chance.randint(1, 6))


def save(chance, path, text):
    """Writes `text` with the line ends and the Unicode encoding of any editor."""
    text = text.replace("\n", chance.choice(["\n", "\r\n", "\r"]))
    write(path, text.encode(chance.choice(["utf-8", "utf-8-sig", "utf-16"])))
    return Path(path)


def damage(chance, path):
    data = path.read_bytes()
    start = chance.randrange(len(data))
    path.write_bytes(data[:start] + chance.choice(PIECES) + data[start + chance.randrange(4) :])


def test_labels_files(chance):
    for _ in range(100):
        names = some_names(chance)
        lines = (chance.choice(["{}", " {}\t", "{}\n", "\n {}"]).format(each) for each in names)
        file = save(chance, "names.txt", "\n".join(lines))
        assert LabelsFile.read(file) == LabelsFile(tuple(names))
        order = chance.sample(range(len(names)), len(names))
        form = chance.choice(["{1}", "{1}\tother", "{1},other", "{0},{1}"])
        plain = [name.strip('"') for name in names]
        assert (
            match([plain[i] for i in order], [form.format(*each) for each in enumerate(plain)])
            == order
        )
        damage(chance, file)
        with suppress(UserError):
            assert all(LabelsFile.read(file).names)


def test_label_maps(chance):
    for _ in range(100):
        names = some_names(chance)
        ids, items = chance.sample(range(1, 99), len(names)), []
        for number, name in zip(ids, names, strict=True):
            parts = [f"id: {number}", f"name: {json.dumps(name, ensure_ascii=False)}", "count: 3"]
            inside = chance.choice([" ", ", ", "\n", " # note\n"]).join(chance.sample(parts, 3))
            items.append(chance.choice(["item {%s}", "item: {\n%s\n}"]) % inside)
        file = save(chance, chance.choice(["map.pbtxt", "map.txt"]), "\n".join(items))
        found = LabelsFile.read(file)
        assert list(zip(found.ids, found.names, strict=True)) == sorted(
            zip(ids, names, strict=True)
        )
        damage(chance, file)
        with suppress(UserError):
            assert all(LabelsFile.read(file).names)


def some_boxes(chance):
    """Returns (name, left, top, width, height) for some objects in an image of 64 x 32."""
    sides = (0, 30), (0, 15), (4, 30), (4, 15)
    return [(name, *(chance.randint(*each) for each in sides)) for name in some_names(chance)]


def voc(chance, things):
    objects = []
    for name, x, y, width, height in things:
        corners = {"xmin": x + 1, "ymin": y + 1, "xmax": x + width, "ymax": y + height}
        form = chance.choice(["<{0}>{1}</{0}>", "<{0}>\n {1}.0 </{0}>"])
        box = "".join(form.format(*each) for each in chance.sample(list(corners.items()), 4))
        objects.append(f"<object><name>{escape(name)}</name>\n<bndbox>{box}</bndbox></object>")
    size = "<size><width>64</width><height>32</height></size>"
    return f"<annotation>\n{size}{''.join(objects)}</annotation>"


def coco(chance, things):
    ids, kind = chance.sample(range(200), len(things)), chance.choice([int, str])
    pairs = list(zip(ids, things, strict=True))
    lists = {
        "images": [{"id": 7, "file_name": "a.png", "width": 64, "height": 32}],
        "categories": [{"id": k, "name": name} for k, (name, *_) in pairs],
        "annotations": [
            {"image_id": kind(7), "category_id": kind(k), "bbox": box} for k, (_, *box) in pairs
        ],
    }
    data = dict(chance.sample(list(lists.items()), 3))
    return json.dumps(data, indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5)


def labelme(chance, things):
    shapes = []
    for name, x, y, width, height in things:
        corners = [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]
        start, kind = chance.randrange(4), chance.choice(["rectangle", "polygon", None])
        points = (corners[start:] + corners[:start])[:: 2 if kind == "rectangle" else -1]
        shapes.append({"label": name, "shape_type": kind, "points": points})
    data = {"shapes": shapes, "imageData": None, "imageHeight": 32, "imageWidth": 64}
    return json.dumps(data, indent=chance.choice([None, 1]), ensure_ascii=chance.random() < 0.5)


def annotated(path):
    return open_source(Request((path,), "train", 3, fields=kinds_of(BOXES)))


@pytest.mark.parametrize(
    ("name", "text_of"), [("set/a.xml", voc), ("set/a.json", coco), ("set/a.json", labelme)]
)
def test_annotations(chance, name, text_of):
    write("set/a.png", "x")
    for _ in range(60):
        things = some_boxes(chance)
        file = save(chance, name, text_of(chance, things))
        source = annotated(file)
        rows = source.read_encoded(np.array([0]))[BOXES][0] * (32, 64, 32, 64, 1, 1)
        found = [(source.class_names[int(k)], x, y, r - x, b - y) for y, x, b, r, k, _ in rows]
        assert found == things
        damage(chance, file)
        with suppress(UserError):
            corners = annotated(file).read_encoded(np.array([0]))[BOXES][..., :4]
            assert ((corners >= 0) & (corners <= 1)).all()


def test_yolo_files(chance):
    Path("set/images").mkdir(parents=True)
    Image.new("RGB", (64, 32)).save("set/images/a.png")
    for _ in range(60):
        things, lines = some_boxes(chance), []
        for label, (_, x, y, w, h) in enumerate(things):
            box, polygon = [x + w / 2, y + h / 2, w, h], [x, y, x + w, y, x, y + h]
            shares = np.reshape(chance.choice([box, polygon]), (-1, 2)) / (64, 32)
            numbers = map(chance.choice(["{}", "{:.9e}"]).format, shares.ravel().tolist())
            lines.append(chance.choice([" ", "\t", "  "]).join([str(label), *numbers]))
        labels = save(chance, "set/labels/a.txt", chance.choice(["\n", " \n\n"]).join(lines))
        names = [json.dumps(name, ensure_ascii=False) for name, *_ in things]
        mapping = [f"\n  {label}: {name}" for label, name in enumerate(names)][::-1]
        listed = chance.choice([f"[{', '.join(names)}]", "".join(mapping)])
        file = save(chance, "set/data.yaml", f"train: images\nnames: {listed}\n")
        source = annotated(file)
        rows = source.read_encoded(np.array([0]))[BOXES][0] * (32, 64, 32, 64, 1, 1)
        found = [(source.class_names[int(k)], x, y, r - x, b - y) for y, x, b, r, k, _ in rows]
        assert found == things
        damage(chance, chance.choice([file, labels]))
        with suppress(UserError):
            corners = annotated(file).read_encoded(np.array([0]))[BOXES][..., :4]
            assert ((corners >= 0) & (corners <= 1)).all()


def test_tables_of_colours(chance):
    forms = [
        ("name,r,g,b\n", "{0}, {1}, {2}, {3}"),
        ("id;blue;green;red;name\n", "7;{3};{2};{1};{0}"),
        ("# label:color_rgb:parts:actions\n", "{0}:{1},{2},{3}::"),
        ("", "{1} {2} {3}\t{0}"),
        ("", "{0} {1} {2} {3}"),
        ("", "{0},#{1:02x}{2:02x}{3:02X}"),
    ]
    for _ in range(100):
        names = chance.sample(["cat", "Sea lion", "猫", "R&D", "it's"], chance.randint(1, 5))
        rows = [(name, *chance.choices(range(256), k=3)) for name in names]
        header, form = chance.choice(forms)
        file = save(chance, "table.txt", header + "\n".join(form.format(*row) for row in rows))
        assert read_table(file) == [(name, colour_keys(np.array(rgb))) for name, *rgb in rows]
        damage(chance, file)
        with suppress(UserError):
            assert all(name for name, _ in read_table(file))


def test_lists_of_image_sets(chance):
    stems = ["000001", "2008_000002", "a b", "猫", "v1.2", "photo 1", "photo"]
    for stem in stems:
        write(f"set/JPEGImages/{stem}.jpg", "x")
        write(f"set/Annotations/{stem}.xml", voc(chance, some_boxes(chance)))
    for _ in range(40):
        chosen = chance.sample(stems[:-1], chance.randint(1, 4))
        form = chance.choice(["{}", "{}\n", " {}\t", "{}  1", "{} -1", "{}\t1", "{}.jpg"])
        file = save(chance, "set/ImageSets/Main/a.txt", "\n".join(map(form.format, chosen)))
        source = annotated(file)
        assert [Path(source.name_of(i)).stem for i in range(len(source))] == chosen
        damage(chance, file)
        with suppress(UserError):
            annotated(file)


def test_record_framing(chance):
    for number in range(60):
        path = Path(f"{number}.tfrecord")
        values = [chance.randbytes(chance.randrange(40)) for _ in range(chance.randint(1, 5))]
        with tf.io.TFRecordWriter(str(path)) as writer:
            for value in values:
                writer.write(record({"x": value}))
        if is_damaged := number % 2:
            damage(chance, path)
        records, found = Records([path], skip_bad=True), {}
        for index in range(len(records)):
            with suppress(UserError):
                found[index] = records.features(index)["x"].bytes_list.value[0]
        # Damage may lose records, and never changes one.
        assert found.items() <= set(enumerate(values))
        assert is_damaged or len(found) == len(values)
