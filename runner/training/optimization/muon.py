"""Muon: momentum whose steps are orthogonal matrices. Jordan et al. 2024.

A matrix's gradient is dominated by a few directions. With its singular values evened out, a step
learns in the others too. The steps are scaled as by Liu et al. 2025, so that AdamW's rates suit.
"""

from __future__ import annotations

import math
from typing import Any

from runner.config.settings import setting
from runner.lazy import Tensor, tf
from runner.roles import Role
from runner.training.optimization.optimizers import OPTIMIZERS, AdamW, Gradient, Gradients
from runner.training.optimization.variables import filled

_POLYNOMIAL, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5
"""The odd polynomial that takes each singular value to between about 0.7 and 1.2."""
_STEP_SIZE = 0.2
"""The root mean square of a step, as a share of the rate. It is about that of AdamW."""


@OPTIMIZERS.register("muon")
class Muon(AdamW):
    """Orthogonal steps for filters and matrices, and AdamW for the rest. Jordan et al. 2024."""

    momentum: float = setting(0.95, "The share of the velocity that a step keeps.", ge=0, lt=1)

    def apply(self, gradients: Gradients, rate: Tensor) -> Any:
        steps = [self._step(each, rate) for each in gradients if _is_matrix(each)]
        others = [each for each in gradients if not _is_matrix(each)]
        return tf.group(steps, super().apply(others, rate) if others else [])

    def arguments(self) -> dict[str, Any]:
        return {key: value for key, value in super().arguments().items() if key != "momentum"}

    def _step(self, gradient: Gradient, rate: Tensor) -> Any:
        value, variable, _ = gradient
        slot = filled(f"{variable.op.name}/Muon", 0, tf.float32, variable.shape)
        velocity = self.momentum * slot + value
        matrix = tf.reshape(value + self.momentum * velocity, [-1, variable.shape[-1]])
        step = rate * (_STEP_SIZE * math.sqrt(max(matrix.shape))) * orthogonalized(matrix)
        # An orthogonal step is dense, and must not revive the weights that a pruner has masked.
        step = tf.where(tf.equal(value, 0), 0.0, tf.reshape(step, variable.shape))
        return tf.group(
            slot.assign(velocity, read_value=False), variable.assign_sub(step, read_value=False)
        )


def orthogonalized(matrix: Tensor) -> Tensor:
    """Returns a matrix of the same singular vectors, with singular values near 1.

    This is the Newton-Schulz iteration, which needs only matrix products.
    """
    is_wide = matrix.shape[0] < matrix.shape[1]
    x = tf.transpose(matrix) if is_wide else matrix
    x /= tf.norm(x) + 1e-12
    linear, cubic, quintic = _POLYNOMIAL
    diagonal = linear * tf.eye(x.shape[1])
    for _ in range(_ITERATIONS):
        gram = tf.matmul(x, x, transpose_a=True)
        x @= diagonal + cubic * gram + quintic * (gram @ gram)
    return tf.transpose(x) if is_wide else x


def _is_matrix(gradient: Gradient) -> bool:
    shape = gradient.variable.shape
    return gradient.role is Role.WEIGHTS and shape.rank > 1 and shape[-1] > 1
