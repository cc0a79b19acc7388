"""What the contenders of speed.py share. Each runs as `python <file> <work> <precision>`.

It runs in a folder that holds a `<work>.npz` for each network, and prints its images a second last.
All train the same network on ten classes with AdamW, from images that are in memory.
"""

import sys
import time
from collections.abc import Callable
from typing import NamedTuple


class Work(NamedTuple):
    """A network's images, and how many `steps` are timed after a quarter as many to warm up."""

    side: int
    channels: int
    batch: int
    steps: int


WORKS = {
    "lenet5": Work(28, 1, 256, 96),
    "cifarnet": Work(32, 3, 64, 12),
    "resnet20": Work(32, 3, 128, 16),
    "resnet18": Work(128, 3, 32, 8),
    "mobilenet_v2": Work(128, 3, 32, 12),
    "vit": Work(32, 3, 128, 24),
}
CLASSES, RATE, WEIGHT_DECAY = 10, 1e-4, 0.05
CIFARNET = [(64, 1), (64, 1), (128, 2), (128, 1), (128, 1), (192, 2), (192, 1), (192, 1)]
"""Each convolution's channels and stride. Dropout follows the fourth and the seventh."""
RESNETS = {
    "resnet20": [16] * 3 + [32] * 3 + [64] * 3,
    "resnet18": [64, 64, 128, 128, 256, 256, 512, 512],
}
"""Each block's channels. One that widens has a stride of 2."""
MOBILENET = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
"""Each stage's channels, its blocks, and the stride of the first."""
VIT_WIDTH, VIT_HEADS, VIT_PATCH, VIT_KEEP = 96, 4, 4, (1, 0.97, 0.93, 0.9)


def answer(trainer: Callable[[str, str], Callable[[int], object]]) -> None:
    """Times the work of the command line. `trainer` returns what makes so many steps of it."""
    name, precision = sys.argv[1:3]
    work, train = WORKS[name], trainer(name, precision)
    train(work.steps // 4)
    start = time.perf_counter()
    train(work.steps)
    print(work.steps * work.batch / (time.perf_counter() - start))
