"""The Evaluate session."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, ClassVar

from runner.engine.inference import Inference
from runner.errors import UserError
from runner.tasks import Scores

log = logging.getLogger(__name__)


class Evaluate(Inference):
    """Scores checkpoints on the validation data.

    with Evaluate(config) as session:
        session.evaluate().metrics["top1"]
    """

    _is_shared: ClassVar[bool] = True

    def evaluate(self) -> Scores:
        """Scores the loaded weights. Each example counts once, whatever the batch size."""
        return self._score(between_batches=lambda: None)

    def evaluate_all(self) -> Iterator[tuple[float, Scores]]:
        """Loads each checkpoint of `eval.range` in turn, and yields its epoch and scores.

        A damaged one is passed over with a warning, unless all are.
        """
        for epoch, checkpoint in self._experiment.epoch_checkpoints():
            self._load(checkpoint)
            yield epoch, self.evaluate()

    def _score(self, between_batches: Callable[[], None]) -> Scores:
        own: list[tuple[int, Any]] = []
        for predictions, targets, indices in self._predict("eval", between_batches):
            judged = self._task.batch_verdicts(predictions, targets)
            own += zip(indices.tolist(), judged, strict=True)
        pairs = itertools.chain(*self._team.gather(own, patient=True))
        if not (verdicts := dict(sorted(pairs, key=itemgetter(0)))):
            raise UserError("none of the validation examples can be read.")
        metrics = self._task.final_metrics(list(verdicts.values()))
        return Scores(metrics, len(verdicts), verdicts, self._activity)

    def _build(self) -> None:
        source = self._experiment.source("validate")
        count = self._experiment.dataset.declared_count("validate") or len(source)
        if count != len(source):
            log.warning(
                "dataset.num_examples_per_epoch.validate is %d and the data holds %d, so %d "
                "examples are scored.",
                *(count, len(source), min(count, len(source))),
            )
        self._build_on(source, min(count, len(source)), "validate")
