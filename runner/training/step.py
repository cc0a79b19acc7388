"""One training step, as ops: from weights and a batch to metrics, gradients and updates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from runner.data.order import Shuffled
from runner.data.pipeline import Batch
from runner.engine.engine import Engine
from runner.errors import UserError
from runner.lazy import Tensor, Tensors, tf, v1
from runner.net import passes
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.report.metrics import LOSS
from runner.tasks.objective import Objective
from runner.tflex.loops import mean_in_turn
from runner.training.mixup import mix
from runner.training.optimizers import Gradient
from runner.training.scaling import LossScale
from runner.training.settings import TrainSettings


class Outcome(NamedTuple):
    """What a batch teaches. The mean of the outcomes of its equal parts is that of the whole.

    Attributes:
        metrics: `loss`, with the regularizers, and the others that training shows.
        gradients: By the names of the variables, and times any loss scale.
        updates: The new values of variables that have no gradient, such as moving statistics.
    """

    metrics: Tensors
    gradients: Tensors
    updates: Tensors


class TrainingStep:
    """Opens the training data on an `engine` that is `building`, and builds steps on it.

    Args:
        workers: How many processes make each step together.

    Attributes:
        input: The stream of training batches.
        size: The examples that one step learns from, over all towers and workers.
    """

    def __init__(self, engine: Engine, workers: int) -> None:
        self._engine, experiment = engine, engine.experiment
        self._system, self._settings = experiment.system, experiment.section(TrainSettings)
        self._frozen = self._settings.frozen(experiment.network)
        self._network = passes.for_training(experiment.network, self._frozen)
        self._objective = Objective(experiment.task, self._settings.label_smoothing)
        self._loss_scale = LossScale() if self._system.precision == "float16" else None
        source = experiment.source("train")
        self._inputs = {name: source.fields[name] for name in self._network.inputs}
        order = Shuffled(len(source), self._system.seed)
        self.input = engine.open(source, order, "train", experiment.task.targets)
        self.size = engine.layout.batch_size * workers * self._settings.accumulate

    def build(self, next_batch: Callable[[], Batch], rate: Tensor) -> tuple[Tensors, Any]:
        """Returns a step's metrics, and the op that learns from it at the learning `rate`."""
        layout, shared = self._engine.layout, self.read_variables()

        def over_towers(batch: Batch) -> Outcome:
            return layout.mean(self.differentiate, shared, self.mixed(batch))

        outcome = layout.combine(mean_in_turn(over_towers, next_batch, self._settings.accumulate))
        if not outcome.gradients:
            raise UserError("every weight is frozen or untrainable, so there is nothing to train.")
        learn = partial(self._learn, updates=outcome.updates, rate=rate)
        scale, gradients = self._loss_scale, outcome.gradients
        with v1.name_scope(None):  # Optimizers name their variables after the scope.
            return outcome.metrics, scale.apply(gradients, learn) if scale else learn(gradients)

    def read_variables(self) -> tuple[Tensors, Tensor]:
        """Returns what all towers share in a step: the weights, and the factor on the loss."""
        scale = self._loss_scale.factor.read_value() if self._loss_scale else tf.ones([])
        return self._engine.read_weights(), scale

    def mixed(self, batch: Batch) -> Sequence[Batch]:
        """Returns `batch` alone, or under `train.mixup` the two that `mix` makes of it."""
        alpha = self._settings.mixup
        return mix(batch, self._inputs, alpha, self._system.seed) if alpha else (batch,)

    def differentiate(
        self,
        shared: tuple[Tensors, Tensor],
        batches: Sequence[Batch],
        watch: Callable[[str, Tensor], object] = lambda scope, x: None,
    ) -> Outcome:
        """Runs one tower forward and backward. It is a pure function, so it can be compiled.

        Args:
            shared: What `read_variables` returned.
            batches: The tower's part of what `mixed` returned. All have the same inputs.
            watch: As in `Mode`.
        """
        (weights, scale), system, batch = shared, self._system, batches[0]
        mode = Mode(lambda p: weights[p.name], True, system.seed, batch.positions[0], self._frozen)
        mode = replace(mode, dtype=system.precision, watch=watch)
        tape = Tape(self._network, self._settings.segments(self._network), batch.fields, mode)
        metrics = self._objective.measure(tape.outputs, batches, self.size)
        parameters = self._engine.experiment.parameters.values()
        learners = [p.name for p in parameters if p.trainable and p.layer not in self._frozen]
        gradients = tape.gradients(metrics[LOSS], dict.fromkeys(learners), scale)
        metrics[LOSS] = tf.add_n([metrics[LOSS], *tape.effects.losses])
        return Outcome(metrics | tape.effects.summarize(), gradients, tape.effects.updates)

    def _learn(self, gradients: Tensors, updates: Tensors, rate: Tensor) -> Any:
        """Returns the op that changes the variables, and then their moving averages."""
        settings, variables, values = self._settings, self._engine.weights, list(gradients.values())
        if settings.clip_norm:
            values, _ = tf.clip_by_global_norm(values, settings.clip_norm)
        parameters = self._engine.experiment.parameters
        due = [
            Gradient(value, variables[name], parameters[name].role)
            for name, value in zip(gradients, values, strict=True)
        ]
        assignments = [variables[k].assign(value, read_value=False) for k, value in updates.items()]
        learn = tf.group(settings.chosen_optimizer.apply(due, rate), *assignments)
        if settings.ema is None:
            return learn
        with tf.control_dependencies([learn]):
            return settings.ema.update(variables[name] for name in {**gradients, **updates})
