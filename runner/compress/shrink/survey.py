"""Measures on training batches what each channel is worth, and how channels resemble each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NamedTuple

from runner.data.pipeline.order import Shuffled
from runner.engine.engine import Engine
from runner.experiment.experiment import Experiment
from runner.lazy import Array, Tensor, Tensors, np, tf
from runner.net.channels.dependencies import Dependencies
from runner.net.components.normalizers import BatchNorm
from runner.net.context import Mode
from runner.net.forward import forward, outputs_of
from runner.report.metrics import LOSS
from runner.tasks.objective import Objective

BATCHES, _LARGEST_BATCH = 32, 16
"""Each batch gives one sample of a unit's gradient, so many small batches beat a few large ones."""
_SMOOTHING = 0.1
"""Without smoothed labels, a network that knows its training data by heart has no gradient."""
_WIDEST = 4096
"""The most channels whose products are kept, which take 64 MB."""


class Findings(NamedTuple):
    """The means over a survey's batches.

    Attributes:
        importance: [units]. The squared gradient of the loss by a factor on the unit, which is
            about what the loss would rise by without it. Molchanov et al. 2019.
        moments: For each layer that others weigh, the products of its channels, [C, C].
        statistics: What batch norm's moving statistics should be, by their names.
    """

    importance: Array
    moments: Mapping[str, Array]
    statistics: Mapping[str, Array]


class Survey:
    """Runs an experiment's network on its training data, as training would, but learns nothing."""

    def __init__(self, experiment: Experiment, dependencies: Dependencies) -> None:
        self._engine = engine = Engine(experiment)
        self._dependencies, source = dependencies, experiment.source("train")
        self._size, self._position = min(_LARGEST_BATCH, engine.layout.batch_size), 0
        with engine.building():
            order = Shuffled(len(source), experiment.system.seed)
            self._input = engine.open(source, order, "train", experiment.task.targets, self._size)
            part = self._input.parts()[0]
            self._fetches = self._build(engine.read_weights(), part.fields, part.position)

    @property
    def examples(self) -> int:
        """How many examples one survey looks at."""
        return BATCHES * self._size

    def take(self, arrays: Mapping[str, Array], advance: Callable[[int], None]) -> Findings:
        """Surveys the network with these weights on the next examples, and counts those off."""
        session = self._engine.session
        self._engine.assign(arrays)
        self._input.seek(session, self._position)
        self._position += self.examples
        totals = None
        for _ in range(BATCHES):
            found = session.run(self._fetches, self._input.feeds(1))
            totals = found if totals is None else tf.nest.map_structure(np.add, totals, found)
            advance(self._size)
        return tf.nest.map_structure(lambda total: total / BATCHES, totals)

    def close(self) -> None:
        """Frees the devices."""
        self._engine.close()

    def _build(self, weights: Tensors, fields: Tensors, position: Tensor) -> Findings:
        experiment, dependencies = self._engine.experiment, self._dependencies
        mode = Mode(lambda each: weights[each.name], True, experiment.system.seed, position)
        tensors, effects = forward(experiment.network, fields, mode)
        outputs = outputs_of(experiment.network, tensors)
        loss = tf.reduce_mean(Objective(experiment.task, _SMOOTHING).losses(outputs, fields)[LOSS])

        readers = [each for each in dependencies.axes if each.is_read]
        values = [weights[each.variable] for each in readers]
        gradients = tf.gradients(loss, values, unconnected_gradients="zero")
        slopes = []
        for each, value, gradient in zip(readers, values, gradients, strict=True):
            others = np.delete(np.arange(value.shape.rank), each.axis)
            by_channel = tf.reduce_sum(value * gradient, others)
            slopes.append(tf.math.unsorted_segment_sum(by_channel, each.units, dependencies.count))

        moments = {}
        for name in dict.fromkeys(each.source for each in readers if each.source):
            if (width := tensors[name].shape[-1]) <= _WIDEST:
                rows = tf.reshape(tensors[name], [-1, width])
                moments[name] = tf.matmul(rows, rows, transpose_a=True) / rows.shape[0]
        return Findings(
            tf.square(tf.add_n(slopes)), moments, self._undamped(weights, effects.updates)
        )

    def _undamped(self, weights: Tensors, updates: Tensors) -> Tensors:
        """Returns the batch's own statistics, of which `updates` have only a small share."""
        experiment, statistics = self._engine.experiment, {}
        layers = {node.name: node.layer for node in experiment.network.nodes}
        for name, value in updates.items():
            layer = layers.get(experiment.parameters[name].layer)
            norm = getattr(layer, "normalizer_fn", layer)
            if isinstance(norm, BatchNorm) and norm.decay < 1:
                statistics[name] = weights[name] + (value - weights[name]) / (1 - norm.decay)
        return statistics
