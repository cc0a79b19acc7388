"""Tiny scenes of red and green rectangles, written in each format that holds boxes."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from runner.lazy import tf

NAMES = ("green", "red")
HEIGHT, WIDTH = 24, 32
SPOT = """\
_import: boxes.yaml
dataset:
    name: scenes
    path: {train: scenes/boxes.json, validate: scenes/boxes.json}
    task:
        preprocess: {shape: {height: 16, width: 16, channels: 3}, train: random_flip}
        num_cells: 2
        anchors: [[0.6, 0.8], [1, 0.6]]
model:
    name: spot
    layers:
        conv: {type: convolution, kernel_size: 4, stride: 2, num_outputs: 12}
        wide: {type: convolution, kernel_size: 4, stride: 4, num_outputs: 24}
        head:
            type: convolution
            kernel_size: 1
            num_outputs: !arith 2 * (5 + $(dataset.task.num_classes))
            activation_fn: null
    graph: {from: input, with: [conv, wide, head], to: output}
system: {batch_size_per_gpu: 8, max_epochs: 2}
train: {optimizer: adam, learning_rate: 0.01}
"""
PYRAMID = """\
_import: boxes.yaml
dataset:
    name: scenes
    path: {train: scenes/boxes.json, validate: scenes/boxes.json}
    task:
        strides: [4, 8]
        preprocess:
            shape: {height: 20, width: 16, channels: 3}
            train: [{type: random_zoom, scale: [0.9, 1.1]}, random_flip]
            validate: letterbox
model:
    name: spot
    layers:
        conv: {type: convolution, kernel_size: 4, stride: 4, num_outputs: 16}
        coarse: {type: convolution, kernel_size: 3, stride: 2, num_outputs: 16}
        up: {type: upsample}
        add: {type: add}
        head4: &head
            type: convolution
            kernel_size: 3
            num_outputs: !arith 4 + $(dataset.task.num_classes)
            activation_fn: null
        head8: *head
        cells4: {type: flatten_pixels}
        cells8: {type: flatten_pixels}
        cells: {type: concat, axis: 1}
    graph:
        - {from: input, with: [conv, coarse], to: coarse}
        - {from: [coarse, conv], with: up, to: up}
        - {from: [conv, up], with: [add, head4, cells4], to: cells4}
        - {from: coarse, with: [head8, cells8], to: cells8}
        - {from: [cells4, cells8], with: cells, to: output}
system: {batch_size_per_gpu: 8, max_epochs: 2}
train: {optimizer: adam, learning_rate: 0.01}
"""
"""SPOT without anchors. Its input is in other proportions than the scenes."""


def scenes(count=24):
    """Yields pixels with their objects, each (label, x, y, width, height). The first has none."""
    random = np.random.default_rng(0)
    for index in range(count):
        pixels, things = random.integers(0, 40, (HEIGHT, WIDTH, 3), np.uint8), []
        for half in random.permutation(2)[: min(index, random.integers(1, 3))].tolist():
            label, width, height = random.integers((0, 9, 7), (2, 14, 11)).tolist()
            x, y = random.integers((17 - width, HEIGHT - height)).tolist()
            pixels[y : y + height, (x := x + 16 * half) : x + width, 1 - label] = 255
            things.append((label, x, y, width, height))
        yield pixels, things


def xml_of(things, name="", size=(HEIGHT, WIDTH)):
    objects = "".join(
        f"<object>\n<name>{NAMES[label]}</name><difficult>0</difficult>\n<bndbox>"
        f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + width}</xmax><ymax>{y + height}</ymax></bndbox></object>\n"
        for label, x, y, width, height in things
    )
    return (
        f"<annotation><filename>{name}</filename>\n<size><height>{size[0]}</height>"
        f"<width>{size[1]}</width></size>\n{objects}</annotation>\n"
    )


def write_images(folder, count=24):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, (pixels, _) in enumerate(scenes(count)):
        Image.fromarray(pixels).save(f"{folder}/{index:02}.png")


def write_voc(folder="scenes", images=None, count=24):
    write_images(images or folder, count)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for index, (_, things) in enumerate(scenes(count)):
        Path(f"{folder}/{index:02}.xml").write_text(xml_of(things, f"{index:02}.png"))


def write_coco(path="scenes/boxes.json", images=None, count=24):
    write_images(images or Path(path).parent, count)
    found = [(index, each) for index, (_, things) in enumerate(scenes(count)) for each in things]
    data = {
        "categories": [{"id": 10, "name": "red"}, {"id": 9, "name": "green"}],
        "images": [
            {"id": index, "file_name": f"{index:02}.png", "height": HEIGHT, "width": WIDTH}
            for index in range(count)
        ],
        "annotations": [
            {"id": number, "image_id": index, "category_id": 9 + label, "bbox": box}
            | {"area": box[2] * box[3], "iscrowd": 0}
            for number, (index, (label, *box)) in enumerate(found, 1)
        ],
    }
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(data))
    return data


def write_masks(count=24):
    """Writes the scenes at three sizes into streets/. Each mask's top row is ignored."""
    for folder in ("images", "masks"):
        Path("streets", folder).mkdir(parents=True)
    Path("streets/classes.txt").write_text("\n".join(["ground", *NAMES, "blue"]))
    for index, (pixels, things) in enumerate(scenes(count)):
        labels = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label, x, y, width, height in things:
            labels[y : y + height, x : x + width] = 1 + label
        labels[0] = 255
        for folder, each in (("images", pixels), ("masks", labels)):
            enlarged = each.repeat(1 + index % 3, axis=0).repeat(1 + index % 3 // 2, axis=1)
            Image.fromarray(enlarged).save(f"streets/{folder}/{index:02}.png")


def write_roboflow(count=24):
    """Its COCO files have a first category that only groups the others."""
    data = write_coco(count=count)
    data["categories"] = [each | {"supercategory": "shapes"} for each in data["categories"]]
    data["categories"].insert(0, {"id": 0, "name": "shapes", "supercategory": "none"})
    Path("scenes/boxes.json").write_text(json.dumps(data))


def write_records(path="scenes.tfrecord", count=24, change=lambda features: None):
    """As mayo's own, they keep label 0 for a background."""
    with tf.io.TFRecordWriter(path) as writer:
        for pixels, things in scenes(count):
            example, file = tf.train.Example(), io.BytesIO()
            Image.fromarray(pixels).save(file, "PNG")
            features = example.features.feature
            features["image/encoded"].bytes_list.value.append(file.getvalue())
            for label, x, y, width, height in things:
                features["image/object/bbox/label"].int64_list.value.append(label + 1)
                sides = {"xmin": x, "xmax": x + width, "ymin": y, "ymax": y + height}
                for side, value in sides.items():
                    share = value / (WIDTH if side[0] == "x" else HEIGHT)
                    features[f"image/object/bbox/{side}"].float_list.value.append(share)
            change(features)
            writer.write(example.SerializeToString())


def pycocotools_precisions(truth, detections):
    """Returns the average precision at each of COCO's IoUs for each class, [10, classes]."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    coco = COCO()
    coco.dataset = {"info": {}, **truth}
    coco.createIndex()
    evaluation = COCOeval(coco, coco.loadRes(detections), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation.eval["precision"][..., 0, -1].mean(axis=1)
