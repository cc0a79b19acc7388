"""The objective: the task's own loss, plus the terms of `dataset.task.objective`.

Training minimises it, evaluation reports it as the validation loss, and overriders that watch
gradients get them from it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from runner.data.reader import Part
from runner.lazy import Tensor, Tensors, tf
from runner.report.metrics import LOSS
from runner.tasks.base import Task


@dataclass(frozen=True)
class Objective:
    """The losses of a `task`. Only training smooths or weighs, so other losses compare across runs.

    Attributes:
        weigh: Given a batch's fields, returns how much each example's loss counts in `measure`.
    """

    task: Task
    label_smoothing: float = 0
    weigh: Callable[[Tensors], Tensor] | None = None

    def losses(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        """Returns [N] values by name: each example's whole `loss`, and each term's, unweighted."""
        terms = {term.name: term.losses(outputs, fields) for term in self.task.objective}
        own = self.task.losses(outputs, fields, self.label_smoothing)
        whole = tf.add_n([own, *(term.weight * terms[term.name] for term in self.task.objective)])
        return {LOSS: whole, **terms}

    def measure(
        self, outputs: Tensors, batches: Sequence[Part], step_size: int
    ) -> dict[str, Tensor]:
        """Returns the scalar `loss` to minimise, and the other metrics that training shows.

        Args:
            batches: One tower's batch, which gave the `outputs`. With mixup there are two, each
                with the targets of one side of every blend, and that side's shares as weights.
            step_size: The examples of the whole step. Towers' results are averaged, so for a task
                that sums over examples, each tower scales its mean up by this.
        """
        means = defaultdict(list)
        for batch in batches:
            values = self.losses(outputs, batch.fields)
            if self.weigh is not None:
                values[LOSS] *= self.weigh(batch.fields)
            for name, each in (values | self.task.running_metrics(outputs, batch.fields)).items():
                means[name].append(tf.reduce_mean(tf.cast(each, tf.float32) * batch.weights))
        metrics = {name: tf.add_n(parts) for name, parts in means.items()}
        if self.task.reduction == "sum":
            metrics[LOSS] *= step_size
        return metrics
