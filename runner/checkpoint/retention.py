"""Decides which of a run's periodic checkpoints to delete.

Only the `checkpoint-*` and `step-*` files that runner wrote under that very name in this run can
go. One that `system.checkpoint.load` names is spared, and so are the saves before it.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runner.checkpoint.stored import Metadata
from runner.config.system import Saving


def expired(saved: Mapping[Path, Metadata], saving: Saving) -> list[Path]:
    """Returns the checkpoints to delete: all but the newest `saving.keep`.

    The first checkpoint after each `saving.keep_every_hours` of training is spared too.
    """
    if saving.keep is None:
        return []
    paths = sorted(saved, key=lambda path: saved[path].sequence)
    firsts: dict[float, Path] = {}
    if hours := saving.keep_every_hours:
        for path in paths:
            # Training time is used because, unlike file times, no copy or pause changes it.
            if period := saved[path].seconds // (3600 * hours):
                firsts.setdefault(period, path)
    return [path for path in paths[: -saving.keep] if path not in firsts.values()]
