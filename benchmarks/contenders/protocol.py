"""What the contenders of speed.py share. Each runs as `python <file> <work> <precision>`.

It runs in a folder that holds fashion.npz, cifar.npz and photos/, and prints one number last:
images a second, or for `to90` the test accuracy, or for `matmul` FLOP a second.
"""

import math
import sys
import time
from collections.abc import Callable, Mapping

BATCH = {"lenet": 256, "cifarnet": 64, "resnet": 50, "to90": 128}
STEPS = {"lenet": 128, "cifarnet": 16}
"""The steps that are timed, after a quarter as many to warm up."""
EPOCHS_TO_90, PEAK_RATE, WARMUP_EPOCHS, WEIGHT_DECAY = 3, 0.003, 0.5, 0.05
FASHION_MEAN, FASHION_STD = 0.286, 0.353
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CIFARNET = [(64, 1), (64, 1), (128, 2), (128, 1), (128, 1), (192, 2), (192, 1), (192, 1)]
"""Each convolution's channels and stride. Dropout follows the fourth and the seventh."""
MATRIX_SIDE = 2048


def rate_at(epoch: float) -> float:
    """Returns the learning rate of `to90`."""
    decay = (1 + math.cos(math.pi * epoch / EPOCHS_TO_90)) / 2
    return PEAK_RATE * decay * min(1, epoch / WARMUP_EPOCHS)


def per_second(count: int, work: Callable[[], object]) -> float:
    """Times `work`, which handles `count` things."""
    start = time.perf_counter()
    work()
    return count / (time.perf_counter() - start)


def training_speed(work: str, train: Callable[[int], object]) -> float:
    """Warms up `train`, which makes so many steps, and returns its images a second."""
    train(STEPS[work] // 4)
    return per_second(STEPS[work] * BATCH[work], lambda: train(STEPS[work]))


def matmul_speed(multiply: Callable[[], object]) -> float:
    """Returns the best FLOP a second of ten products of square matrices."""
    return max(per_second(2 * MATRIX_SIDE**3, multiply) for _ in range(10))


def answer(works: Mapping[str, Callable[[str, str], float]]) -> None:
    """Does the work that the command line names."""
    work, precision = sys.argv[1:]
    print(works[work](work, precision))
