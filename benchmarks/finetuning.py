"""Fine-tunes timm's ResNet-18 with finetune.yaml, and with plain PyTorch for the same epochs.

Usage:
  finetuning.py --torch=PYTHON [--seeds=N] [--rate=X] [--split=NAME] <cifar> <bccd>

Options:
  --torch=PYTHON  An interpreter that has timm.
  --seeds=N       The runs of each [default: 3].
  --rate=X        PyTorch's learning rate [default: 0.001].
  --split=NAME    What to score: test, or held to choose a recipe [default: test].

<cifar> has class folders in train/ and val/. <bccd> is the BCCD dataset, in VOC's layout.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from docopt import docopt
from small_sets import blood_cells, cifar_subset

PEER = Path(__file__).resolve().parent / "contenders/finetune_torch.py"
WORKS = {"cifar": (cifar_subset, 96, 5), "bccd": (blood_cells, 96, 2)}
"""What makes each set, the side of its images, and its epochs."""


def with_runner(train: Path, test: Path, side: int, epochs: int, seed: int) -> list[float]:
    """Returns the accuracy and the balanced accuracy."""
    line = [
        *("timm_resnet18.yaml", "folder.yaml", "finetune.yaml"),
        f"dataset.path={{train: {train}, validate: {test}}}",
        f"dataset.task.preprocess.shape={{height: {side}, width: {side}}}",
        f"system={{max_epochs: {epochs}, seed: {seed}}}",
        *("convert", "train", "eval"),
    ]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "runner", *line]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        results = json.loads(next(Path(folder).rglob("eval.json")).read_text())
    return [results["metrics"]["top1"], results["further"]["balanced_accuracy"]]


def with_torch(python: str, *arguments: object) -> list[float]:
    command = [python, PEER, *map(str, arguments)]
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return list(map(float, output.split()))


def show(name: str, scores: list[list[float]]) -> None:
    top1, balanced = (
        f"{each.mean():.2%} ({each.min():.2%} to {each.max():.2%})" for each in np.transpose(scores)
    )
    print(f"{name}: top-1 {top1}, balanced {balanced}", flush=True)


def main() -> None:
    arguments = docopt(__doc__)
    python, rate = os.path.expanduser(arguments["--torch"]), arguments["--rate"]
    seeds = range(int(arguments["--seeds"]))
    for name, (make, side, epochs) in WORKS.items():
        with tempfile.TemporaryDirectory() as scratch:
            data = make(Path(arguments[f"<{name}>"]), Path(scratch))
            work = data / "train", data / arguments["--split"], side, epochs
            show(f"{name}, runner", [with_runner(*work, seed) for seed in seeds])
            show(f"{name}, PyTorch", [with_torch(python, *work, seed, rate) for seed in seeds])


if __name__ == "__main__":
    main()
