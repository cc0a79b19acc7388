"""One training step: from weights, a batch and its position to metrics, gradients and updates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from runner import tflex
from runner.data.batches import Batch
from runner.errors import UserError
from runner.lazy import Tensor, tf
from runner.net.context import Mode, Parameter
from runner.net.forward import forward
from runner.net.network import Network
from runner.optimize.mixup import mix
from runner.optimize.optimizers import Gradients
from runner.optimize.trainer import Trainer
from runner.tasks import Task


class Outcome(NamedTuple):
    """What a batch teaches. Averaging the outcomes of its equal parts gives the whole's.

    Attributes:
        metrics: `loss`, with the regularizers, and the task's own.
        updates: The new values of untrained variables, by name.
    """

    metrics: dict[str, Tensor]
    gradients: Gradients
    updates: dict[str, Tensor]


@dataclass(frozen=True)
class Step:
    """Builds the ops of a step on these `variables`."""

    network: Network
    task: Task
    trainer: Trainer
    parameters: Mapping[str, Parameter]
    variables: Mapping[str, Any]
    towers: tflex.Towers
    seed: int

    def build(self, batch: Batch, rate: Tensor) -> tuple[dict[str, Tensor], Any]:
        """Returns the batch's metrics, and the op that learns from it at the learning `rate`."""
        outcome = self.outcome(batch)
        return outcome.metrics, self._apply(outcome, rate)

    def outcome(self, batch: Batch) -> Outcome:
        """Returns what the batch teaches, over all towers, and changes nothing."""
        weights = {name: variable.read_value() for name, variable in self.variables.items()}
        gradients = []

        def tower(*shares: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
            outcome = self._differentiate(weights, shares)
            gradients.append(outcome.gradients)
            return outcome.metrics, outcome.updates

        sides = mix(batch, self.trainer.mixup, self.seed) if self.trainer.mixup else (batch,)
        metrics, updates = tflex.para_mean(tower, *sides, towers=self.towers)
        return Outcome(metrics, tflex.average_gradients(gradients), updates)

    def _differentiate(self, weights: Mapping[str, Tensor], sides: Sequence[Batch]) -> Outcome:
        """`sides` hold the same images, under the labels of each example that is mixed in."""
        frozen, smoothing = self.trainer.frozen(self.network), self.trainer.label_smoothing
        mode = Mode(lambda each: weights[each.name], True, self.seed, sides[0].positions[0], frozen)
        tensors, effects = forward(self.network, sides[0].images, mode)
        outputs = tensors[self.network.output.name]
        loss = tf.add_n(
            [self.task.loss(outputs, side, label_smoothing=smoothing) for side in sides]
        )
        if self.task.reduction == "sum":
            loss *= self.towers.count
        loss = tf.add_n([loss, *effects.losses])
        scored = [self.task.metrics(outputs, side) for side in sides]
        metrics = {"loss": loss} | {
            name: tf.add_n([each[name] for each in scored]) for name in scored[0]
        }

        names = [p.name for p in self.parameters.values() if p.trainable and p.layer not in frozen]
        gradients = tf.gradients(loss, [weights[name] for name in names])
        pairs = [
            (gradient, self.variables[name])
            for gradient, name in zip(gradients, names, strict=True)
        ]
        return Outcome(metrics, pairs, effects.updates)

    def _apply(self, outcome: Outcome, rate: Tensor) -> Any:
        pairs = [pair for pair in outcome.gradients if pair[0] is not None]
        if not pairs:
            raise UserError("every weight is frozen or untrainable, so there is nothing to train.")
        if self.trainer.clip_norm:
            gradients, variables = zip(*pairs, strict=True)
            clipped, _ = tf.clip_by_global_norm(gradients, self.trainer.clip_norm)
            pairs = list(zip(clipped, variables, strict=True))
        updates = [
            self.variables[name].assign(value, read_value=False)
            for name, value in outcome.updates.items()
        ]
        learn = tf.group(self.trainer.chosen_optimizer.apply(pairs, rate), *updates)
        if self.trainer.ema is None:
            return learn
        changed = [*(each for _, each in pairs), *map(self.variables.get, outcome.updates)]
        with tf.control_dependencies([learn]):
            return self.trainer.ema.update(changed)
