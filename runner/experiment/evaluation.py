"""The `eval` section."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from runner.checkpoint import formats
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.stored import BadCheckpoint, Checkpoint
from runner.config.settings import Settings, group, setting
from runner.config.types import Count, Index
from runner.data.fields import IMAGE, LABEL_SET, LABELS
from runner.errors import UserError, listing
from runner.net.network import Network
from runner.tasks import Task

log = logging.getLogger(__name__)


class EpochRange(Settings):
    """`eval.range`."""

    first: Index = setting(0, "The first epoch.", key="from")
    to: int | None = setting(0, "The last epoch. 0 or less is no bound.")
    step: Count = setting(1, "Take every n-th of all the checkpoints, before the bounds apply.")

    def read_all(self, folders: Sequence[str]) -> Iterator[tuple[float, Checkpoint]]:
        """Yields (epoch, checkpoint) for this range, skipping damaged ones unless all are."""
        paths, failures = self._pick(folders), 0
        for epoch, path in paths.items():
            try:
                yield epoch, formats.read(path).verify()
            except BadCheckpoint as error:
                if (failures := failures + 1) == len(paths):
                    raise
                log.warning("%s It is passed over.", error)

    def _pick(self, folders: Sequence[str]) -> dict[float, Path]:
        """Returns the files in this range by epoch, from the first of `folders` that has any."""
        paths = next(filter(None, (RunFolder(each).by_epoch() for each in folders)), {})
        if not paths:
            raise UserError(
                f"there is no checkpoint-<epoch> in {listing(folders)}. Run train first."
            )
        last = self.to if self.to and self.to > 0 else float("inf")
        epochs = [epoch for epoch in list(paths)[:: self.step] if self.first <= epoch <= last]
        if not epochs:
            message = (
                f"eval.range leaves out every checkpoint. The epochs are {listing(paths, 20)}."
            )
            raise UserError(message, self.origin())
        return {epoch: paths[epoch] for epoch in epochs}


class EvalSettings(Settings):
    """How checkpoints are scored."""

    range: EpochRange = group("The checkpoints that `eval-all` scores.")
    metric: str | None = setting(
        None,
        "What picks the best checkpoint, stops early and scores a trial: a metric's name, such as "
        "loss or macro_f1. By default, the task's first.",
    )
    ema: bool = setting(True, "Use the moving average of the weights, where training kept one.")
    mirror: bool = setting(
        False, "Score the mean of the network's outputs for each image and for its mirror image."
    )
    model: str | None = setting(
        None, "An exported file, which `eval` then scores in its own runtime, with no checkpoint."
    )

    def check_task(self, task: Task) -> None:
        """Raises a UserError if `mirror` is set for a `task` whose answer has places in it."""
        if self.mirror and not set(task.learns) <= {LABELS, LABEL_SET}:
            raise UserError(
                f"eval.mirror is for the labels of whole images, and the task learns "
                f"{listing(task.learns)}. Set it to false.",
                self.origin("mirror"),
            )

    def check_layers(self, network: Network) -> None:
        """Raises a UserError if `mirror` is set, and a further input or an output has places."""
        shapes = {name: network.output_shape(name) for name in network.outputs}
        shapes |= {name: network.shapes[name] for name in network.inputs if name != IMAGE}
        if self.mirror and (maps := [name for name, shape in shapes.items() if len(shape) > 1]):
            raise UserError(
                f"eval.mirror is for the labels of whole images, and cannot mirror {maps[0]!r}. "
                "Set it to false.",
                self.origin("mirror"),
            )

    def refuse_model(self, subject: str) -> None:
        """Raises a UserError if `model` is set, for a `subject` that scores only checkpoints."""
        if self.model:
            raise UserError(
                f"eval.model is for the action eval, and {subject} scores checkpoints. Set "
                "eval.model=null before it.",
                self.origin("model"),
            )
