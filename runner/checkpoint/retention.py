"""Which of a run's periodic checkpoints may go."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from runner.checkpoint.stored import Record
from runner.config.system import Saving


def expired(records: Mapping[Path, Record], saving: Saving) -> list[Path]:
    """Returns all but the last `keep`, sparing the first one after each `keep_every_hours`."""
    if saving.keep is None:
        return []
    paths = sorted(records, key=lambda path: records[path].sequence)
    firsts: dict[float, Path] = {}
    if hours := saving.keep_every_hours:
        for path in paths:
            # Time spent in training, unlike the clock's, is the same after any copy or pause.
            if period := records[path].seconds // (3600 * hours):
                firsts.setdefault(period, path)
    return [path for path in paths[: -saving.keep] if path not in firsts.values()]
