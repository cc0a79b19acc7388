"""Composes scenes of Fashion-MNIST items at random places and sizes, as PNG files and COCO JSON.

Usage:
  scenes.py [--held-out] <folder>

Options:
  --held-out  Make the validation scenes of the last 10,000 training items, and not of the test
              items. Recipes are chosen this way, so that the test items judge only the final one.
"""

import json
from pathlib import Path

import numpy as np
from docopt import docopt
from PIL import Image

from runner import Config
from runner.data.fields import IMAGE, LABELS
from runner.experiment.experiment import Experiment
from runner.tasks.detection.overlap import shared_area

SIDE = 96
SIZES = 18, 48
MOST_ITEMS = 5
MOST_COVERED = 0.2
"""The share of the smaller of two items that the other may overlap."""
COUNTS = {"train": 15_000, "val": 2_000}


def place(item: Image.Image, taken: list[np.ndarray], random) -> np.ndarray | None:
    """Returns the corners of a free place for `item`, if a few tries find one."""
    for _ in range(10):
        top, left = (random.integers(SIDE - side + 1) for side in (item.height, item.width))
        box = np.array([top, left, top + item.height, left + item.width])
        areas = (min(shared_area(box, box), shared_area(each, each)) for each in taken)
        if all(shared_area(box, b) <= MOST_COVERED * a for a, b in zip(areas, taken, strict=True)):
            return box
    return None


def compose(images: np.ndarray, random) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Returns a scene on faint noise, and the box of each item in it by the item's index."""
    scene, boxes = random.integers(0, 30, (SIDE, SIDE), np.uint8), {}
    for index in random.choice(len(images), random.integers(1, MOST_ITEMS + 1), replace=False):
        size = int(random.integers(SIZES[0], SIZES[1] + 1))
        item = Image.fromarray(images[index, ..., 0]).resize((size, size), Image.BILINEAR)
        item = item.crop(item.point(lambda level: level > 20).getbbox())
        if (box := place(item, list(boxes.values()), random)) is not None:
            part = scene[box[0] : box[2], box[1] : box[3]]
            np.maximum(part, np.asarray(item), out=part)
            boxes[index] = box
    return scene, boxes


def write(folder: Path, images: np.ndarray, labels: np.ndarray, names: tuple[str, ...]) -> None:
    random, count = np.random.default_rng(list(COUNTS).index(folder.name)), COUNTS[folder.name]
    folder.mkdir(parents=True)
    data = {"categories": [{"id": i, "name": name} for i, name in enumerate(names)]}
    data |= {"images": [], "annotations": []}
    for number in range(count):
        scene, boxes = compose(images, random)
        Image.fromarray(scene).save(folder / (name := f"{number:05}.png"))
        data["images"].append({"id": number, "file_name": name, "height": SIDE, "width": SIDE})
        for index, box in boxes.items():
            top, left, bottom, right = box.tolist()
            data["annotations"].append(
                {
                    "id": len(data["annotations"]) + 1,
                    "image_id": number,
                    "category_id": int(labels[index]),
                    "bbox": [left, top, right - left, bottom - top],
                    "area": (right - left) * (bottom - top),
                    "iscrowd": 0,
                }
            )
    (folder / "boxes.json").write_text(json.dumps(data))


def main() -> None:
    arguments = docopt(__doc__)
    experiment = Experiment(Config("fashion_mnist.yaml"))
    sources = map(experiment.source, ("train", "validate"))
    examples = (source.read(np.arange(len(source))) for source in sources)
    train, test = ((each[IMAGE], each[LABELS]) for each in examples)
    if arguments["--held-out"]:
        train, test = [each[:-10_000] for each in train], [each[-10_000:] for each in train]
    for name, items in zip(COUNTS, (train, test), strict=True):
        write(Path(arguments["<folder>"], name), *items, experiment.classes.names)


if __name__ == "__main__":
    main()
