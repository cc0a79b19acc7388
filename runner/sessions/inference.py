"""Running a trained network over examples, each exactly once."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from functools import partial
from operator import itemgetter
from typing import Any, ClassVar

from runner import tflex
from runner.checkpoint.stored import Checkpoint
from runner.data.order import Sequential
from runner.data.preprocess.recipe import Purpose
from runner.data.sources import Source
from runner.lazy import Array, Tensor, np, tf
from runner.net.context import Mode
from runner.net.forward import forward
from runner.optimize import ema
from runner.report.progress import meter
from runner.sessions.base import Session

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
        tower = partial(self._layout.compiled(self._infer), self._values())
        self._predictions = tflex.para_cat(tower, self._batch.images, towers=self._layout.towers)

    def _infer(self, weights: dict[str, Tensor], images: Tensor) -> Any:
        mode = Mode(lambda each: weights[each.name], dtype=self._system.precision)
        tensors, _ = forward(self._network, images, mode)
        return self._task.predict(tf.cast(tensors[self._network.output.name], tf.float32))

    def _predict(self, status: str) -> Iterator[tuple[Any, Array, Array]]:
        """Yields the predictions, labels and indices of each batch's real examples."""
        self._input.seek(self._session, 0)
        size = self._system.batch_size
        with meter(status, self._count) as shown:
            for position in range(0, self._count, size):
                results, weights = self._session.run(
                    [
                        (self._predictions, self._batch.labels, self._batch.positions),
                        self._batch.weights,
                    ]
                )
                predictions, labels, indices = tf.nest.map_structure(
                    itemgetter(weights > 0), results
                )
                if not all(np.isfinite(each).all() for each in tf.nest.flatten(predictions)):
                    log.warning("%s gives NaN or infinite outputs. Did it diverge?", self._start)
                yield predictions, labels, indices
                shown.advance(min(size, self._count - position))
