"""Computing the leading frozen layers once, where they would see the same images again."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection
from contextlib import closing

from runner.checkpoint.stored import Checkpoint, Metadata
from runner.data.fields import IMAGE, WINDOW, Field, Values
from runner.data.pipeline.cached import CachedExamples
from runner.data.sources.base import Source, Split
from runner.engine.engine import Engine
from runner.engine.inference import Predictor
from runner.experiment.experiment import Experiment
from runner.net.network import Network
from runner.net.passes.frozen import without_frozen_front

log = logging.getLogger(__name__)


class FeatureCache:
    """What the leading frozen layers make of each example of a split. `of` makes one.

    Attributes:
        rest: The network after those layers.
        examples: Its inputs and the task's targets. They are all masked until `fill` has run.
    """

    def __init__(self, experiment: Experiment, split: Split, source: Source, rest: Network) -> None:
        self._experiment, self._split, self._source, self.rest = experiment, split, source, rest
        self._is_filled = False
        self.examples = CachedExamples(_fields(experiment, source, rest), len(source))

    @classmethod
    def of(
        cls, experiment: Experiment, split: Split, frozen: Collection[str], megabytes: float
    ) -> FeatureCache | None:
        """Returns an empty cache, or None if it would save nothing or take over `megabytes`."""
        if not (frozen and megabytes):
            return None
        network, source = experiment.network, experiment.source(split)
        overridden = {each.layer for each in experiment.parameters.values() if each.state}
        rest = without_frozen_front(network, frozen, overridden)
        front = _front(network, rest)
        if not (rest.nodes and any(node.layer.has_state for node in front.nodes)):
            return None
        if experiment.task.recipe(split).is_random(source):
            log.info(
                "The frozen layers run in every epoch, since dataset.task.preprocess.%s is random.",
                split,
            )
            return None
        needed = CachedExamples.bytes_for(_fields(experiment, source, rest), len(source)) / 2**20
        if needed > megabytes:
            log.info(
                "The frozen layers run in every epoch. To keep their outputs for the %s split, "
                "raise train.feature_cache to %d.",
                *(split, needed + 1),
            )
            return None
        return cls(experiment, split, source, rest)

    def fill(
        self, state: Callable[[], Checkpoint], between_batches: Callable[[], None] = lambda: None
    ) -> None:
        """Runs the frozen layers of a `state` over all examples, unless that has been done.

        It takes them in the source's order, so a run that resumes gets the very same numbers.
        """
        if self._is_filled:
            return
        experiment, front = self._experiment, _front(self._experiment.network, self.rest)
        read = state().read
        weights = {name: read(name) for name in experiment.parameters}
        engine = Engine(experiment)
        predictor = Predictor(
            engine,
            Checkpoint.in_memory(weights, Metadata()),
            self._source,
            self._split,
            fields=[name for name in self.examples.arrays if name not in front.outputs],
            network=front,
        )
        log.info("Running the frozen layers once, on %d images.", len(self._source))
        with closing(engine):
            for batch in predictor.batches("frozen layers", between_batches):
                self.examples.store(batch.indices, batch.predictions | batch.fields)
        self._is_filled = True


def _front(network: Network, rest: Network) -> Network:
    """Returns the part of `network` whose outputs `rest` starts from."""
    return network.up_to(*(name for name in rest.inputs if name not in network.inputs))


def _fields(experiment: Experiment, source: Source, rest: Network) -> dict[str, Field]:
    """Returns what an example must have for `rest` to be trained or scored on it."""
    stored = {k: each.followed(experiment.task.input_size) for k, each in source.fields.items()}
    stored |= {IMAGE: Values(rest.shapes[IMAGE]), WINDOW: Values((4,))}
    names = (*rest.inputs, *experiment.task.targets, WINDOW)
    return {name: stored.get(name) or Values(rest.shapes[name]) for name in names}
