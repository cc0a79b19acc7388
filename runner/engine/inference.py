"""Running a trained network over examples, each exactly once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from runner.checkpoint import averages
from runner.checkpoint.best import warn_unless_best
from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.data.fields import IMAGE, NamedArrays
from runner.data.pipeline import Batch
from runner.data.pipeline.cached import CachedExamples
from runner.data.pipeline.order import Sequential
from runner.data.reader import Division, Part
from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.engine.engine import Engine
from runner.experiment.experiment import Experiment
from runner.lazy import Array, Tensor, np, tf
from runner.net import passes
from runner.net.context import Mode
from runner.net.forward import forward, outputs_of
from runner.net.network import Network
from runner.report.metrics import LOSS
from runner.report.progress import meter
from runner.tasks.objective import Objective
from runner.tflex.layout import HOST

log = logging.getLogger(__name__)


def trained(
    config: Config | Experiment, start: Checkpoint | None
) -> tuple[Experiment, Checkpoint | None]:
    """Returns the experiment under the classes that it was trained with, and its checkpoint.

    That is `start`, or else the configured one, which must exist unless loading is turned off.
    """
    experiment = Experiment.of(config)
    start = start or experiment.checkpoint(required=True)
    warn_unless_best(start)
    return experiment.as_trained(start), start


def load_for_inference(
    engine: Engine, checkpoint: Checkpoint | None, unused_layers: Collection[str] = ()
) -> None:
    """Loads the weights to predict with: their moving average, if training kept one.

    The checkpoint need not have those of the `unused_layers`.
    """
    if checkpoint and engine.experiment.evaluation.ema and (view := averages.averaged(checkpoint)):
        log.info(
            "Using the moving average (EMA) of the weights; eval.ema=false turns that off.",
            extra={"once": True},
        )
        checkpoint = view
    engine.load(checkpoint, needs_weights=True, unused_layers=unused_layers)


def arrays_for_inference(experiment: Experiment, checkpoint: Checkpoint) -> dict[str, Array]:
    """Returns the value of each of the network's variables, as `load_for_inference` sets it."""
    engine = Engine(experiment)
    with engine.building():
        pass
    with closing(engine):
        load_for_inference(engine, checkpoint)
        return engine.fetch()


class Predicted(NamedTuple):
    """What a network made of some examples. Each array has a row for each of them.

    Attributes:
        predictions: By the names of the outputs.
        losses: The objective's, or zeros if there is none.
        channels: For each layer that switches channels off, how far each channel is on.
        fields: Those that were asked for.
        indices: The examples' indices in their source.
    """

    predictions: NamedArrays
    losses: Array
    channels: dict[str, Array]
    fields: NamedArrays
    indices: Array


class BasePredictor:
    """Goes through the first `count` examples of a source, of which each worker takes a share.

    Attributes:
        has_loss: Whether it can tell the losses.
        changed_outputs: Those whose predictions are good only for the task's own metrics.
    """

    has_loss = True
    changed_outputs: Collection[str] = ()

    def __init__(self, engine: Engine, count: int) -> None:
        self._engine, self._count = engine, count

    def batches(
        self, status: str, between_batches: Callable[[], None] = lambda: None
    ) -> Iterator[Predicted]:
        """Yields this worker's share of the examples, without padding, and shows its progress."""
        team, size = self._engine.team, self._engine.layout.batch_size
        self._rewind()
        with meter(status, self._count) as shown:
            for position in range(0, self._count, size * team.count):
                has_share = position + size * team.index < self._count
                for found in self._predicted(position) if has_share else ():
                    if not all(np.isfinite(each).all() for each in found.predictions.values()):
                        log.warning("the network gives NaN or infinite outputs. Did it diverge?")
                    yield found
                shown.advance(min(size * team.count, self._count - position))
                between_batches()

    def _rewind(self) -> None:
        """Has the input start over."""

    def _predicted(self, position: int) -> Iterator[Predicted]:
        """Yields this worker's batch of those that all workers start at `position`."""
        raise NotImplementedError


