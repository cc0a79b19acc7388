"""How `shrink` retrains: with the line's optimizer, on a short schedule of its own.

Besides distilling the outputs, it has the last layer of each size of map imitate the original's.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

from runner.compress.shrink.settings import ShrinkSettings
from runner.experiment.experiment import Experiment
from runner.lazy import Array, np
from runner.net.channels.dependencies import Dependencies
from runner.tflex.workers.cluster import Cluster
from runner.training.optimization.schedules import Clock
from runner.training.settings import TrainSettings

_FEWEST_STEPS = 500
"""An epoch of a few hundred photographs is a handful of steps, which is too few to recover in."""
_USUAL_EPOCHS = 10
"""Stands in for `system.max_epochs` where that has no limit."""
_WARM_UP = 0.05


def epochs_of(original: Experiment) -> float:
    """Returns `shrink.epochs`, or its default."""
    if (given := original.section(ShrinkSettings).epochs) is not None:
        return given
    system = original.system
    batches = system.num_gpus * len(Cluster.find(system))
    step = system.batch_size_per_gpu * batches * original.section(TrainSettings).accumulate
    fewest = _FEWEST_STEPS * step / len(original.source("train"))
    return math.ceil(max((system.max_epochs or _USUAL_EPOCHS) / 2, fewest))


def hints_for(dependencies: Dependencies, kept: Array) -> dict[str, list[int]]:
    """Returns the `Teaching.hints`: the `kept` channels of the last layer of each size of map."""
    network = dependencies.network
    last = {network.shapes[node.name][:-1]: node.name for node in network.nodes}
    names = [name for places, name in last.items() if math.prod(places) > 1]
    return {
        name.partition("/")[2]: np.flatnonzero(kept[dependencies.units[name]]).tolist()
        for name in names
        if name not in network.outputs.values()
    }


def retraining_settings(original: Experiment, folder: Path) -> dict[str, Any]:
    """Returns the keys that turn the `original`'s training into the retraining, in `folder`.

    The rate starts again from half the peak of the original's schedule. Nothing that
    reads the validation data is left on.
    """
    train, epochs = original.section(TrainSettings), epochs_of(original)
    schedule, total = train.chosen_schedule, original.system.max_epochs or _USUAL_EPOCHS
    peak = max(schedule.curve(Clock(x, x, total)) for x in np.linspace(0, total, 101).tolist())
    cosine = {
        "type": "cosine",
        "learning_rate": peak / 2,
        "warmup_epochs": _WARM_UP * epochs,
        "base_batch_size": schedule.base_batch_size,
    }
    off = ("learning_rate", "distill", "ema", "eval_interval", "early_stopping")
    return {
        **{f"train.{key}": None for key in off},
        "train": {
            "learning_rate": cosine,
            "distill": {},
            "freeze": [],
            "hooks": [],
        },
        "system.max_epochs": epochs,
        "system.max_steps": None,
        "system.search_path.checkpoint": str(folder),
        "system.checkpoint.save": {"keep": 2, "minutes": 10},
    }
