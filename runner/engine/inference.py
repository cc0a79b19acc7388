"""Running a trained network over examples, each exactly once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, ClassVar

from runner.checkpoint.stored import Checkpoint
from runner.data.order import Sequential
from runner.data.preprocess.recipe import Purpose
from runner.data.sources import Source
from runner.lazy import Array, Tensor, np, tf
from runner.net.context import Mode
from runner.net.estimates import Activity
from runner.net.forward import forward
from runner.report.progress import meter
from runner.sessions.base import Session
from runner.training import ema

log = logging.getLogger(__name__)


class Inference(Session):
    """A session that predicts, and changes nothing."""

    _needs_checkpoint: ClassVar[bool] = True

    def _load(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint and self._experiment.evaluation.ema and (view := ema.averaged(checkpoint)):
            log.info(
                "Using the moving average (EMA) of the weights; eval.ema=false turns that off.",
                extra={"once": True},
            )
            checkpoint = view
        super()._load(checkpoint)

    def _build_on(self, source: Source, count: int, purpose: Purpose) -> None:
        self._count = count
        self._input = self._open(source, Sequential(count), purpose)
        self._batch = self._input.next()
        self._predictions = self._layout.cat(
            self._infer, self._values(), (self._batch.images, self._batch.positions)
        )

    def _infer(self, weights: dict[str, Tensor], batch: tuple[Tensor, Tensor]) -> Any:
        (images, positions), system = batch, self._system
        mode = Mode(
            lambda p: weights[p.name], False, system.seed, positions[0], dtype=system.precision
        )
        tensors, effects = forward(self._network, images, mode)
        outputs = tf.cast(tensors[self._network.output.name], tf.float32)
        return self._task.batch_predictions(outputs), effects.channels

    def _predict(
        self, status: str, between_batches: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Array, Array, Array]]:
        """Yields the predictions, targets and indices of each batch, and counts the channels on."""
        self._activity = Activity()
        for (predictions, channels), targets, indices in self._outputs(status, between_batches):
            self._activity.add(self._network, channels)
            if not np.isfinite(predictions).all():
                log.warning("the network gives NaN or infinite outputs. Did it diverge?")
            yield predictions, targets, indices

    def _outputs(
        self, status: str, between_batches: Callable[[], None] = lambda: None
    ) -> Iterator[tuple[Any, Array, Array]]:
        """Yields what `_infer` gives for this worker's real examples, with targets and indices."""
        self._input.seek(self._session, 0)
        size, batch = self._layout.batch_size, self._batch
        fetches = (self._predictions, batch.targets, batch.positions), batch.weights
        with meter(status, self._count) as shown:
            for position in range(0, self._count, size * self._team.count):
                if position + size * self._team.index < self._count:
                    results, weights = self._session.run(fetches, self._input.feeds(1))
                    yield tf.nest.map_structure(itemgetter(weights > 0), results)
                shown.advance(min(size * self._team.count, self._count - position))
                between_batches()
