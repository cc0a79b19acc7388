"""Loss scaling, which keeps small gradients within float16's range. Micikevicius et al. 2018."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from runner.lazy import Tensor, tf
from runner.training.optimization.variables import filled

_SCOPE = "loss_scale/"
_FIRST, _STEPS_TO_DOUBLE = 2.0**15, 2000


class LossScale:
    """A factor on the loss. It halves on an overflow, and doubles after 2,000 steps without one."""

    def __init__(self) -> None:
        self.factor = filled(f"{_SCOPE}factor", _FIRST, tf.float32)
        self._finite_steps = filled(f"{_SCOPE}calm_steps", 0, tf.int64)

    def apply(
        self, scaled: Mapping[str, Tensor], learn: Callable[[dict[str, Tensor]], Any]
    ) -> Tensor:
        """Returns an op that calls `learn` on the unscaled gradients, and adjusts the factor.

        If any gradient is not finite, the step is skipped.
        """
        factor = self.factor.read_value()
        gradients = {name: gradient / factor for name, gradient in scaled.items()}
        is_sound = tf.math.is_finite(tf.linalg.global_norm(list(gradients.values())))

        def step() -> Tensor:
            with tf.control_dependencies([learn(gradients)]):
                return self._finite_steps + 1

        finite_steps = tf.cond(is_sound, step, lambda: tf.zeros([], tf.int64))
        grown = tf.where(finite_steps < _STEPS_TO_DOUBLE, factor, tf.minimum(2 * factor, 2.0**24))
        return tf.group(
            self.factor.assign(tf.where(is_sound, grown, tf.maximum(factor / 2, 1))),
            self._finite_steps.assign(finite_steps % _STEPS_TO_DOUBLE),
        )


def is_state(name: str) -> bool:
    """Tells whether a variable is one of a LossScale's."""
    return name.startswith(_SCOPE)
