"""Measures what the checks before `train` cost, in seconds of CPU and in memory.

`line` audits the data of a line, such as `lenet5.yaml digits.yaml`, once that is open. With
`--steps`, it also trains for so many steps and estimates a run of one epoch from them.
`large` audits class folders with ImageNet's counts: first with every entry a copy of one file of
110 kB, and then with different files. It needs 1.4 million links in the temporary folder.

Usage:
  audit.py line [--steps=<n>] <word>...
  audit.py large
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from docopt import docopt

from runner import Config
from runner.data.audit import quick, samples
from runner.data.audit.classes import names_of
from runner.data.audit.overview import announce
from runner.experiment.experiment import Experiment
from runner.report import messages

COUNTS = {"train": 1_281_167, "val": 50_000}


def measure(experiment: Experiment) -> float:
    """Prints the seconds of three audits and the memory of one. Returns the least seconds."""
    catalog = experiment.catalog
    splits = catalog.open_splits()

    def audit() -> float:
        start = time.process_time()
        names = names_of(catalog, experiment.system.search_path.dataset)
        announce(catalog, splits, names)
        quick.check(catalog, splits, names)
        return time.process_time() - start

    with messages.shown():
        seconds = [audit() for _ in range(3)]
        tracemalloc.start()
        audit()
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    print(f"checks: {', '.join(f'{each:.3f}' for each in seconds)} s, {peak:.0f} MB")
    return min(seconds)


def training_seconds(words: list[str], steps: int) -> float:
    """Returns the seconds of CPU that a process takes to train for some `steps`."""
    fresh = ["system.checkpoint.load=null", "system.checkpoint.save=null", "system.log.level=error"]
    line = [sys.executable, "-m", "runner", *words, *fresh, f"system.max_steps={steps}", "train"]
    _, status, usage = os.wait4(subprocess.Popen(line).pid, 0)
    if status:
        sys.exit(1)
    return usage.ru_utime + usage.ru_stime


def compare(words: list[str], steps: int) -> None:
    seconds = measure(experiment := Experiment(Config(*words)))
    if steps:
        start, longer = training_seconds(words, 1), training_seconds(words, 1 + steps)
        per_epoch = len(experiment.source("train")) / experiment.system.batch_size
        epoch = start + (longer - start) / steps * (per_epoch - 1)
        print(f"one epoch: about {epoch:.1f} s, of which the checks are {seconds / epoch:.2%}")


def measure_large(root: Path) -> None:
    random = np.random.default_rng(0)
    data = random.bytes(110_000)
    for split, count in COUNTS.items():
        for label, part in enumerate(np.array_split(range(count), 1000)):
            (folder := root / split / f"c{label:03}").mkdir(parents=True)
            if label % 25 == 0:  # A file can have only so many links.
                (photo := root.parent / f"{split}-{label}.jpg").write_bytes(data)
            for index in part.tolist():
                os.link(photo, f"{folder}/{index}.jpg")
    measure(experiment := Experiment(Config("folder.yaml", f"dataset.path={root}")))
    # Only the entries that the checks look at need files of their own, which are sparse.
    for size in quick.PILOT, quick.SAMPLE_OF_FILES:
        for sample in samples.draw(experiment.catalog.open_splits(), size).values():
            for path in map(sample.name_of, range(len(sample))):
                os.unlink(path)
                with open(path, "wb") as file:
                    file.truncate(length := int(random.lognormal(11.5, 0.5)))
                    file.seek(length // 2)
                    file.write(random.bytes(8))
    measure(experiment)


def main() -> None:
    arguments = docopt(__doc__)
    if arguments["line"]:
        compare(arguments["<word>"], int(arguments["--steps"] or 0))
        return
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = os.path.join(scratch, "cache")
        measure_large(Path(scratch, "data"))


if __name__ == "__main__":
    main()
