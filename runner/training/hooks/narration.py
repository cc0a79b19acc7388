"""What training tells its user."""

from __future__ import annotations

import logging
import textwrap
from collections.abc import Mapping

from runner.checkpoint.stored import Checkpoint, Metadata, Progress
from runner.config.changes import as_override, changes
from runner.errors import listing
from runner.report.metrics import spelt
from runner.training.settings import TrainSettings

log = logging.getLogger(__name__)


def announce(trainer: TrainSettings, start: Checkpoint | None, metadata: Metadata) -> None:
    """Says which defaults are used, where the run goes on from, and what has changed since."""
    if defaults := trainer.defaults_used():
        log.info("Using the default %s.", " and ".join(defaults))
    if start is None:
        return
    progress, stored = metadata.progress, start.metadata
    log.info("Going on from %s, at epoch %.4g, step %d.", start, progress.epoch, progress.step)
    if stored.run and (changed := changes(stored.config, metadata.config)):
        notes = [f"{key} from {_short(a)} to {_short(b)}" for key, (a, b) in changed.items()]
        log.info("Changed since then: %s.", listing(notes, 20))
    if stored.layout not in ("", metadata.layout):
        log.info(
            "It ran on %s, and now on %s, which rounds differently.", stored.layout, metadata.layout
        )


def explain_idleness(progress: Progress, *, has_stopped_early: bool) -> None:
    """Says that there is nothing to do, and how to get more done."""
    remedy = "train.early_stopping" if has_stopped_early else "system.max_epochs or max_steps"
    log.info(
        "Training is already finished, at epoch %.4g and step %d. To go on, raise %s, or put "
        "reset-num-epochs before train.",
        *(progress.epoch, progress.step, remedy),
    )


def status(progress: Progress, metrics: Mapping[str, float]) -> str:
    """Describes the run in a line."""
    parts = (f"{name} {spelt(name, value, decimals=1)}" for name, value in metrics.items())
    return ", ".join((f"epoch {progress.epoch:.2f}", f"step {progress.step}", *parts))


def _short(value: object) -> str:
    text = as_override(value)
    return text if " " not in text else textwrap.shorten(text, 60, placeholder="...")
