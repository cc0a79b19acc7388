"""What the sessions share: a graph, its devices and variables, and loading their state."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import cached_property, partial
from typing import ClassVar, TypeVar

from runner.checkpoint.matching import VariableMatch
from runner.checkpoint.saver import Saver
from runner.checkpoint.stored import Checkpoint, Metadata, checksum
from runner.config.audit import audit
from runner.config.config import Config
from runner.data.order import Order
from runner.data.pipeline import Batches
from runner.data.preprocess.recipe import Purpose
from runner.data.sources import Source
from runner.engine import agreement, loading
from runner.engine.relay import Relay
from runner.engine.runtime import Runtime
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS
from runner.lazy import Tensor, tf, v1
from runner.net.weights import create_variables
from runner.tflex.choice import layout_for
from runner.tflex.team import Team
from runner.training import ema, scaling

log = logging.getLogger(__name__)

S = TypeVar("S", bound="Session")


class Session:
    """A network's variables in a graph of their own, set as `system.checkpoint.load` says.

    Use it in a `with` block, or `close` it.

    Args:
        start: Another session's `state`, to take the place of that checkpoint.

    Raises:
        UserError: The configuration, data or checkpoint has a mistake.
    """

    _needs_checkpoint: ClassVar[bool] = False
    """Whether it is a mistake to find no checkpoint, or one that lacks some weights."""
    _is_shared: ClassVar[bool] = False
    """Whether the workers of a cluster each take a share of the data."""
    _learns_together: ClassVar[bool] = False
    """Whether their graphs exchange tensors, too."""

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        experiment = _checked(config) if isinstance(config, Config) else config
        self._start = start or experiment.checkpoint(required=self._needs_checkpoint)
        if self._needs_checkpoint:
            experiment = experiment.as_trained(self._start)
        self._experiment, self._network = experiment, experiment.network
        self._system, self._task = experiment.system, experiment.task
        self._metadata = Metadata()
        self._batches: Batches | Relay | None = None
        self._team = Team.of(self._system) if self._is_shared else Team()
        partners = self._team if self._learns_together else Team()
        self._layout = layout_for(self._system, partners, is_separable=self._is_separable())
        with tf.Graph().as_default() as graph:
            self._weights = create_variables(experiment.parameters, self._system.seed)
            self._build()
            self._variables = {each.op.name: each for each in v1.global_variables()}
        graph.finalize()
        self._saver = Saver(self._variables)
        session = self._layout.session(
            graph, log_device_placement=self._system.log_device_placement
        )
        self._session = Runtime(session, partners, self._system, self._batches)
        try:
            self._load(self._start)
            if self._team.count > 1:
                agreement.check(self._team, self._yaml, self._facts())
        except BaseException:
            self.close()
            raise

    def __enter__(self: S) -> S:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Frees the devices, and the threads that read data."""
        self._session.close()
        if self._batches is not None and self._batches.skipped:
            log.warning("bad examples that were skipped: %d.", len(self._batches.skipped))

    def state(self) -> Checkpoint:
        """Returns a copy of every variable, which another session can start from.

        What this session loaded and has no use for, such as an optimizer's state, is passed on.
        """
        arrays = dict(self._saver.fetch(self._session))
        if self._start is not None:
            arrays |= {name: self._start.read(name) for name in self._start.entries.keys() - arrays}
        return Checkpoint.in_memory(arrays, self._current_metadata())

    def _is_separable(self) -> bool:
        """Tells whether this session's examples have no effect on others of their batch."""
        return not any(node.overrides_flow for node in self._network.nodes)

    def _build(self) -> None:
        """Adds this kind of session's ops to the default graph."""

    def _open(self, source: Source, order: Order, purpose: Purpose) -> Batches | Relay:
        """Adds the input to the default graph."""
        make = partial(
            Batches,
            source,
            order,
            self._task.recipe(purpose),
            size=self._layout.batch_size,
            seed=self._system.seed,
            threads=self._system.preprocess.num_threads,
            skip_bad=self._experiment.dataset.skip_bad,
            cache=self._system.preprocess.cache * 2**20,
            share=(self._team.index, self._team.count),
        )
        self._examples = len(source)
        self._batches = Relay(make, self._system) if self._layout.is_remote else make()
        return self._batches

    def _facts(self) -> dict[str, object]:
        """Returns what the workers of a cluster must have in common, besides their settings."""
        return {
            "the number of examples": self._examples,
            "the step": self._metadata.progress.step,
            "the variables' checksum": checksum(x for _, x in self._saver.fetch(self._session)),
        }

    def _values(self) -> dict[str, Tensor]:
        """Reads each weight once, for all towers to share."""
        return {name: variable.read_value() for name, variable in self._weights.items()}

    def _current_metadata(self) -> Metadata:
        return replace(self._metadata, classes=self._experiment.classes.names, config=self._yaml)

    @cached_property
    def _yaml(self) -> str:
        return self._experiment.config.to_yaml()

    def _load(self, checkpoint: Checkpoint | None) -> None:
        """Sets each variable from `checkpoint` if it can, and otherwise to its first value."""
        self._start, fresh = checkpoint, set(self._variables)
        parameters = self._experiment.parameters
        if checkpoint is not None:
            match = VariableMatch(
                self._variables, checkpoint, reshape=self._system.checkpoint.reshape
            )
            self._judge(checkpoint, match.problems)
            self._saver.assign(self._session, match.values())
            self._metadata = checkpoint.metadata
            fresh = loading.overruled(checkpoint, parameters, match.problems).union(match.problems)
        self._metadata = replace(self._metadata, given=loading.arguments(parameters))
        self._initialize(fresh)

    def _initialize(self, names: set[str]) -> None:
        self._session.run([self._variables[name].initializer for name in sorted(names)])

    def _is_optimizers(self, name: str) -> bool:
        return not (name in self._weights or ema.is_state(name) or scaling.is_state(name))

    def _judge(self, checkpoint: Checkpoint, problems: dict[str, str]) -> None:
        """Refuses a checkpoint that does not fit the model, or says what is made of it."""
        if not self._needs_checkpoint:
            loading.check_classes(checkpoint, self._experiment.classes.names)
        parameters = self._experiment.parameters.items()
        weights = [problems[name] for name, p in parameters if name in problems and not p.state]
        loading.check_weights(checkpoint, weights, are_needed=self._needs_checkpoint)
        has_trained = checkpoint.metadata.progress.examples
        if has_trained and not weights and any(map(self._is_optimizers, problems)):
            log.warning("%s lacks state for this optimizer, so that starts afresh.", checkpoint)


def _checked(config: Config) -> Experiment:
    experiment = Experiment(config)
    experiment.check()
    audit(experiment.readers, SECTIONS)
    return experiment
