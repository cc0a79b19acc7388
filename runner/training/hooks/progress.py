"""What training tells its user."""

from __future__ import annotations

import logging
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from runner.checkpoint.stored import Checkpoint, Metadata
from runner.config.changes import as_override, changes, leaves
from runner.data.fingerprint import Fingerprint
from runner.errors import listing
from runner.experiment import computation
from runner.experiment.sections import SECTIONS
from runner.report.metrics import AMOUNT
from runner.report.progress import meter
from runner.tflex.choice import describe
from runner.training import distillation
from runner.training.hooks.base import Ending, Hook
from runner.training.optimization.schedules import Clock
from runner.training.settings import TrainSettings
from runner.training.trainer import StepResult, Trainer, plateaus_in

log = logging.getLogger(__name__)

_SMOOTHING = 0.9
"""The share of a shown metric that a step keeps."""
_EPOCHS = "system.max_epochs"
_TRAINING_SECTIONS = ("dataset", "model", "train", "compress")
_SYSTEM_KEYS = ("system.seed", "system.batch_size_per_gpu", "system.precision")
"""The settings outside those sections that shape training."""
_INCIDENTAL_KEYS = (
    *("dataset.advice", "dataset.download", "dataset.search_path", "dataset.path.validate"),
    *("dataset.task.metrics", "dataset.task.preprocess.test", "model.description"),
)
"""The settings within them that do not."""


class ProgressBar(Hook):
    """Shows the run's progress, with a moving average of each metric."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._shown = trainer, dict[str, float]()
        nodes = trainer.experiment.network.nodes
        self._other_scales = {k: v for node in nodes for k, v in node.layer.scales.items()}
        self._other_scales |= {distillation.NAME: AMOUNT} if trainer.settings.distill else {}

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
        parts = [f"epoch {progress.shown_epoch:.2f}", f"step {progress.step}"]
        for name, value in self._shown.items():
            scale = self._other_scales.get(name) or task.scale_of(name)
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
    log.info(
        "Going on from %s, at epoch %.4g, step %d.", start, progress.shown_epoch, progress.step
    )
    if then.run and (changed := changes(then.config, now.config)):
        log.info("Changed since then: %s.", _describe(changed))
    if then.run and then.author.action == "train" and then.progress.step:
        _tell_of_rate_jump(trainer, then)
    if then.layout not in ("", now.layout):
        log.info("It ran on %s, and now on %s, which rounds differently.", then.layout, now.layout)
    if then.run and then.arithmetic != now.arithmetic:
        log.info("Another release began this run. This one decodes and rounds differently.")


def explain_idleness(trainer: Trainer, ending: Ending | None) -> None:
    """Says that there is nothing to do, and how to get more done, and what has had no effect."""
    remedy = "raise system.max_epochs or max_steps"
    if ending is not None and trainer.steps_left():
        remedy = ending.remedy
    log.info(
        "Training is already finished, at epoch %.4g and step %d. To go on, %s, or put "
        "reset-num-epochs before train.",
        *(trainer.progress.shown_epoch, trainer.progress.step, remedy),
    )
    start = trainer.engine.loaded
    if start is not None and start.metadata.progress.step == trainer.progress.step:
        _warn_of_ignored_changes(trainer, start)


def _warn_of_ignored_changes(trainer: Trainer, start: Checkpoint) -> None:
    """Names the settings and the data that a finished run has not been trained with."""
    then, now = start.metadata, trainer.engine.full_metadata()
    changed = changes(then.config, now.config) if then.run else {}
    # Where there is a fingerprint, that tells data which has only moved from other data.
    places = ("dataset.path", "dataset.format") if then.data else ()
    ignored = {k: v for k, v in changed.items() if _shapes_training(k) and not k.startswith(places)}
    if ignored:
        log.warning("%s was trained without these changes: %s.", start, _describe(ignored))
    if "system.seed" in ignored:
        log.info("For a run of each seed, give each its own system.search_path.checkpoint.")
    if start.is_named and then.data and now.data:  # Loading has compared any other checkpoint's.
        old, new = Fingerprint.from_data(then.data), Fingerprint.from_data(now.data)
        if not old.has_content_of(new):
            log.warning("%s was trained on other data: %s, and not these %s.", start, old, new)


def _shapes_training(key: str) -> bool:
    """Tells whether a setting can change what a step learns, as a user's own variable may."""
    if (section := key.partition(".")[0]) in SECTIONS and section not in _TRAINING_SECTIONS:
        return key in _SYSTEM_KEYS
    return not key.startswith(_INCIDENTAL_KEYS)


def _tell_of_rate_jump(trainer: Trainer, then: Metadata) -> None:
    """Gives both learning rates, if a longer run or more data puts the schedule elsewhere."""
    step, now = then.progress.epoch / then.progress.step, trainer.progress.epoch
    size, horizon = trainer.step_size, trainer.horizon or math.inf
    if now == then.progress.epoch and leaves(then.config).get(_EPOCHS) == trainer.horizon:
        return
    rate = trainer.rate(now, trainer.after(1).epoch)
    rates: list[float] = []
    with computation.earlier(trainer.experiment, then.config) as old:
        if old is not None:
            schedule, total = old.section(TrainSettings).chosen_schedule, old.system.max_epochs
            for start in (max(0, then.progress.epoch - step), then.progress.epoch):
                clock = Clock(start, start + step, total or math.inf, size, plateaus_in(then))
                rates.append(schedule.rate(clock))
    if len(rates) == 2 and not math.isclose(rates[1], rate, rel_tol=0.1):
        log.info(
            "The learning rate jumps from %.3g to %.3g, its value at epoch %.4g of %g.",
            *(rates[0], rate, trainer.progress.shown_epoch, horizon),
        )


def _describe(changed: Mapping[str, tuple[object, object]]) -> str:
    return listing(
        (f"{key} from {_short(a)} to {_short(b)}" for key, (a, b) in changed.items()), 20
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
