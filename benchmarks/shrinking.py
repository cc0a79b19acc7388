"""Measures what `shrink` saves and costs. Latency is on one thread, at batch 1.

Usage:
  shrinking.py resnet20 [options] <cifar> <folder>
  shrinking.py peer [options] --torch=PYTHON <cifar> <folder>
  shrinking.py curve [options] <cifar> <folder> <picture>
  shrinking.py resnet18 [options] <photos> <folder>
  shrinking.py lenet [options] <folder>

Options:
  --epochs=N         Those of ResNet-20's retraining [default: 4].
  --seeds=N          The runs of each contender [default: 3].
  --torch=PYTHON     An interpreter that has torch-pruning, h5py and onnx.
  --importance=NAME  Torch-Pruning's: magnitude or taylor [default: taylor].
  --side=N           That of ResNet-18's input, in pixels [default: 128].
  --split=NAME       What to score: test, or held to choose a recipe [default: test].

resnet20 halves the MACs of ResNet-20, and gives the original the same extra epochs. peer does that
with Torch-Pruning, on the same weights. curve draws accuracy against latency for several budgets.
<cifar> has class folders in train/ and val/. The original learns nine tenths of train/, so the
other tenth can be held out.

resnet18 fine-tunes timm's network on the class folders in <photos>/train, shrinks it, exports it as
int8, and scores the files on <photos>/test or <photos>/held. lenet shrinks, prunes, quantizes and
packs LeNet-5 on Fashion-MNIST.

Runs are kept in <folder>, so repeating a command does only what is left.
"""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from docopt import docopt
from PIL import Image
from races import top1

from runner import Config
from runner.experiment.experiment import Experiment
from runner.export import latency
from runner.report import figures

PEER = Path(__file__).resolve().parent / "contenders/prune_torch.py"
ORIGINAL = "checkpoints/resnet20/cifar10/fold-1-of-10/checkpoint-20.hdf5"
RATE = 0.1
"""Where `shrink` starts this network's learning rate, which the other contenders get too."""
ONNX = "export.format=onnx"


class Point(NamedTuple):
    """A network's top-1 in percent, and its exported file."""

    top1: float
    path: Path


def run(line: str) -> str:
    """Runs a command line in a process of its own, and returns what it prints."""
    command = [sys.executable, "-m", "runner", *line.split()]
    printed = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    print(printed, file=sys.stderr)
    return printed


def scored(line: str, path: str) -> Point:
    """Runs a `line` that ends with a trained network, exports that, and scores the file."""
    return Point(
        top1(run(f"{line} export.path={path} export-model eval.model={path} eval")), Path(path)
    )


def spread(values: Sequence[float]) -> str:
    return f"{np.mean(values):.2f}% ({', '.join(f'{each:.2f}' for each in values)})"


def speed_ups(original: Path, others: Sequence[Path]) -> list[float]:
    """Returns how many times as fast the `others` are, as medians of three measurements."""
    seconds = np.array([latency.measure([original, *others]) for _ in range(3)])
    return np.median(seconds[:, :1] / seconds[:, 1:], axis=0).round(2).tolist()


def trained_resnet20(cifar: Path, split: str) -> str:
    """Trains the original, and returns the words that start from it and score on `split`."""
    words = (
        f"resnet20.yaml cifar10.yaml momentum.yaml dataset.path.train={cifar}/train "
        "dataset.path.labels=null train._initial=0.4 system.max_epochs=20 system.precision=bfloat16"
    )
    held = "dataset.path.validate=null dataset.fold=1/10"
    if not os.path.exists(ORIGINAL):
        run(f"{words} {held} train")
    data = held if split == "held" else f"dataset.path.validate={cifar}/val"
    return f"{words} {data} system.checkpoint.load={ORIGINAL}"


def shrunk_resnet20(words: str, share: float, epochs: int, seed: int) -> Point:
    name = f"macs{share}-seed{seed}"
    shrink = f"shrink.macs={share} shrink.epochs={epochs} shrink.path={name}.yaml"
    return scored(f"{words} system.seed={seed} {ONNX} {shrink} shrink", f"{name}.onnx")


def longer_resnet20(words: str, epochs: int, seed: int) -> Point:
    """Gives the original the extra epochs, on the schedule that `shrink` has."""
    line = (
        f"{words} system.seed={seed} system.max_epochs={epochs} {ONNX} "
        f"train.learning_rate.learning_rate={RATE} train.learning_rate.warmup_epochs={epochs / 20} "
        f"system.search_path.checkpoint=longer-{epochs}-seed{seed}"
    )
    if os.path.exists(f"longer-{epochs}-seed{seed}/checkpoint-{epochs}.hdf5"):
        return scored(f"{line} system.checkpoint.load=latest", f"longer-seed{seed}.onnx")
    return scored(f"{line} reset-num-epochs train", f"longer-seed{seed}.onnx")


def resnet20(cifar: Path, epochs: int, seeds: int, split: str, **_: object) -> None:
    words = trained_resnet20(cifar, split)
    original = scored(f"{words} {ONNX}", "original.onnx")
    shrunk = [shrunk_resnet20(words, 0.5, epochs, seed) for seed in range(seeds)]
    longer = [longer_resnet20(words, epochs, seed) for seed in range(seeds)]
    print(f"original: {original.top1:.2f}%")
    print(f"with {epochs} more epochs: {spread([each.top1 for each in longer])}")
    print(f"shrunk: {spread([each.top1 for each in shrunk])}")
    print(f"times as fast: {speed_ups(original.path, [each.path for each in shrunk])}")


