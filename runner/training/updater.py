"""Updating overriders, with samples of the activations and gradients that they are on."""

from __future__ import annotations

from runner.checkpoint import averages
from runner.checkpoint.stored import Checkpoint
from runner.engine.engine import Engine
from runner.experiment.experiment import Experiment
from runner.lazy import Array, Tensor, tf
from runner.overriders.site import HostValues
from runner.overriders.updating import update_all
from runner.tflex.workers.cluster import Cluster
from runner.training.step import TrainingStep


class Sampler:
    """Shows what overriders would get in training's next step, on its first tower."""

    def __init__(self, experiment: Experiment) -> None:
        self.engine = Engine(experiment)
        self._seen: dict[str, Tensor] = {}
        with self.engine.building():
            step = TrainingStep(self.engine, workers=len(Cluster.find(experiment.system)))
            self._input = step.input
            part = self._input.parts()[0]
            self._batch = tf.nest.flatten(part)
            step.differentiate(step.read_variables(), step.mixed(part), self._watch)

    def take(self, state: Checkpoint) -> None:
        """Loads `state`, and holds the batch that it would train on next."""
        self.engine.load(state)
        self.engine.loaded = None
        self._input.seek(self.engine.session, state.metadata.progress.examples)
        arrays = self.engine.session.run(self._batch, self._input.feeds(1))
        self._feeds = dict(zip(self._batch, arrays, strict=True))

    def sample(self, scopes: list[str], changes: dict[str, Array]) -> dict[str, Array]:
        """Sets some variables, and returns the inputs of the overriders at those `scopes`.

        A scope that gets no input, such as a gradient in a frozen layer, is left out.
        """
        self.engine.assign(changes)
        fetches = {scope: self._seen[scope] for scope in scopes if scope in self._seen}
        return self.engine.session.run(fetches, self._feeds)

    def _watch(self, scope: str, x: Tensor) -> None:
        self._seen.setdefault(scope, tf.cast(x, tf.float32))


class Updater:
    """Updates the overriders of any state. It opens the training data only if one needs it."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._sampler: Sampler | None = None

    def changes(self, state: Checkpoint, progress: float = 1) -> dict[str, Array]:
        """Returns the new value of each variable that an update of all overriders sets."""
        values, attachments = HostValues(state.read), self._experiment.attachments
        sampler = self.sampler_at(state) if needs_samples(self._experiment) else None

        def sample(scope: str) -> Array | None:
            assert sampler is not None
            return sampler.sample([scope], values.changed).get(scope)

        update_all(attachments, values, sample, progress)
        return values.changed | averages.following(values.changed, state.entries)

    def sampler_at(self, state: Checkpoint) -> Sampler:
        """Returns the sampler, with `state` taken."""
        self._sampler = self._sampler or Sampler(self._experiment)
        self._sampler.take(state)
        return self._sampler

    def close(self) -> None:
        """Closes the sampler, if one was needed."""
        if self._sampler is not None:
            self._sampler.engine.close()


def needs_samples(experiment: Experiment) -> bool:
    """Tells whether an update must run the network."""
    return any(each.kind != "variable" and each.chain.fits_input for each in experiment.attachments)
