"""Trains detector.yaml and segmenter.yaml with their defaults, and scores them on test data.

Usage:
  boxes_and_masks.py bccd <folder> [<word>...]
  boxes_and_masks.py camvid <folder> [<word>...]
  boxes_and_masks.py (large | small) <photographs> [<word>...]

bccd and camvid time the training, and then also score the network after shrink, from an int8 file.
large and small paste Fashion-MNIST items onto a folder of photographs, at many sizes: one item that
fills most of each, or dozens of tiny ones. The words are added to each line. Runs are kept in the
working directory, and one that is there goes on.
"""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from docopt import docopt
from PIL import Image

from runner import Config
from runner.data.fields import IMAGE, LABELS
from runner.experiment.experiment import Experiment

SETS = {
    "bccd": ("detector.yaml", "boxes.yaml", "ImageSets/Main/test.txt"),
    "camvid": ("segmenter.yaml", "masks.yaml", "images/test"),
}
"""Each set's model, its dataset file, and its test data."""
ITEMS = {"trouser": 1, "sneaker": 7, "bag": 8}
SCENES = {"large": (1, (0.6, 0.95)), "small": (40, (0.04, 0.08))}
"""The items in a scene, and their sides as shares of its shorter one."""
COUNTS = {"train": 100, "validate": 50}


def run(*words: object) -> None:
    print("runner", *words, flush=True)
    start = time.monotonic()
    subprocess.run([sys.executable, "-m", "runner", *map(str, words)], check=True)
    print(f"That took {(time.monotonic() - start) / 60:.1f} minutes.\n", flush=True)


def on_real_data(name: str, folder: Path, words: list[str]) -> None:
    model, dataset, test = SETS[name]
    data = dataset, f"dataset.path.train={folder}", *words
    on_test = f"dataset.path.validate={folder / test}"
    run(model, *data, "convert", "train", "eval")
    run(model, *data, on_test, "eval")
    export = "export={format: tflite, int8: true, path: int8.tflite}"
    run(model, *data, "shrink.macs=0.5", "shrink", export, "export-model")
    run("shrunk.yaml", *data, on_test, "eval", "eval.model=int8.tflite", "eval")


def compose(photograph: Path, items: list[tuple[int, np.ndarray]], sides, random):
    """Returns a scene, and the lines of its YOLO file. No two items share a cell of a grid."""
    scene, lines = Image.open(photograph).convert("RGB"), []
    scene = scene.resize(
        np.rint(np.multiply(scene.size, random.uniform(1, 3))).astype(int).tolist()
    )
    cells = int(1 / sides[1])
    places = random.choice(cells**2, len(items), replace=False)
    for (label, pixels), place in zip(items, places, strict=True):
        side = round(min(scene.size) * random.uniform(*sides))
        shade = Image.fromarray(pixels[..., 0]).resize((side, side), Image.BILINEAR)
        shade = shade.crop(shade.point(lambda level: level > 20).getbbox())
        cell = np.divide(scene.size, cells)
        corner = (divmod(place, cells) * cell + random.random(2) * (cell - shade.size)).astype(int)
        item = Image.fromarray(np.uint8(np.atleast_3d(shade) * random.uniform(0.5, 1, 3)))
        scene.paste(item, corner.tolist(), shade.point(lambda level: 255 * (level > 20)))
        box = np.r_[corner + np.divide(shade.size, 2), shade.size] / np.tile(scene.size, 2)
        lines.append(" ".join(map(str, [label, *box])))
    return scene, "\n".join(lines)


def write_scenes(name: str, photographs: list[Path]) -> None:
    """The splits share neither items nor photographs."""
    random, (count, sides) = np.random.default_rng(0), SCENES[name]
    experiment, backgrounds = Experiment(Config("fashion_mnist.yaml")), iter(photographs)
    for split, scenes in COUNTS.items():
        examples = experiment.source(split).read(np.arange(5000))
        pools = [examples[IMAGE][examples[LABELS] == label] for label in ITEMS.values()]
        images, labels = (Path(name, each, split) for each in ("images", "labels"))
        for folder in (images, labels):
            folder.mkdir(parents=True)
        for number in range(scenes):
            items = [(k, random.choice(pools[k])) for k in random.integers(len(ITEMS), size=count)]
            scene, text = compose(next(backgrounds), items, sides, random)
            scene.save(images / f"{number}.jpg", quality=90)
            (labels / f"{number}.txt").write_text(text)
    Path(name, "classes.txt").write_text("\n".join(ITEMS))


def main() -> None:
    arguments = docopt(__doc__)
    name, words = next(k for k in (*SETS, *SCENES) if arguments[k]), arguments["<word>"]
    if name in SETS:
        on_real_data(name, Path(arguments["<folder>"]), words)
        return
    if not Path(name).exists():
        files = Path(arguments["<photographs>"]).rglob("*")
        write_scenes(name, sorted(x for x in files if x.suffix.lower() in (".jpg", ".jpeg")))
    run(
        "detector.yaml",
        "boxes.yaml",
        f"dataset.path.train={name}",
        *words,
        "convert",
        "train",
        "eval",
    )


if __name__ == "__main__":
    main()