class Predictor(BasePredictor):
    """Builds on an `engine` the forward pass over the first `count` examples of a `source`.

    Args:
        start: The checkpoint to load.
        split: Chooses the preprocessing.
        fields: What the caller needs to know of each example. They have any `objective`'s targets.
        network: The part of the network to run, if not all of it. Where that ends early, the
            predictions are its outputs as they are.
        cached: Has the inputs of a part that starts late, and the `fields`.
        mirrors: Whether the outputs are the means of those for an image and its mirror image.
    """

    def __init__(
        self,
        engine: Engine,
        start: Checkpoint | None,
        source: Source,
        split: Split,
        *,
        fields: Collection[str],
        count: int | None = None,
        objective: Objective | None = None,
        network: Network | None = None,
        cached: CachedExamples | None = None,
        mirrors: bool = False,
    ) -> None:
        super().__init__(engine, count or len(source))
        self._objective, whole = objective, engine.experiment.network
        self._mirrors = mirrors
        self._network = passes.for_inference(network or whole)
        ends_early = self._network.outputs != whole.outputs
        self._decode = (lambda outputs: outputs) if ends_early else engine.experiment.task.predict
        unused = {node.name for node in whole.nodes} - {node.name for node in self._network.nodes}
        with engine.building(on_towers=True):
            prepare = partial(_with_real_targets, names=fields if objective else ())
            order, division = Sequential(self._count), Division(engine.input_devices, prepare)
            self._input = engine.open(
                source, order, split, fields, division=division, cached=cached
            )
            parts, layout = self._input.parts(), engine.layout
            weights = engine.mirror.each(engine.read_weights)
            results = layout.cat(layout.compiled(self._predict), weights, parts)
            with tf.device(HOST):
                asked = {k: tf.concat([each.fields[k] for each in parts], 0) for k in fields}
                rows = tf.range(parts[0].weights.shape[0], dtype=tf.int64)
                indices = tf.concat([each.position + rows for each in parts], 0)
                self._fetches = (*results, asked, indices), tf.concat([p.weights for p in parts], 0)
        with engine.starting():
            load_for_inference(engine, start, unused)

    def _rewind(self) -> None:
        self._input.seek(self._engine.session, 0)

    def _predicted(self, position: int) -> Iterator[Predicted]:
        results, weights = self._run(position)
        yield Predicted(*tf.nest.map_structure(itemgetter(weights > 0), results))

    def _run(self, position: int) -> Any:
        """Runs the batch at `position`. A loss that fails there must not cost the other scores."""
        session, ((predictions, _, *rest), weights) = self._engine.session, self._fetches
        try:
            return session.run(self._fetches, self._input.feeds(1))
        except tf.errors.InvalidArgumentError as error:
            self._input.seek(session, position)
            others, weights = session.run(((predictions, *rest), weights), self._input.feeds(1))
            failed = error.op.name if error.op else "one of its operations"
            log.warning("the validation loss is NaN, since it fails at %s.", failed)
            return (others[0], np.full_like(weights, np.nan), *others[1:]), weights

    def _predict(self, weights: Mapping[str, Tensor], part: Part) -> tuple[Tensor, ...]:
        """Returns the `predictions`, `losses` and `channels` of one tower's part of a batch."""
        system = self._engine.experiment.system
        mode = Mode(
            lambda p: weights[p.name], False, system.seed, part.position, dtype=system.precision
        )
        tensors, effects = forward(self._network, part.fields, mode)
        outputs, losses = outputs_of(self._network, tensors), tf.zeros_like(part.weights)
        if self._mirrors:
            mirrored = part.fields | {IMAGE: tf.reverse(part.fields[IMAGE], [2])}
            others = outputs_of(self._network, forward(self._network, mirrored, mode)[0])
            outputs = {name: (x + others[name]) / 2 for name, x in outputs.items()}
        if self._objective is not None:
            losses = self._objective.losses(outputs, part.fields)[LOSS]
        return self._decode(outputs), losses, effects.channels


def _with_real_targets(batch: Batch, names: Collection[str]) -> Batch:
    """Gives padding the targets of a real example, since a loss may refuse zeros."""
    is_real = batch.weights > 0
    rows = tf.where(
        is_real, tf.range(is_real.shape[0]), tf.argmax(batch.weights, output_type=tf.int32)
    )
    return batch._replace(
        fields=batch.fields | {k: tf.gather(batch.fields[k], rows) for k in names}
    )
