"""The Engine: a network's variables in a graph of their own, and the Session that runs it.

Whoever owns one adds ops within `building`, loads a state within `starting`, and then calls `run`.
"""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

from runner.checkpoint.matching import VariableMatch
from runner.checkpoint.saver import Saver
from runner.checkpoint.stored import CONVERT, Checkpoint, Metadata, checksum
from runner.config import plugins
from runner.data.pipeline import Batches
from runner.data.pipeline.cached import CachedBatches, CachedExamples
from runner.data.pipeline.order import Order
from runner.data.reader import WHOLE, Division, Reader
from runner.data.sources import Source
from runner.data.sources.base import Split
from runner.engine import agreement, loading
from runner.engine.mirror import Mirror
from runner.engine.provenance import Provenance
from runner.engine.relay import Relay
from runner.engine.runtime import Runtime
from runner.experiment import whitening
from runner.experiment.experiment import Experiment
from runner.lazy import Array, Tensor, tf, without_collections
from runner.net.weights import create_variables, stored_specs
from runner.tflex.choice import layout_for
from runner.tflex.layout import HOST
from runner.tflex.workers.team import Team

log = logging.getLogger(__name__)


class Engine:
    """A graph with the variables of an `experiment`'s network, its devices and its input.

    Args:
        is_shared: Whether the workers of a cluster each take a share of the data.
        trained_layers: The layers that train. Workers that share the data then exchange gradients.

    Attributes:
        team: The workers that share the data, or this process alone.
        layout: How a batch is spread over devices and threads.
        mirror: The replicas' copies of all variables.
        replica_weights: Each replica's copy of the network's variables, by name.
        input_devices: Where each tower's part of a batch goes.
        weights: The first replica's, which are the originals.
        variables: Those and any that `building` has added, such as an optimizer's.
        loaded: The checkpoint that was last loaded. Set it to None to free its memory.
        metadata: What a checkpoint of the current state holds besides arrays.
    """

    def __init__(
        self,
        experiment: Experiment,
        *,
        is_shared: bool = False,
        trained_layers: Collection[str] = (),
    ) -> None:
        self.experiment, system = experiment, experiment.system
        self.team = Team.of(system) if is_shared else Team()
        self._trains = bool(trained_layers)
        self._partners = self.team if self._trains else Team()
        is_separable = not any(
            node.overrides_flow or (node.name in trained_layers and node.layer.couples_examples)
            for node in experiment.network.nodes
        )
        self.layout = layout_for(system, self._partners, is_separable=is_separable)
        self.loaded: Checkpoint | None = None
        self.metadata = Metadata()
        self._provenance = Provenance(experiment, self.yaml, trains=self._trains)
        self._batches: Reader | Relay | None = None

    @contextmanager
    def building(self, *, on_towers: bool = False) -> Iterator[None]:
        """Makes the `weights`, lets a block add ops to their graph, and opens the Session.

        Only if those ops run `on_towers` is there more than the first replica.
        """
        system, layout = self.experiment.system, self.layout
        self.input_devices = layout.input_devices if on_towers else [HOST] * layout.towers.count
        with without_collections(), tf.Graph().as_default() as graph:
            self.mirror = Mirror(layout.devices if on_towers else layout.devices[:1])
            self.replica_weights = self.mirror.each(
                lambda _: create_variables(self.experiment.parameters, system.seed)
            )
            self.weights = self.replica_weights[0]
            yield
            self.variables, self._broadcast = self.mirror.originals(), self.mirror.broadcast()
        graph.finalize()
        self._saver = Saver(self.variables)
        self._stored_as = self.variables | stored_specs(self.experiment.parameters)
        session = layout.session(
            graph, trains=self._trains, log_device_placement=system.log_device_placement
        )
        self.session = Runtime(session, self._partners, system, self._batches)

    def read_weights(self, replica: int = 0) -> dict[str, Tensor]:
        """Within `building`, reads each weight of a replica once, for all its towers to share."""
        with tf.device(self.mirror.devices[replica]):
            return {name: each.read_value() for name, each in self.replica_weights[replica].items()}

    def open(
        self,
        source: Source,
        order: Order,
        split: Split,
        fields: Collection[str] = (),
        size: int = 0,
        division: Division = WHOLE,
        cached: CachedExamples | None = None,
    ) -> Reader | Relay:
        """Within `building`, adds the input pipeline.

        Args:
            split: Chooses the preprocessing.
            fields: What its batches have besides the network's inputs.
            size: The examples in a batch, if not the layout's.
            cached: What has been made of the source's examples, to be read in their place.
        """
        experiment, system = self.experiment, self.experiment.system
        size, share = size or self.layout.batch_size, (self.team.index, self.team.count)

        def make() -> Batches | CachedBatches:
            if cached is not None:
                return CachedBatches(cached, order, size=size, share=share)
            return Batches(
                source,
                order,
                experiment.task.recipe(split),
                fields=dict.fromkeys([*experiment.network.inputs, *fields]),
                size=size,
                seed=system.seed,
                threads=system.preprocess.threads,
                skip_bad=experiment.dataset.skip_bad,
                cache=system.preprocess.cache * 2**20,
                share=share,
                keeps_depth=experiment.conventions > 1,
            )

        self._examples, self._provenance.split = len(source), split
        self._batches = (
            Relay(make, division, system) if self.layout.is_remote else Reader(make(), division)
        )
        return self._batches

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Wraps the first `load`. All workers must then agree, and a failure closes the engine."""
        try:
            yield
            if self.team.count > 1:
                facts = {
                    "the number of examples": self._examples,
                    "the step": self.metadata.progress.step,
                    "the variables' checksum": checksum(self.fetch().values()),
                }
                agreement.check(self.team, self.yaml, facts)
        except BaseException:
            self.close()
            raise

    def load(
        self,
        checkpoint: Checkpoint | None,
        *,
        needs_weights: bool = False,
        unused_layers: Collection[str] = (),
    ) -> set[str]:
        """Sets each variable from `checkpoint` if it can, and otherwise to its first value.

        Returns the names of those that the checkpoint had no value for.

        Args:
            needs_weights: Whether it is a mistake for the checkpoint to lack some of the network's.
            unused_layers: Those that will not run, so that it may lack their weights.
        """
        self.loaded, parameters = checkpoint, self.experiment.parameters
        missing = fresh = set(self.variables)
        if checkpoint is not None:
            reshape = self.experiment.system.checkpoint.reshape
            match = VariableMatch(self._stored_as, checkpoint, reshape=reshape)
            if not needs_weights:
                loading.check_classes(checkpoint, self.experiment.classes.names)
            loading.warn_of_absent_plugins(checkpoint, lambda: self.yaml)
            if checkpoint.metadata.author.action == CONVERT and not needs_weights:
                unused_layers = self.experiment.conversion.fresh_layers(self.experiment.network)
            used = {k: each for k, each in parameters.items() if each.layer not in unused_layers}
            loading.check_weights(checkpoint, used, match.problems, are_needed=needs_weights)
            self._provenance.check(checkpoint)
            self._saver.assign(self.session, match.values())
            self.metadata, missing = checkpoint.metadata, set(match.problems)
            fresh = missing | loading.overruled(
                checkpoint, parameters, match.problems, may_update=not needs_weights
            )
        self.metadata = replace(self.metadata, given=loading.arguments(parameters))
        self.initialize(fresh)
        if not needs_weights and (filters := whitening.fitted_filters(self.experiment, fresh)):
            self.assign(filters)
        return missing

    def initialize(self, names: Collection[str]) -> None:
        """Gives some variables their first values."""
        self.session.run([self.variables[name].initializer for name in sorted(names)])
        self._update_copies()

    def assign(self, values: Any) -> None:
        """Sets variables from a mapping of names to arrays, or from a stream of such pairs."""
        self._saver.assign(self.session, values)
        self._update_copies()

    def fetch(self) -> dict[str, Array]:
        """Returns a copy of every variable."""
        return {
            name: array.astype(self._stored_as[name].dtype.as_numpy_dtype, copy=False)
            for name, array in self._saver.fetch(self.session)
        }

    def state(self) -> Checkpoint:
        """Returns that copy as a checkpoint, together with what was loaded and has no use here."""
        arrays = self.fetch()
        if (loaded := self.loaded) is not None:
            arrays |= {name: loaded.read(name) for name in loaded.entries.keys() - arrays}
        # Only a trainer's snapshots claim the present data, since these weights may not know it.
        return Checkpoint.in_memory(arrays, replace(self.full_metadata(), data=self.metadata.data))

    def full_metadata(self) -> Metadata:
        """Returns the `metadata` with the classes, configuration, plug-ins and data filled in."""
        fingerprint = self._provenance.fingerprint
        return replace(
            self.metadata,
            classes=self.experiment.classes.names,
            config=self.yaml,
            plugins=plugins.registered(),
            data=fingerprint.as_data() if fingerprint else self.metadata.data,
        )

    @cached_property
    def yaml(self) -> str:
        """The configuration, as checkpoints hold it."""
        return self.experiment.config.to_yaml()

    def close(self) -> None:
        """Frees the devices, and the threads that read data."""
        self.session.close()
        if self._batches is not None and self._batches.skipped:
            log.warning("bad examples that were skipped: %d.", len(self._batches.skipped))

    def _update_copies(self) -> None:
        if self._broadcast:
            self.session.run(self._broadcast)


def completed(experiment: Experiment, start: Checkpoint | None) -> Checkpoint:
    """Returns `start`, or else the configured checkpoint, with first values for what it lacks."""
    start, engine = start or experiment.checkpoint(), Engine(experiment)
    with engine.building():
        pass
    with closing(engine):
        engine.load(start)
        return engine.state()
