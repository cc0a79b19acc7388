"""Scoring a network on the validation data."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any

from runner.checkpoint.stored import Checkpoint
from runner.data.fields import WINDOW, NamedArrays, as_stored
from runner.data.sources import Source
from runner.engine.engine import Engine
from runner.engine.features import FeatureCache
from runner.engine.inference import BasePredictor, Predictor, load_for_inference
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.lazy import Array, np
from runner.net.estimates import Activity
from runner.report.metrics import LOSS, Ranking
from runner.tasks import Scores
from runner.tasks.measures.ranks import ScoreTable
from runner.tasks.objective import Objective

log = logging.getLogger(__name__)


class Scorer:
    """Scores `start`, and then any other state of the same network. Workers share the examples.

    With `features`, which must be filled before it scores, those states share their frozen layers.
    To score something else than the network, `predictor` makes what runs it on so many examples.
    `eval.mirror` applies only to the network, and only if it `may_mirror`.
    """

    def __init__(
        self,
        experiment: Experiment,
        start: Checkpoint | None,
        features: FeatureCache | None = None,
        *,
        predictor: Callable[[Engine, Source, int], BasePredictor] | None = None,
        may_mirror: bool = True,
    ) -> None:
        self._experiment, self._task = experiment, experiment.task.for_network(experiment.network)
        self._source = source = experiment.source("validate")
        count = experiment.dataset.declared_count("validate") or len(source)
        if count != len(source):
            log.warning(
                "dataset.num_examples_per_epoch.validate is %d and the data holds %d, so %d "
                "examples are scored.",
                *(count, len(source), min(count, len(source))),
            )
        self._count, self.engine = min(count, len(source)), Engine(experiment, is_shared=True)
        if predictor is not None:
            self._predictor = predictor(self.engine, source, self._count)
        else:
            self._predictor = Predictor(
                self.engine,
                start,
                source,
                "validate",
                fields=[*self._task.targets, WINDOW],
                count=self._count,
                objective=Objective(self._task),
                network=features.rest if features else None,
                cached=features.examples if features else None,
                mirrors=may_mirror and experiment.evaluation.mirror,
            )
        changed = self._predictor.changed_outputs
        self._metrics = [each for each in self._task.metrics if each.output not in changed]

    def load(self, state: Checkpoint) -> None:
        """Has `score` use another state. It keeps no reference to that, which may be large."""
        load_for_inference(self.engine, state)
        self.engine.loaded = None

    def score(self, between_batches: Callable[[], None] = lambda: None) -> Scores:
        """Scores the loaded weights. Each example counts once, whatever the batch size."""
        task, activity = self._task, Activity()
        table = ScoreTable(self._count, partial(self.engine.team.gather, patient=True))
        rows = self._judge(between_batches, activity, table)
        indices, losses, of_task, *of_metrics = map(list, zip(*rows, strict=True))
        metrics, loss = task.score(of_task), sum(losses) / len(rows)
        for metric, column in zip(self._metrics, of_metrics, strict=True):
            if metric.name in metrics:
                message = f"the task gives a {metric.name!r} too. Give this one another 'name'."
                raise UserError(message, metric.origin())
            metrics[metric.name] = metric.score(column)
        found = task.further_metrics(of_task, table)
        further = {name: found[name] for name in task.further_names if name in found}
        task.note_caveats(of_task, self._experiment.classes)
        has_loss = self._predictor.has_loss
        ranking = self._ranking([*metrics, *[LOSS] * has_loss, *further])
        if ranking.metric not in metrics:
            metrics[ranking.metric] = further.get(ranking.metric, loss)
        by_index = dict(zip(indices, of_task, strict=True))
        return Scores(
            metrics, len(rows), loss, ranking, by_index, activity, further, has_loss=has_loss
        )

    def detailed(self, scores: Scores) -> Scores:
        """Adds what validation during training has no use for: the interval and worst classes."""
        verdicts = list(scores.verdicts.values())
        classes = self._task.per_class(verdicts, self._experiment.classes)
        worst = sorted((x for x in classes if x.examples), key=lambda x: (x.value, -x.examples))
        further = self._task.further_by_class(verdicts, self._experiment.classes)
        interval = self._task.interval(verdicts)
        return replace(
            scores, interval=interval, worst_classes=tuple(worst), further_by_class=further
        )

    def _judge(
        self, between_batches: Callable[[], None], activity: Activity, table: ScoreTable
    ) -> list[Sequence[Any]]:
        """Runs this worker's examples, and adds them to `activity` and `table`.

        Returns a row for each example of all workers, in order: its index, its loss, the task's
        verdict, and that of each of the task's `metrics`.
        """
        task, own = self._task, list[tuple[Any, ...]]()
        judges = [task.judge, *(metric.judge for metric in self._metrics)]
        for batch in self._predictor.batches("eval", between_batches):
            activity.add(self._experiment.network, batch.channels)
            if (scores := task.class_scores(batch.predictions)) is not None:
                table.add(scores)
            fields = batch.fields | self._stored_fields(batch.indices)
            verdicts = (judge(batch.predictions, fields) for judge in judges)
            own += zip(batch.indices.tolist(), batch.losses.tolist(), *verdicts, strict=True)
        rows = itertools.chain(*self.engine.team.gather(own, patient=True))
        if not (ordered := sorted(rows, key=itemgetter(0))):
            raise UserError("none of the validation examples can be read.")
        return ordered

    def _stored_fields(self, indices: Array) -> NamedArrays:
        """Reads again those targets of some examples that preprocessing has resampled."""
        names = [name for name, kind in self._task.targets.items() if kind.is_resampled]
        if not (names and len(indices)):
            return {as_stored(name): np.empty(0, object) for name in names}
        source = self._source
        examples = [source.read_encoded(each) or source.read(each) for each in indices[:, None]]
        return {as_stored(k): np.concatenate([each[k] for each in examples]) for k in names}

    def _ranking(self, names: list[str]) -> Ranking:
        settings = self._experiment.evaluation
        left_out = {LOSS, *(each.name for each in self._task.metrics)} - {*names}
        chosen = names[0] if settings.metric in left_out else settings.metric or names[0]
        self._task.check_metric(chosen, settings, names)
        scales = {name: self._task.scale_of(name) for name in names}
        return Ranking(chosen, scales, self._task.trivial_metrics(self._experiment.classes))
