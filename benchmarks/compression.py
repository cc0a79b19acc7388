"""Measures what compression saves and costs.

Usage:
  compression.py lenet <picture>
  compression.py step
  compression.py int8 <photos> <labels>
  compression.py agreement <photos> <labels>

lenet runs the shipped recipe, prunes further, and draws size against accuracy. step times training
with and without pruning. int8 exports timm's ResNet-18, calibrating on every fourth class folder of
<photos> and scoring the others. agreement exports it with its preprocessing, gives each file the
photographs as Pillow decodes them, and counts the guesses that are those of `test`.
"""

import contextlib
import csv
import io
import json
import operator
import os
import re
import shutil
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from docopt import docopt
from PIL import Image
from races import top1

from runner import Config, Profile
from runner.cli.main import main as runner
from runner.export import runtimes
from runner.report import figures

LENET = "lenet5.yaml fashion_mnist.yaml"
RULES = "compress.rules.{0}.overrider.weights.{0}"
FLOAT32_BYTES = 4 * 431_080


def run(line: str) -> str:
    """Runs a command line, and returns what it prints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if runner(line.split()):
            raise SystemExit(f"failed: {line}")
    return printed.getvalue()


def packed_point(words: str, width: int) -> tuple[float, float]:
    """Returns how much smaller the packed file is, and the accuracy of that file."""
    quantize = f"quantize.yaml {RULES.format('quantize')}.width={width} overriders-update"
    run(f"{LENET} {words} {quantize} export.format=packed export-model")
    path = "exports/lenet5.packed.hdf5"
    return FLOAT32_BYTES / os.path.getsize(path), top1(
        run(f"{LENET} system.checkpoint.load={path} eval")
    )


def lenet(picture: Path) -> None:
    start, baseline = time.perf_counter(), top1(run(f"{LENET} train eval"))
    print(f"float32: {baseline:.2f}%", flush=True)
    figure = figures.figure(6.4, 4)
    axes = figure.add_subplot(xscale="log", xlabel="times smaller than float32", ylabel="top-1, %")
    axes.axhline(baseline, color="grey", linestyle="--", label="float32")
    for density, epochs in ((0.06, 12), (0.03, 4), (0.015, 4)):
        words = f"prune.yaml {RULES.format('prune')}.density={density} system.max_epochs={epochs}"
        run(f"{LENET} {words} reset-num-epochs train")
        points = []
        for width in (5, 4, 3):
            ratio, accuracy = packed_point(words, width)
            minutes = (time.perf_counter() - start) / 60
            print(
                f"{density:.1%}, {width} bits: {ratio:.1f}x, {accuracy:.2f}%, {minutes:.1f} min",
                flush=True,
            )
            points.append((ratio, accuracy))
        axes.plot(*zip(*points, strict=True), "o-", label=f"{density:.1%} kept: 5, 4 and 3 bits")
    axes.set_xticks([40, 60, 80, 120, 160], list(map(str, [40, 60, 80, 120, 160])))
    axes.minorticks_off()
    axes.legend()
    figures.save(figure, picture)


def step() -> None:
    words = [*LENET.split(), "system.batch_size_per_gpu=256"]
    with Profile(Config(*words)) as plain, Profile(Config(*words, "prune.yaml")) as pruned:
        pruned._trainer.update_overriders()
        ratios = [pruned._time(4) / plain._time(4) for _ in range(41)]
    print(f"pruning slows a step by {statistics.median(ratios[1:]) - 1:.1%}")


def int8(photos: Path, labels: Path) -> None:
    for index, folder in enumerate(sorted(photos.iterdir())):
        shutil.copytree(folder, Path("score" if index % 4 else "calibrate", folder.name))
    paths = f"dataset.path.train=calibrate dataset.path.validate=score dataset.path.labels={labels}"
    line = f"timm_resnet18.yaml imagenet.yaml {paths} system.batch_size_per_gpu=10"
    print(f"float: {top1(run(f'{line} convert eval')):.1f}%")
    for kind in ("tflite", "onnx"):
        export = f"export.format={kind} export.int8=true export.path=int8.{kind} export-model"
        printed = run(f"{line} {export} eval.model=int8.{kind} eval")
        print(f"{kind}: {top1(printed):.1f}%, {re.search('real size: (.*)', printed)[1]}")


def agreement(photos: Path, labels: Path) -> None:
    Path("flat").mkdir()
    for each in photos.glob("*/*"):
        shutil.copy(each, "flat")
    paths = (
        f"dataset.path.train={photos} dataset.path.validate={photos} dataset.path.labels={labels}"
    )
    line = f"timm_resnet18.yaml imagenet.yaml {paths} system.batch_size_per_gpu=10"
    run(f"{line} convert system.search_path.run.inputs=flat test")
    with next(Path().rglob("predictions.csv")).open() as file:
        guesses = {row["path"]: row["class"] for row in csv.DictReader(file)}
    for kind in ("saved_model", "tflite", "onnx"):
        run(f"{line} export.format={kind} export.preprocess=true export.path={kind} export-model")
        model, names = runtimes.load(Path(kind)), json.loads(Path(f"{kind}.json").read_text())
        images = ({"image": np.asarray(Image.open(path).convert("RGB"))} for path in guesses)
        own = (names["classes"][model(each)["probabilities"].argmax()] for each in images)
        print(f"{kind}: {sum(map(operator.eq, own, guesses.values()))} of {len(guesses)} agree")


def main() -> None:
    arguments = docopt(__doc__)
    paths = [Path(text).absolute() for key, text in arguments.items() if "<" in key and text]
    work = next(each for each in (lenet, step, int8, agreement) if arguments[each.__name__])
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        work(*paths)


if __name__ == "__main__":
    main()
