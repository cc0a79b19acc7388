"""Races runner, Keras and PyTorch in fresh, interleaved processes. Run nothing else meanwhile.

Usage:
  speed.py --torch=PYTHON --photos=FOLDER [--rounds=N] [<work>...]

Options:
  --torch=PYTHON   An interpreter that has torch, numpy and pillow.
  --photos=FOLDER  Class folders of JPEG files, for resnet.
  --rounds=N       The runs to take each median of [default: 3].

The works are lenet, cifarnet, resnet and to90. Fashion-MNIST must be where runner finds it.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from docopt import docopt

from runner import Config
from runner.experiment.experiment import Experiment
from runner.report.tables import Table

CONTENDERS = Path(__file__).absolute().parent / "contenders"
NAMES = ("runner", "keras", "torch")
PRECISIONS = {
    "lenet": ("float32", "bfloat16"),
    "cifarnet": ("float32", "bfloat16"),
    "resnet": ("float32",),
    "to90": ("float32",),
}
FLOP = {"lenet": 6 * 2_293_000, "cifarnet": 6 * 174_301_824, "resnet": 2 * 1_814_073_344}
"""For one image: twice the MACs that `info` gives, and three times that with gradients."""


def write_data(folder: Path, photos: Path) -> None:
    """Gives all contenders the same files. CifarNet's speed does not depend on its pixels."""
    fashion, arrays = Experiment(Config("lenet5.yaml", "fashion_mnist.yaml")), {}
    for split, key in (("train", "train"), ("validate", "val")):
        source = fashion.source(split)
        arrays[f"x_{key}"], arrays[f"y_{key}"], _ = source.read(np.arange(len(source)))
    np.savez(folder / "fashion.npz", **arrays)
    noise = np.random.default_rng(0).integers(0, 256, (5000, 32, 32, 3), np.uint8)
    np.savez(folder / "cifar.npz", x_train=noise, y_train=np.arange(5000) % 10)
    shutil.copytree(photos, folder / "photos")


def measure(python: str, name: str, work: str, precision: str, folder: Path) -> float:
    """Returns a contender's rate: for `to90`, whole processes a second."""
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    command, start = [python, CONTENDERS / f"with_{name}.py", work, precision], time.perf_counter()
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if result.returncode:
        raise SystemExit(f"{name} failed at {work}:\n{result.stderr}")
    figure = float(result.stdout.split()[-1])
    print(f"{work} {precision} {name}: {figure:.5g} in {seconds:.1f} s", file=sys.stderr)
    if work == "to90" and figure < 0.9:
        raise SystemExit(f"{name} reached only {figure:.2%}")
    return 1 / seconds if work == "to90" else figure


def main() -> None:
    arguments = docopt(__doc__)
    pythons = dict(zip(NAMES, (sys.executable, sys.executable, arguments["--torch"]), strict=True))
    races = [(w, each) for w in arguments["<work>"] or PRECISIONS for each in PRECISIONS[w]]
    rates = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        write_data(folder := Path(name), Path(arguments["--photos"]))
        limits = {
            each: max(measure(pythons[n], n, "matmul", each, folder) for n in ("runner", "torch"))
            for each in {precision for _, precision in races}
        }
        for turn in range(int(arguments["--rounds"])):
            for race in races:
                for who in NAMES[turn % 3 :] + NAMES[: turn % 3]:
                    rates[race, who].append(measure(pythons[who], who, *race, folder))
    rows = []
    for work, precision in races:
        own, *peers = medians = [statistics.median(rates[(work, precision), who]) for who in NAMES]
        figures = [f"{1 / x:.1f} s" if work == "to90" else f"{x:,.0f} /s" for x in medians]
        share = f"{own * FLOP[work] / limits[precision]:.0%}" if work in FLOP else ""
        rows.append((work, precision, *figures, f"{own / max(peers):.2f}x", share))
    Table(("work", "precision", *NAMES, "ratio", "of the limit"), rows).show()
    print(", ".join(f"{name}: {limit / 1e9:.0f} GFLOP/s" for name, limit in limits.items()))


if __name__ == "__main__":
    main()
