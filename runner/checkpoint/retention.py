"""Which of a run's periodic checkpoints may go."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runner.checkpoint.stored import Metadata
from runner.config.system import Saving


def expired(saved: Mapping[Path, Metadata], saving: Saving) -> list[Path]:
    """Returns all but the last `keep`, sparing the first one after each `keep_every_hours`."""
    if saving.keep is None:
        return []
    paths = sorted(saved, key=lambda path: saved[path].sequence)
    firsts: dict[float, Path] = {}
    if hours := saving.keep_every_hours:
        for path in paths:
            # Time spent in training, unlike the clock's, is the same after any copy or pause.
            if period := saved[path].seconds // (3600 * hours):
                firsts.setdefault(period, path)
    return [path for path in paths[: -saving.keep] if path not in firsts.values()]
