"""One training step: from weights, a batch and its position to metrics, gradients and updates."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

from runner.data.pipeline import Batch
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.lazy import Tensor, tf, v1
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.net.passes.early_pooling import pooling_early
from runner.overriders import gates
from runner.tflex.layout import Layout
from runner.tflex.loops import mean_in_turn
from runner.training.mixup import mix
from runner.training.scaling import LossScale

Tensors = dict[str, Tensor]


class Outcome(NamedTuple):
    """What a batch teaches. Averaging the outcomes of its equal parts gives the whole's.

    Attributes:
        metrics: `loss`, with the regularizers, and the task's own.
        gradients: By the names of the variables, and times any loss scale.
        updates: The new values of untrained variables.
    """

    metrics: Tensors
    gradients: Tensors
    updates: Tensors


@dataclass(frozen=True)
class TrainingStep:
    """Builds the ops of a step on these `variables`, which learns from `size` examples in all."""

    experiment: Experiment
    variables: Mapping[str, Any]
    layout: Layout
    size: int

    def build(self, next_batch: Callable[[], Batch], rate: Tensor) -> tuple[Tensors, Any]:
        """Returns a step's metrics, and the op that learns from it at the learning `rate`."""
        outcome = self.layout.combine(self._accumulated(next_batch))
        if not outcome.gradients:
            raise UserError("every weight is frozen or untrainable, so there is nothing to train.")
        learn = partial(self._learn, updates=outcome.updates, rate=rate)
        scale, gradients = self._loss_scale, outcome.gradients
        with v1.name_scope(None):  # Optimizers name their variables after the scope.
            return outcome.metrics, scale.apply(gradients, learn) if scale else learn(gradients)

    @cached_property
    def _loss_scale(self) -> LossScale | None:
        return LossScale() if self.experiment.system.precision == "float16" else None

    def _accumulated(self, next_batch: Callable[[], Batch]) -> Outcome:
        """Returns the mean outcome of `train.accumulate` batches, which run one after another."""
        weights = {name: variable.read_value() for name, variable in self.variables.items()}
        scale = self._loss_scale.factor.read_value() if self._loss_scale else tf.ones([])
        over_towers = partial(self._over_towers, weights, scale)
        count = self.experiment.trainer.accumulate
        return mean_in_turn(over_towers, next_batch, count)

    def _over_towers(self, weights: Tensors, scale: Tensor, batch: Batch) -> Outcome:
        mixup = self.experiment.trainer.mixup
        sides = mix(batch, mixup, self.experiment.system.seed) if mixup else (batch,)
        return self.layout.mean(self._differentiate, (weights, scale), sides)

    def _differentiate(self, shared: tuple[Tensors, Tensor], sides: Sequence[Batch]) -> Outcome:
        """`sides` hold the same images, under the labels of each example that is mixed in."""
        experiment, (weights, scale) = self.experiment, shared
        trainer, task, system = experiment.trainer, experiment.task, experiment.system
        frozen = trainer.frozen(experiment.network)
        position = sides[0].positions[0]
        mode = Mode(
            lambda p: weights[p.name], True, system.seed, position, frozen, system.precision
        )
        tape = Tape(trainer.segments(pooling_early(experiment.network)), sides[0].images, mode)

        smoothing = trainer.label_smoothing
        loss = tf.add_n([task.loss(tape.output, side, label_smoothing=smoothing) for side in sides])
        if task.reduction == "sum":
            loss *= self.size / sides[0].weights.shape[0]
        scored = [task.batch_metrics(tape.output, side) for side in sides]
        metrics = {name: tf.add_n([each[name] for each in scored]) for name in scored[0]}
        metrics |= {"loss": tf.add_n([loss, *tape.effects.losses]), **gates.conclude(tape.effects)}

        parameters = experiment.parameters.values()
        learners = dict.fromkeys(
            p.name for p in parameters if p.trainable and p.layer not in frozen
        )
        return Outcome(metrics, tape.gradients(loss, learners, scale), tape.effects.updates)

    def _learn(self, gradients: Tensors, updates: Tensors, rate: Tensor) -> Any:
        trainer, values = self.experiment.trainer, list(gradients.values())
        if trainer.clip_norm:
            values, _ = tf.clip_by_global_norm(values, trainer.clip_norm)
        pairs = [(each, self.variables[name]) for each, name in zip(values, gradients, strict=True)]
        assignments = [
            self.variables[name].assign(value, read_value=False) for name, value in updates.items()
        ]
        learn = tf.group(trainer.chosen_optimizer.apply(pairs, rate), *assignments)
        if trainer.ema is None:
            return learn
        with tf.control_dependencies([learn]):
            return trainer.ema.update(self.variables[name] for name in gradients | updates)
