"""How a checkpoint holds the moving averages (EMA) of its weights, under TensorFlow's names."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace

from runner.checkpoint.stored import Checkpoint
from runner.lazy import Array

SUFFIX = "/ExponentialMovingAverage"
COUNT = "ema_steps"


def is_average(name: str) -> bool:
    """Tells whether a variable is an average, or the count of their steps."""
    return name == COUNT or name.endswith(SUFFIX)


def following(changes: Mapping[str, Array], names: Container[str]) -> dict[str, Array]:
    """Returns new values for the averages, among `names`, of variables that have been set."""
    return {name + SUFFIX: value for name, value in changes.items() if name + SUFFIX in names}


def averaged(checkpoint: Checkpoint) -> Checkpoint | None:
    """Returns a view in which the averages stand for the weights, if there are any."""
    if COUNT not in checkpoint.entries or not checkpoint.read(COUNT):
        return None

    def read(name: str) -> Array:
        return checkpoint.read(name + SUFFIX if name + SUFFIX in checkpoint.entries else name)

    return replace(checkpoint, read=read)
