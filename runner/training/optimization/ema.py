"""An exponential moving average of the weights, which usually scores better than they do."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Annotated, Any

from runner.checkpoint import averages
from runner.config.settings import Settings, setting
from runner.config.types import Before
from runner.lazy import tf
from runner.training.optimization.variables import filled

_WARMUP_STEPS = 9


class Ema(Settings):
    """`train.ema`."""

    decay: float = setting(0.999, "The share of the average that a step keeps.", gt=0, lt=1)

    def update(self, variables: Iterable[Any]) -> Any:
        """Returns the op that moves the averages of `variables`, and adds those to the graph.

        At step n, from 0, the decay is at most n / (n + 9), so early weights fade quickly.
        """
        count = filled(averages.COUNT, 0, tf.int64)
        steps = tf.cast(count.assign_add(1) - 1, tf.float32)
        share = 1 - tf.minimum(self.decay, steps / (steps + _WARMUP_STEPS))
        updates = []
        for variable in variables:
            average = filled(variable.op.name + averages.SUFFIX, 0, variable.dtype, variable.shape)
            updates.append(average.assign_add(share * (variable - average), read_value=False))
        return tf.group(updates)


def _switch(value: Any) -> Any:
    """Expands the short forms of `train.ema`: true, false, or a decay."""
    if isinstance(value, bool) or value == 0:
        return {} if value else None
    if isinstance(value, int | float) and not 0 < value < 1:
        raise ValueError("it should be true, or a decay between 0 and 1")
    return {"decay": value} if isinstance(value, float) else value


OptionalEma = Annotated[Ema | None, Before(_switch)]
