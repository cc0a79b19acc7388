"""Which channels each class uses, in a network that switches channels off."""

from __future__ import annotations

from contextlib import closing
from typing import Any

from runner.checkpoint.stored import Checkpoint
from runner.engine.engine import Engine
from runner.engine.inference import Predictor, trained
from runner.experiment.experiment import Experiment
from runner.lazy import Array, np


def channel_usage(experiment: Experiment, start: Checkpoint | None) -> dict[str, Array]:
    """Runs the validation data, and returns an array of [labels, channels] for each gated layer.

    Entry [i, j] is the share of the examples with label i for which channel j is on.
    """
    experiment, start = trained(experiment, start)
    source, target = experiment.source("validate"), experiment.catalog.target
    engine, labels = Engine(experiment), range(experiment.classes.count)
    predictor = Predictor(engine, start, source, "validate", fields=[target])
    totals: dict[str, Any] = {}
    examples = np.zeros(len(labels))
    with closing(engine):
        for batch in predictor.batches("gates"):
            shown = map(source.fields[target].labels_in, batch.fields[target])
            members = np.reshape(
                [np.isin(labels, x) for x in shown], (len(batch.indices), len(labels))
            )
            examples += members.sum(0)
            totals = {k: totals.get(k, 0) + members.T @ on for k, on in batch.channels.items()}
    return {name: each / np.maximum(examples, 1)[:, None] for name, each in totals.items()}
