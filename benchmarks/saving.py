"""Measures how long saving stalls LeNet-5, and the memory that saving and loading VGG-16 take.

Usage:
  saving.py [stall | memory]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from docopt import docopt

from runner import Config, Train
from runner.checkpoint import writer
from runner.checkpoint.folder import RunFolder
from runner.training.trainer import Trainer

VGG = [
    "vgg16.yaml",
    "digits.yaml",
    "dataset.task={num_classes: 1000, moment: {mean: 0.3, std: 0.4}}",
    "train={optimizer: momentum, learning_rate: 1.0e-4}",
    "system={batch_size_per_gpu: 1, max_steps: 1}",
]


def stall() -> None:
    """Compares the steps that follow a save, and the save itself, with all other steps."""
    starts, saves = [], []
    advance, save = Trainer.advance, writer.CheckpointWriter.save

    def timed_advance(*arguments: object, **options: object) -> object:
        starts.append((time.perf_counter(), arguments[0].progress.examples))
        return advance(*arguments, **options)

    def timed_save(*arguments: object) -> object:
        saves.append(len(starts) - 1)
        return save(*arguments)

    with (
        mock.patch.object(Trainer, "advance", timed_advance),
        mock.patch.object(writer.CheckpointWriter, "save", timed_save),
        Train(Config("lenet5.yaml", "fashion_mnist.yaml", "system.max_epochs=5")) as session,
    ):
        session.train()
    # A save is done well within the five calls after it. The last save has no step to stall.
    windows = [(starts[index], starts[index + 5]) for index in saves[:-1]]
    seconds = sum(end[0] - begin[0] for begin, end in windows)
    examples = sum(end[1] - begin[1] for begin, end in windows)
    all_seconds, all_examples = (b - a for a, b in zip(starts[3], starts[-1], strict=True))
    lost = (seconds - examples * (all_seconds - seconds) / (all_examples - examples)) / len(windows)
    epoch = all_seconds / all_examples * 60_000
    print(f"a save costs {1000 * lost:.0f} ms of an epoch's {epoch:.1f} s: {lost / epoch:.2%}")


def memory() -> None:
    """Compares each operation's peak with the memory in use just before it."""
    with Train(Config(*VGG, "system.checkpoint.save=false")) as session:
        session.train()
        folder = RunFolder("run")
        saving = _rise(lambda: writer.store(folder, "saved", session.state()))
        loading = _rise(lambda: session._trainer.load(folder.latest()))
    size = os.path.getsize("run/saved.hdf5")
    print(f"the state is {size / 1e6:.0f} MB; saving adds {saving / size:.2f} copies of it")
    print(f"loading adds {loading / size:.2f} copies")


def _rise(work: Callable[[], object]) -> int:
    def peak() -> int:
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # Resets this process's peak to its present use.
    before = peak()
    work()
    return peak() - before


def main() -> None:
    chosen = [name for name, is_given in docopt(__doc__).items() if is_given]
    if chosen:
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            {"stall": stall, "memory": memory}[chosen[0]]()
    else:
        for name in ("stall", "memory"):
            subprocess.run([sys.executable, __file__, name], check=True)


if __name__ == "__main__":
    main()
