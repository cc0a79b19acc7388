"""Times the training step and the input pipeline, each without the other."""

from __future__ import annotations

import time
from contextlib import closing

from runner.data.pipeline.order import Shuffled
from runner.engine.engine import Engine
from runner.experiment.experiment import Experiment
from runner.lazy import tf
from runner.sessions.profile import Profile

_SECONDS = 2.0
"""How long the input is timed, after half as long again to use up what was read ahead."""


def of_step(experiment: Experiment) -> float:
    """Returns the images a second of the training step, leaving out its waits for input."""
    with Profile(experiment) as session:
        found = session.profile()
    return found["images_per_second"] / max(1 - found["input_wait"], 0.01)


def of_input(experiment: Experiment) -> float:
    """Returns the images a second that are read and preprocessed for training, with no step."""
    engine, source = Engine(experiment), experiment.source("train")
    with engine.building():
        order = Shuffled(len(source), experiment.system.seed)
        batches = engine.open(source, order, "train", experiment.task.targets)
        read = tf.group(tf.nest.flatten(batches.next()))

    def batches_a_second(seconds: float) -> float:
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() < start + seconds:
            engine.session.run(read, batches.feeds(1))
            count += 1
        return count / (time.perf_counter() - start)

    with closing(engine):
        batches.seek(engine.session, 0)
        batches_a_second(_SECONDS / 2)
        return engine.layout.batch_size * batches_a_second(_SECONDS)
