"""An exponential moving average of the weights, which usually scores better than they do."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any

from runner.checkpoint.stored import Checkpoint
from runner.config.settings import Settings, setting
from runner.config.types import Before
from runner.lazy import Array, tf
from runner.training.variables import filled

_SUFFIX = "/ExponentialMovingAverage"
_COUNT = "ema_steps"
_WARMUP_STEPS = 9


class Ema(Settings):
    """`train.ema`."""

    decay: float = setting(0.999, "The share of the average that a step keeps.", gt=0, lt=1)

    def update(self, variables: Iterable[Any]) -> Any:
        """Returns the op that moves the averages of `variables`, and adds those to the graph.

        Step n, from 0, keeps at most n / (n + 9), so a short run is not held back by its start.
        """
        count = filled(_COUNT, 0, tf.int64)
        steps = tf.cast(count.assign_add(1) - 1, tf.float32)
        share = 1 - tf.minimum(self.decay, steps / (steps + _WARMUP_STEPS))
        updates = []
        for variable in variables:
            average = filled(variable.op.name + _SUFFIX, 0, variable.dtype, variable.shape)
            updates.append(average.assign_add(share * (variable - average), read_value=False))
        return tf.group(updates)


def _switch(value: Any) -> Any:
    if isinstance(value, bool) or value == 0:
        return {} if value else None
    if isinstance(value, int | float) and not 0 < value < 1:
        raise ValueError("it should be true, or a decay between 0 and 1")
    return {"decay": value} if isinstance(value, float) else value


OptionalEma = Annotated[Ema | None, Before(_switch)]


def is_state(name: str) -> bool:
    """Tells whether a variable is an average, or the count of their steps."""
    return name == _COUNT or name.endswith(_SUFFIX)


def following(changes: Mapping[str, Array], names: Container[str]) -> dict[str, Array]:
    """Returns new values for the averages, among `names`, of variables that have been set."""
    return {name + _SUFFIX: value for name, value in changes.items() if name + _SUFFIX in names}


def averaged(checkpoint: Checkpoint) -> Checkpoint | None:
    """Returns a view in which the averages stand for the weights, if there are any."""
    if _COUNT not in checkpoint.entries or not checkpoint.read(_COUNT):
        return None

    def read(name: str) -> Any:
        return checkpoint.read(name + _SUFFIX if name + _SUFFIX in checkpoint.entries else name)

    return replace(checkpoint, read=read)
