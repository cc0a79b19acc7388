"""Updating overriders, with samples of the activations and gradients that they are on."""

from __future__ import annotations

from runner.checkpoint.stored import Checkpoint
from runner.data.order import Shuffled
from runner.data.pipeline import Batch
from runner.experiment.experiment import Experiment
from runner.lazy import Array, Tensor, tf
from runner.net.backward import Tape
from runner.net.context import Mode
from runner.overriders.site import Values
from runner.overriders.updating import update_all
from runner.sessions.base import Session
from runner.training import ema


class Sampler(Session):
    """Runs one tower forward and backward on the next training batch, and learns nothing."""

    def take(self, state: Checkpoint) -> None:
        """Loads `state`, and the batch that it would train on next."""
        self._load(state)
        self._start = None
        self._input.seek(self._session, state.metadata.progress.examples)
        self._feeds = dict(
            zip(self._batch, self._session.run(self._batch, self._input.feeds(1)), strict=True)
        )

    def sample(self, scopes: list[str], changes: dict[str, Array]) -> dict[str, Array]:
        """Returns the inputs of the chains at those `scopes` that get any, after some `changes`."""
        self._saver.assign(self._session, changes)
        return self._session.run({k: self._seen[k] for k in scopes if k in self._seen}, self._feeds)

    def _build(self) -> None:
        experiment, system, weights = self._experiment, self._system, self._values()
        source = experiment.source("train")
        self._input = self._open(source, Shuffled(len(source), system.seed), "train")
        self._batch = Batch(*(each[: system.batch_size_per_gpu] for each in self._input.next()))
        self._seen: dict[str, Tensor] = {}
        mode = Mode(
            lambda each: weights[each.name],
            training=True,
            seed=system.seed,
            position=self._batch.positions[0],
            frozen=experiment.trainer.frozen(self._network),
            watch=self._seen.__setitem__,
        )
        tape = Tape([self._network.nodes], self._batch.images, mode)
        smoothing = experiment.trainer.label_smoothing
        loss = self._task.loss(tape.output, self._batch, label_smoothing=smoothing)
        learners = [each.name for each in experiment.parameters.values() if each.trainable]
        tape.gradients(loss, learners, tf.ones([]))


class Updater:
    """Works on whole states. It opens the training data only if an overrider needs a sample."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._sampler: Sampler | None = None

    def changes(self, state: Checkpoint, progress: float = 1) -> dict[str, Array]:
        """Returns the new value of each variable that an update of all overriders sets."""
        values, attachments = Values(state.entries, state.read), self._experiment.attachments
        sampler = self.sampler_at(state) if needs_samples(self._experiment) else None

        def sample(scope: str) -> Array | None:
            assert sampler is not None
            return sampler.sample([scope], values.changed).get(scope)

        update_all(attachments, values, sample, progress)
        return values.changed | ema.following(values.changed, state.entries)

    def sampler_at(self, state: Checkpoint) -> Sampler:
        """Returns the sampler, with `state` taken."""
        self._sampler = self._sampler or Sampler(self._experiment, state)
        self._sampler.take(state)
        return self._sampler

    def close(self) -> None:
        """Closes the sampler, if one was needed."""
        if self._sampler is not None:
            self._sampler.close()


def needs_samples(experiment: Experiment) -> bool:
    """Tells whether an update must run the network."""
    return any(each.kind != "variable" and each.chain.fits_input for each in experiment.attachments)
