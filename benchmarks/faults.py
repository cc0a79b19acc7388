"""Kills a training line at random moments, and compares its end with an unbroken run's.

Usage:
  faults.py [--kills=N] [--seed=N]

Options:
  --kills=N  How many times to send SIGKILL [default: 50].
  --seed=N   Fixes the delays [default: 0].
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from docopt import docopt

from runner.checkpoint.folder import RunFolder

SETTINGS = [
    "system.search_path.checkpoint=run",
    "system.checkpoint.save={minutes: 0.0002, keep: 2}",  # A save is nearly always under way.
    "train={ema: true, eval_interval: 2}",
]
EXPERIMENT = [
    "lenet5.yaml",
    "digits.yaml",
    "model.layers.conv1={normalizer_fn: batch_norm, normalizer_params: {decay: 0.9}}",
    "dataset.task.preprocess.train=random_flip",
]


def start(folder: Path, words: Sequence[str]) -> subprocess.Popen[bytes]:
    """Starts runner in `folder`, with its messages added to the file `log` there."""
    folder.mkdir(exist_ok=True)
    with (folder / "log").open("ab") as log:
        command = [sys.executable, "-m", "runner", *words]
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)


def await_training(folder: Path, process: subprocess.Popen[bytes]) -> None:
    """Returns once the heartbeat is that of `process`, which must not end first."""
    heartbeat = folder / "run/heartbeat.json"
    while not (heartbeat.exists() and json.loads(heartbeat.read_text())["pid"] == process.pid):
        if process.poll() is not None:
            raise RuntimeError(f"it ended early:\n{(folder / 'log').read_text()[-2000:]}")
        time.sleep(0.005)


def finish(folder: Path, words: Sequence[str]) -> dict[str, np.ndarray]:
    """Runs the line to its end, and returns the final state."""
    if start(folder, words).wait():
        raise RuntimeError(f"it failed:\n{(folder / 'log').read_text()[-2000:]}")
    return dict(RunFolder(folder / "run").latest().arrays())


def kill_repeatedly(folder: Path, words: Sequence[str], delays: Sequence[float]) -> int:
    """Starts the line, and kills it that long into training, for each of the `delays`.

    Returns how many of the kills cut a save short.
    """
    torn = 0
    for delay in delays:
        process = start(folder, words)
        try:
            await_training(folder, process)
            time.sleep(delay)
        finally:
            process.kill()
        if process.wait() >= 0:
            raise RuntimeError("the run was over before the kill")
        torn += any(folder.glob(f"run/*.hdf5.{process.pid}.tmp"))
    return torn


def main() -> None:
    arguments = docopt(__doc__)
    kills, dice = int(arguments["--kills"]), random.Random(int(arguments["--seed"]))
    stages = [f"system.max_epochs={kills // 12 + 1}", "train", "reset-num-epochs"]
    words = [*EXPERIMENT, *SETTINGS, *stages, f"system.max_epochs={kills // 2 + 5}", "train"]
    with tempfile.TemporaryDirectory() as name:
        whole = finish(Path(name, "whole"), words)
        folder = Path(name, "broken")
        torn = kill_repeatedly(folder, words, [dice.uniform(0, 1) for _ in range(kills)])
        resumed = finish(folder, words)
        later = (folder / "log").read_text().count("these are done")
    print(f"{kills} kills, {torn} of them within a save; {later} restarts in the second stage")
    if whole.keys() != resumed.keys() or any((whole[k] != resumed[k]).any() for k in whole):
        raise SystemExit("the final state differs from the unbroken run's")
    print(f"all {len(whole)} variables are bit-identical to the unbroken run's")


if __name__ == "__main__":
    main()
