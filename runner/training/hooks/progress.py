"""What training tells its user."""

from __future__ import annotations

import logging
import math
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from runner.config.changes import as_override, changes
from runner.errors import listing
from runner.report.progress import meter
from runner.tflex.choice import describe
from runner.training.hooks.base import Ending, Hook
from runner.training.trainer import StepResult, Trainer

log = logging.getLogger(__name__)

_SMOOTHING = 0.9
"""The share of a shown metric that a step keeps."""


class ProgressBar(Hook):
    """Shows the run's progress, with a moving average of each metric."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._shown = trainer, dict[str, float]()
        nodes = trainer.experiment.network.nodes
        self._layer_scales = {k: v for node in nodes for k, v in node.layer.scales.items()}

    @contextmanager
    def active(self) -> Iterator[None]:
        trainer, steps = self._trainer, self._trainer.steps_left()
        total = None if math.isinf(steps) else trainer.after(int(steps)).examples
        with meter("train", total, done=trainer.progress.examples, keep=True) as self._meter:
            yield

    def after_steps(self, results: Sequence[StepResult]) -> None:
        for *_, metrics in results:
            shown = self._shown
            self._shown = {k: v + _SMOOTHING * (shown.get(k, v) - v) for k, v in metrics.items()}
        self._meter.advance(len(results) * self._trainer.step_size, self.status())

    def status(self) -> str:
        """Describes the run in a line."""
        progress, task = self._trainer.progress, self._trainer.experiment.task
        parts = [f"epoch {progress.epoch:.2f}", f"step {progress.step}"]
        for name, value in self._shown.items():
            scale = self._layer_scales.get(name) or task.scale_of(name)
            parts.append(f"{name} {scale.format(value, decimals=1)}")
        return ", ".join(parts)


def announce(trainer: Trainer) -> None:
    """Names the devices and the defaults, where the run goes on from, and what has changed."""
    devices = describe(trainer.engine.layout)
    log.info("Training on %s, with %d examples a step.", devices, trainer.step_size)
    if defaults := trainer.settings.defaults_used():
        log.info("Using the default %s.", " and ".join(defaults))
    _warn_of_unlearnt_outputs(trainer)
    if (start := trainer.engine.loaded) is None:
        return
    progress, then, now = trainer.progress, start.metadata, trainer.engine.full_metadata()
    log.info("Going on from %s, at epoch %.4g, step %d.", start, progress.epoch, progress.step)
    if then.run and (changed := changes(then.config, now.config)):
        notes = [f"{key} from {_short(a)} to {_short(b)}" for key, (a, b) in changed.items()]
        log.info("Changed since then: %s.", listing(notes, 20))
    if then.layout not in ("", now.layout):
        log.info("It ran on %s, and now on %s, which rounds differently.", then.layout, now.layout)
    if then.run and then.arithmetic != now.arithmetic:
        log.info("Another release began this run. This one decodes and rounds differently.")


def explain_idleness(trainer: Trainer, ending: Ending | None) -> None:
    """Says that there is nothing to do, and how to get more done."""
    remedy = "raise system.max_epochs or max_steps"
    if ending is not None and trainer.steps_left():
        remedy = ending.remedy
    log.info(
        "Training is already finished, at epoch %.4g and step %d. To go on, %s, or put "
        "reset-num-epochs before train.",
        *(trainer.progress.epoch, trainer.progress.step, remedy),
    )


def _warn_of_unlearnt_outputs(trainer: Trainer) -> None:
    """Names each output that has weights of its own, which no loss depends on."""
    experiment, network = trainer.experiment, trainer.experiment.network
    learnt = network.leading_to(experiment.task.outputs_learnt(experiment.classes))
    idle = {p.layer for p in experiment.parameters.values() if p.trainable} - learnt
    for name in network.outputs:
        if layers := network.leading_to([name]) & idle - trainer.settings.frozen(network):
            log.warning(
                "no loss reads the output %r, so %s will not learn. Add a term to "
                "dataset.task.objective, such as {type: squared_error, output: %s}.",
                *(name, listing(sorted(layers), 3), name),
            )


def _short(value: object) -> str:
    text = as_override(value)
    return text if " " not in text else textwrap.shorten(text, 60, placeholder="...")
