"""Compares two workers of one core each with one such worker, and counts the bytes of a step.

Usage:
  scaling.py [--rounds=N]

Options:
  --rounds=N  The interleaved runs to take each median of [default: 3].
"""

import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from docopt import docopt

from runner import Config
from runner.checkpoint.formats import hdf5
from runner.experiment.experiment import Experiment

BATCH, WARMUP, STEPS = 64, 3, 15
WORDS = [
    "cifarnet.yaml",
    "cifar10.yaml",
    "dataset.path={train: noise.npz, validate: noise.npz}",
    "train.optimizer=momentum",
    f"system={{batch_size_per_gpu: {BATCH}, max_steps: {STEPS}, checkpoint.load: null}}",
    "system.log.level=error",
]


def speed(workers: int) -> float:
    """Returns the images a second between two checkpoints, by the times of their files."""
    with tempfile.TemporaryDirectory() as folder:
        count = WARMUP * BATCH * workers  # So the first epoch is the warm-up.
        noise = np.random.default_rng(0).integers(0, 256, (count, 32, 32, 3), np.uint8)
        np.savez(Path(folder, "noise.npz"), x_train=noise, y_train=np.arange(count) % 10)
        cores = sorted(os.sched_getaffinity(0))[:workers]
        command = [sys.executable, "-m", "runner", *WORDS, f"system.num_workers={workers}", "train"]
        pinned = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
        subprocess.run(pinned, cwd=folder, check=True)
        first, *_, last = sorted(Path(folder).rglob("checkpoint-*.hdf5"))
        examples = [hdf5.read_metadata(path).progress.examples for path in (first, last)]
        return (examples[1] - examples[0]) / (last.stat().st_mtime - first.stat().st_mtime)


def exchanged_bytes(*words: str) -> int:
    """Returns the size of what a step averages: each gradient, and each moving statistic."""
    parameters = Experiment(Config(*words)).parameters.values()
    return 4 * sum(math.prod(each.shape) for each in parameters)


def main() -> None:
    rounds = [(speed(1), speed(2)) for _ in range(int(docopt(__doc__)["--rounds"]))]
    one, two = map(statistics.median, zip(*rounds, strict=True))
    print(f"one worker: {one:.0f} images/s; two: {two:.0f}, {two / one / 2:.0%} of twice that")
    for words in (("cifarnet.yaml", "cifar10.yaml"), ("resnet50.yaml", "imagenet.yaml")):
        print(f"{words[0]}: {exchanged_bytes(*words) / 1e6:.1f} MB a step")


if __name__ == "__main__":
    main()
