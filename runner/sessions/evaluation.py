"""The `eval` section."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from runner.checkpoint.folder import RunFolder
from runner.config.settings import Settings, group, setting
from runner.config.types import Count, Index
from runner.errors import UserError, listing


class EpochRange(Settings):
    """`eval.range`."""

    first: Index = setting(0, "The first epoch.", key="from")
    to: int | None = setting(0, "The last epoch. 0 or less is no bound.")
    step: Count = setting(1, "Take every n-th of all the checkpoints, before the bounds apply.")

    def pick(self, folders: Sequence[str]) -> dict[float, Path]:
        """Returns the checkpoints in this range by epoch, from the first folder that has any."""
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


class Evaluation(Settings):
    """How checkpoints are scored."""

    range: EpochRange = group("The checkpoints that `eval-all` scores.")
