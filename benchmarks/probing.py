"""Trains a head on frozen DINOv2 for 1 and for 20 epochs, and times each whole command.

The peer is scikit-learn's logistic regression on the features that `transformers` gives.

Usage:
  probing.py --torch=PYTHON [--rounds=N] [--side=N] <cifar>

Options:
  --torch=PYTHON  An interpreter that has transformers and torchvision.
  --rounds=N      The runs of each length [default: 3].
  --side=N        The input's side in pixels [default: 224].

<cifar> has class folders in train/ and val/, of which `small_sets.py` takes a part.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from docopt import docopt
from sklearn.linear_model import LogisticRegression
from small_sets import cifar_subset

PEER = Path(__file__).resolve().parent / "contenders/with_transformers.py"
EPOCHS = (1, 20)


def runner(data: Path, side: str, folder: Path, *words: str) -> str:
    line = [
        *("dinov2_small.yaml", "folder.yaml", "probe.yaml"),
        f"dataset.path={{train: {data / 'train'}, validate: {data / 'test'}}}",
        f"dataset.task.preprocess.shape={{height: {side}, width: {side}}}",
        f"system.search_path.checkpoint={folder}",
    ]
    command = [sys.executable, "-m", "runner", *line, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def peer_features(python: str, folder: Path, side: str) -> tuple[np.ndarray, list[str]]:
    paths, file = sorted(folder.glob("*/*")), folder.with_suffix(".npz")
    command = [python, PEER, "facebook/dinov2-small", side, file, *paths]
    subprocess.run(command, check=True, capture_output=True)
    return np.load(file)["outputs"], [path.parent.name for path in paths]


def main() -> None:
    arguments = docopt(__doc__)
    side, seconds = arguments["--side"], {epochs: [] for epochs in EPOCHS}
    with tempfile.TemporaryDirectory() as scratch:
        data = cifar_subset(Path(arguments["<cifar>"]), Path(scratch))
        for index in range(int(arguments["--rounds"])):
            for epochs in EPOCHS:
                folder = data / f"run-{index}-{epochs}"
                runner(data, side, folder, "convert")
                start = time.perf_counter()
                runner(data, side, folder, f"system.max_epochs={epochs}", "train")
                seconds[epochs].append(round(time.perf_counter() - start, 1))
        short, long = map(statistics.median, seconds.values())
        print(f"seconds by epochs: {seconds}, a ratio of {long / short:.2f}")
        print("runner:", runner(data, side, folder, "eval").splitlines()[0], flush=True)
        train, test = (
            peer_features(arguments["--torch"], data / x, side) for x in ("train", "test")
        )
        print(f"scikit-learn: {LogisticRegression(max_iter=1000).fit(*train).score(*test):.2%}")


if __name__ == "__main__":
    main()
