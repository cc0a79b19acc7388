"""Terms that `dataset.task.objective` adds to the task's own loss."""

from __future__ import annotations

from typing import ClassVar

from runner.config.registry import Registry
from runner.config.settings import setting
from runner.config.types import NonNegative
from runner.lazy import Tensor, Tensors, tf
from runner.tasks.comparison import Comparison


class Term(Comparison):
    """A loss on each example. The objective is the task's own loss plus each term's."""

    weight: NonNegative = setting(1, "Multiplies the term. The task's own loss has a weight of 1.")

    def losses(self, outputs: Tensors, fields: Tensors) -> Tensor:
        """Returns each example's loss as [N], from a network's outputs and its batch's fields."""
        raise NotImplementedError


TERMS = Registry("term", Term)


@TERMS.register("squared_error")
class SquaredError(Term):
    """The mean of the squared differences between an output and a field."""

    needs_equal_shapes: ClassVar[bool] = True

    def losses(self, outputs: Tensors, fields: Tensors) -> Tensor:
        assert self.target is not None  # `check_shapes` has seen to that.
        errors = outputs[self.output] - tf.cast(fields[self.target], tf.float32)
        return tf.reduce_mean(tf.square(errors), list(range(1, errors.shape.rank)))
