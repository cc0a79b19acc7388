"""Measures what scoring costs apart from the network, on random logits.

python benchmarks/scoring.py classify 50000 1000
"""

import argparse
import json
import resource
import time

import numpy as np

from runner.data.classes import Classes
from runner.data.fields import LABEL_SET, LABELS
from runner.tasks import TASKS
from runner.tasks.measures.ranks import ScoreTable

BATCH_SIZE = 250


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(name: str, images: int, classes: int) -> None:
    task, table, random = TASKS.default(name), ScoreTable(images), np.random.default_rng(0)
    verdicts, memory, seconds = [], peak_megabytes(), 0.0
    for first in range(0, images, BATCH_SIZE):
        labels = random.integers(0, classes, (min(BATCH_SIZE, images - first), 3))
        outputs = {"output": random.standard_normal((len(labels), classes), np.float32)}
        np.put_along_axis(outputs["output"], labels, 3 + random.normal(size=labels.shape), axis=1)
        start = time.process_time()
        verdicts += task.judge(outputs, {LABELS: labels[:, 0], LABEL_SET: labels})
        if (scores := task.class_scores(outputs)) is not None:
            table.add(scores)
        seconds += time.process_time() - start

    start = time.process_time()
    task.score(verdicts)
    task.further_metrics(verdicts, table)
    print(f"metrics: {seconds + time.process_time() - start:.1f} s")

    start = time.process_time()
    task.interval(verdicts)
    task.per_class(verdicts, Classes(classes))
    task.analyse(dict(enumerate(verdicts)), Classes(classes))
    print(f"interval, classes and mistakes: {time.process_time() - start:.1f} s")
    print(f"memory: {peak_megabytes() - memory:.0f} MB")
    print(f"sent between workers: {len(json.dumps(verdicts)) / 1e6:.0f} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=["classify", "multilabel"])
    parser.add_argument("images", type=int)
    parser.add_argument("classes", type=int)
    measure(**vars(parser.parse_args()))
