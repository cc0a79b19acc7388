"""One training step, as ops: from weights and a batch to metrics, gradients and updates."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from runner.data.pipeline.order import Shuffled
from runner.data.reader import Division, Part
from runner.engine.engine import Engine
from runner.engine.features import FeatureCache
from runner.errors import UserError
from runner.lazy import Tensor, Tensors, tf
from runner.net import passes
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.report.metrics import LOSS
from runner.tasks.objective import Objective
from runner.tflex.loops import mean_in_turn
from runner.training.balance import Balance
from runner.training.distillation import Teacher
from runner.training.mixup import mix, with_shares
from runner.training.optimization.optimizers import Gradient
from runner.training.optimization.scaling import LossScale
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
        features: Takes the place of the images and of the leading frozen layers.

    Attributes:
        input: The stream of training batches.
        size: The examples that one step learns from, over all towers and workers.
    """

    def __init__(self, engine: Engine, workers: int, features: FeatureCache | None = None) -> None:
        self._engine, experiment = engine, engine.experiment
        self._system, self._settings = experiment.system, experiment.section(TrainSettings)
        self._frozen = self._settings.frozen(experiment.network)
        self._teacher, self._teacher_weights = self._load_teacher()
        network = features.rest if features else experiment.network
        network = self._teacher.with_hints(network) if self._teacher else network
        self._network = passes.for_training(
            network, self._frozen, engine.layout.towers.kind, may_compile=self._system.xla == "auto"
        )
        self._segments = self._settings.segments(self._network, experiment.network)
        parameters = experiment.parameters.values()
        self._rate_factors = self._settings.rate_factors(experiment.network, parameters)
        is_scaled = self._system.precision == "float16"
        self._loss_scales = engine.mirror.each(lambda _: LossScale() if is_scaled else None)
        source = experiment.source("train")
        self._inputs = {name: source.fields[name] for name in experiment.network.inputs}
        method, task = self._settings.balance, experiment.task
        balance = Balance.of(task.learns[0], source.label_sets) if method else None
        weigh = balance.weights if balance and method == "weights" else None
        taught = self._teacher.taught(task) if self._teacher else task
        self._objective = Objective(taught, self._settings.label_smoothing, weigh)
        frequencies = balance.by_example if balance and method == "sampling" else None
        order = Shuffled(len(source), self._system.seed, frequencies)
        division = Division(engine.input_devices)
        if self._settings.mixes:
            alpha, cutmix = self._settings.mixup, self._settings.cutmix
            draw = partial(with_shares, alpha=alpha, seed=self._system.seed, cutmix=cutmix)
            division = replace(division, prepare=draw, overlap=1)
        cached = features.examples if features else None
        self.input = engine.open(
            source, order, "train", task.targets, division=division, cached=cached
        )
        self.size = engine.layout.batch_size * workers * self._settings.accumulate

    def build(self, next_parts: Callable[[], list[Part]], rate: Tensor) -> tuple[Tensors, Any]:
        """Returns a step's metrics, and the op that learns from it at the learning `rate`."""
        layout, mirror = self._engine.layout, self._engine.mirror
        differentiate = layout.compiled(self.differentiate)

        def tower(own: tuple[Tensors, Tensor], part: Part) -> Outcome:
            return differentiate(own, self.mixed(part))

        def over_towers() -> list[Outcome]:
            parts = next_parts()
            # Work on the weights must not hold up the input, or it would be timed as waiting.
            with tf.control_dependencies([parts[0].weights]):
                shared = mirror.each(self.read_variables)
            return layout.mean(tower, shared, parts)

        means = mean_in_turn(
            over_towers,
            self._settings.accumulate,
            mirror.devices,
            like=lambda: tower(self.read_variables(), next_parts()[0]),
        )
        outcomes = layout.combine(means)
        if not outcomes[0].gradients:
            raise UserError("every weight is frozen or untrainable, so there is nothing to train.")

        def update(replica: int) -> Any:
            (_, gradients, updates), scale = outcomes[replica], self._loss_scales[replica]
            learn = partial(self._learn, replica, updates=updates, rate=rate)
            return scale.apply(gradients, learn) if scale else learn(gradients)

        updated = tf.group(mirror.each(update))
        if self._settings.chosen_optimizer.may_be_random:
            with tf.control_dependencies([updated]):
                updated = tf.group(updated, mirror.broadcast())
        return outcomes[0].metrics, updated

    def read_variables(self, replica: int = 0) -> tuple[Tensors, Tensor]:
        """Returns what a replica's towers share in a step: weights, and the factor on the loss."""
        scale = self._loss_scales[replica]
        factor = scale.factor.read_value() if scale else tf.ones([])
        return {**self._engine.read_weights(replica), **self._teacher_weights[replica]}, factor

    def mixed(self, part: Part) -> Sequence[Part]:
        """Returns a tower's `part` alone, or if pairs are blended, the two that `mix` makes."""
        return mix(part, self._inputs) if self._settings.mixes else (part,)

    def differentiate(
        self,
        shared: tuple[Tensors, Tensor],
        batches: Sequence[Part],
        watch: Callable[[str, Tensor], object] = lambda scope, x: None,
    ) -> Outcome:
        """Runs one tower forward and backward. It is a pure function, so it can be compiled.

        Args:
            shared: What `read_variables` returned.
            batches: What `mixed` returned. All have the same inputs.
            watch: As in `Mode`.
        """
        (weights, scale), system, batch = shared, self._system, batches[0]
        mode = Mode(lambda p: weights[p.name], True, system.seed, batch.position, self._frozen)
        mode = replace(mode, dtype=system.precision, watch=watch)
        tape = Tape(self._network, self._segments, batch.fields, mode)
        if self._teacher is not None:
            batches = self._teacher.annotate(weights, batches)
        metrics = self._objective.measure(tape.outputs, batches, self.size)
        parameters = self._engine.experiment.parameters.values()
        learners = [p.name for p in parameters if p.trainable and p.layer not in self._frozen]
        gradients = tape.gradients(metrics[LOSS], dict.fromkeys(learners), scale)
        metrics[LOSS] = tf.add_n([metrics[LOSS], *tape.effects.losses])
        outcome = Outcome(metrics | tape.effects.summarize(), gradients, tape.effects.updates)
        for name, value in (*gradients.items(), *outcome.updates.items()):
            value.set_shape(weights[name].shape)  # Packing needs it, and a layer's ops may lose it.
        return outcome

    def _load_teacher(self) -> tuple[Teacher | None, Sequence[Tensors]]:
        """Returns the teacher, if there is one, and each replica's copy of its weights."""
        mirror = self._engine.mirror
        if self._settings.distill is None:
            return None, mirror.each(lambda _: {})
        teacher = Teacher(self._engine.experiment, self._settings.distill)
        teacher.check_size(len(mirror.devices))
        return teacher, mirror.each(lambda _: teacher.constants())

    def _learn(self, replica: int, gradients: Tensors, updates: Tensors, rate: Tensor) -> Any:
        """Returns the op that changes a replica's variables, and then their moving averages."""
        settings, values = self._settings, list(gradients.values())
        variables = self._engine.replica_weights[replica]
        if settings.clip_norm:
            values, _ = tf.clip_by_global_norm(values, settings.clip_norm)
        parameters = self._engine.experiment.parameters
        by_factor = defaultdict(list)
        for name, value in zip(gradients, values, strict=True):
            gradient = Gradient(value, variables[name], parameters[name].role)
            by_factor[self._rate_factors[name]].append(gradient)
        steps = [
            settings.chosen_optimizer.apply_with_decay(due, factor * rate, settings.chosen_decay)
            for factor, due in by_factor.items()
        ]
        assignments = [variables[k].assign(value, read_value=False) for k, value in updates.items()]
        learn = tf.group(*steps, *assignments)
        if settings.ema is None:
            return learn
        with tf.control_dependencies([learn]):
            return settings.ema.update(variables[name] for name in {**gradients, **updates})
