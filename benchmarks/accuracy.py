"""Trains and scores an experiment from scratch, once for each seed.

Usage:
  accuracy.py [--seeds=N] [--held-out=N] <word>...

Options:
  --seeds=N     How many seeds, counted from 0 [default: 1].
  --held-out=N  Score the last N training examples and train on the rest. Recipes are chosen this
                way, so that the test set judges only the final one [default: 0].
"""

import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from docopt import docopt

from runner import Config, Evaluate, Train
from runner.data.fields import IMAGE, LABELS
from runner.experiment.experiment import Experiment


def hold_out(config: Config, count: int, path: Path) -> None:
    """Points `config` at a new split of its own training data."""
    source = Experiment(config).source("train")
    examples = source.read(np.arange(len(source)))
    x, y = examples[IMAGE], examples[LABELS]
    np.savez(path, x_train=x[:-count], y_train=y[:-count], x_val=x[-count:], y_val=y[-count:])
    config["dataset.path"] = {"train": path, "validate": path}


def main() -> None:
    arguments = docopt(__doc__)
    accuracies = []
    for seed in range(int(arguments["--seeds"])):
        with tempfile.TemporaryDirectory() as folder:
            config = Config(*arguments["<word>"], f"system.seed={seed}")
            config["system.search_path.checkpoint"] = folder
            if count := int(arguments["--held-out"]):
                hold_out(config, count, Path(folder, "split.npz"))
            start = time.perf_counter()
            with Train(config) as training:
                training.train()
            with Evaluate(config) as evaluation:
                scores = evaluation.evaluate()
        print(f"seed {seed}: {scores} in {time.perf_counter() - start:.0f} s", flush=True)
        accuracies.append(scores.metrics["top1"])
    print(f"mean top-1: {statistics.mean(accuracies):.2%}")


if __name__ == "__main__":
    main()