def peer(
    cifar: Path, epochs: int, seeds: int, split: str, torch: str, importance: str, **_: object
) -> None:
    experiment, arrays = Experiment.of(Config(*trained_resnet20(cifar, split).split())), {}
    for key, source in (
        ("train", experiment.source("train")),
        ("test", experiment.source("validate")),
    ):
        names = [source.name_of(index) for index in range(len(source))]
        arrays[f"x_{key}"] = np.stack([np.asarray(Image.open(name)) for name in names])
        arrays[f"y_{key}"] = [experiment.classes.names.index(Path(x).parent.name) for x in names]
    np.savez("images.npz", **arrays)
    paths, results = [Path(f"peer-seed{seed}.onnx") for seed in range(seeds)], []
    for seed, path in enumerate(paths):
        arguments = ORIGINAL, "images.npz", 0.5, epochs, RATE, seed, importance, path
        printed = subprocess.check_output([torch, PEER, *map(str, arguments)], text=True)
        results.append([float(each) for each in printed.split()])
        print(results[-1], file=sys.stderr, flush=True)
    before, after, shares = np.transpose(results)
    print(f"original in PyTorch: {before[0]:.2%}; MACs left: {shares.round(3).tolist()}")
    print(f"Torch-Pruning: {spread(100 * after)}")
    if os.path.exists("original.onnx"):
        print(f"times as fast: {speed_ups(Path('original.onnx'), paths)}")


def curve(cifar: Path, epochs: int, split: str, picture: Path, **_: object) -> None:
    words, shares = trained_resnet20(cifar, split), (0.75, 0.5, 0.25)
    points = [longer_resnet20(words, epochs, 0)]
    points += [shrunk_resnet20(words, share, epochs, 0) for share in shares]
    seconds = [latency.measure([each.path for each in points]) for _ in range(3)]
    milliseconds = 1000 * np.median(seconds, axis=0)
    figure = figures.figure(6.4, 3.4)
    figure.set_layout_engine("constrained")
    axes = figure.add_subplot(xlabel="latency in onnxruntime, ms", ylabel="top-1, %")
    axes.set_title("ResNet-20 on CIFAR-10", loc="left")
    axes.plot(milliseconds, [each.top1 for each in points], "o-")
    labels = ["original", *(f"shrink.macs={share}" for share in shares)]
    for label, x, each in zip(labels, milliseconds, points, strict=True):
        print(f"{label}: {each.top1:.2f}%, {x:.3f} ms")
        side = "left" if each is points[0] else "right"
        axes.annotate(label, (x, each.top1), (-4, 6), textcoords="offset points", ha=side)
    axes.set_xlim(0, 1.2 * milliseconds.max())
    axes.margins(y=0.15)
    axes.grid(alpha=0.3)
    figures.save(figure, picture)


def resnet18(photos: Path, side: int, split: str, **_: object) -> None:
    words = (
        f"timm_resnet18.yaml folder.yaml dataset.path.train={photos}/train "
        f"dataset.path.validate={photos}/{split} dataset.task.preprocess.shape.height={side} "
        f"dataset.task.preprocess.shape.width={side} system.precision=bfloat16"
    )
    is_trained = any(Path("checkpoints/timm_resnet18").rglob("checkpoint-10.hdf5"))
    large = scored(
        f"{words} {'convert train' * (not is_trained)} export.format=tflite", "float.tflite"
    )
    line = f"{words} shrink.macs=0.4 shrink export.format=tflite export.int8=true"
    small = scored(line, "small.tflite")
    print(f"float: {large.top1:.2f}%; shrunk, as int8: {small.top1:.2f}%")
    print(f"times as small: {large.path.stat().st_size / small.path.stat().st_size:.1f}")
    print(f"times as fast: {speed_ups(large.path, [small.path])}")


def lenet(split: str, **_: object) -> None:
    words = "lenet5.yaml fashion_mnist.yaml"
    words += " dataset.path.validate=null dataset.fold=1/6" * (split == "held")
    baseline = top1(run(f"{words} train eval"))
    rule = "compress.rules.{0}.overrider.weights.{0}".format
    line = (
        f"{words} export.format=packed shrink.size=0.2 shrink train.distill=lenet5.yaml "
        f"prune.yaml {rule('prune')}.density=0.18 train "
        f"quantize.yaml {rule('quantize')}.width=4 overriders-update"
    )
    packed = scored(line, "lenet5.packed.hdf5")
    whole = 4 * sum(
        np.prod(x.shape) for x in Experiment(Config(*words.split())).parameters.values()
    )
    print(f"float32: {baseline:.2f}%; packed: {packed.top1:.2f}%")
    print(f"times as small: {whole / packed.path.stat().st_size:.1f}")


def main() -> None:
    arguments = docopt(__doc__)
    work = next(x for x in (resnet20, peer, curve, resnet18, lenet) if arguments[x.__name__])
    options = {key.strip("-<>"): value for key, value in arguments.items() if key[0] in "-<"}
    options |= {key: int(options[key]) for key in ("epochs", "seeds", "side")}
    paths = ("cifar", "photos", "folder", "picture")
    options |= {key: Path(options[key]).absolute() for key in paths if options[key]}
    options["folder"].mkdir(parents=True, exist_ok=True)
    os.chdir(options["folder"])
    work(**options)


if __name__ == "__main__":
    main()
