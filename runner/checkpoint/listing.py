"""The table of the `checkpoints` action. Making it needs no TensorFlow.

It reads each of runner's files whole to check it, and leaves TensorFlow's own unchecked.
"""

from __future__ import annotations

import glob
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from runner.checkpoint import formats
from runner.checkpoint.folder import RunFolder
from runner.checkpoint.formats import bundle, tflex_files
from runner.checkpoint.stored import Metadata, first_bytes
from runner.errors import UserError
from runner.report.metrics import AMOUNT, FRACTION
from runner.report.tables import Table

log = logging.getLogger(__name__)


def table(folder: RunFolder) -> Table:
    """Verifies each checkpoint and returns a row for it. runner's own are in the order saved."""
    files, saved = folder.files(), folder.metadata_by_file()
    names = sorted(files, key=lambda k: (saved.get(files[k], Metadata()).sequence, len(k), k))
    rows = []
    for name in names:
        with suppress(FileNotFoundError):  # A live trainer has just deleted it.
            size = sum(each.stat().st_size for each in _files_of(files[name]))
            metadata, verdict = _examine(files[name])
            epoch, step, metric = _figures(metadata or saved.get(files[name]))
            rows.append((name, epoch, step, size, metric, verdict))
    return Table(("checkpoint", "epoch", "step", "bytes", "metric", "state"), rows)


def _files_of(path: Path) -> list[Path]:
    if path.suffix == bundle.SUFFIX:
        return list(path.parent.glob(f"{glob.escape(path.stem)}.*"))
    if path.suffix == tflex_files.PICKLED:
        return tflex_files.parts_of(path.with_name(tflex_files.name_of(path)))
    return [path]


def _examine(path: Path) -> tuple[Metadata | None, str]:
    """Reads a checkpoint. Returns its metadata, if any, and the text of the `state` column."""
    try:
        if path.suffix == bundle.SUFFIX:
            first_bytes(path)
            return None, "TensorFlow's, not checked"
        return formats.read(path).verify().metadata, "ok"
    except UserError as error:
        log.warning("%s", error)
        return None, "unreadable"


def _figures(metadata: Metadata | None) -> tuple[Any, ...]:
    """Returns the epoch, the step, and the score if validation ran at exactly that step."""
    if metadata is None:
        return None, None, None
    progress, found = metadata.progress, metadata.validation
    metric = None
    if found.scores and found.examples == progress.examples:
        scale = FRACTION if found.percentage else AMOUNT
        metric = f"{found.metric} {scale.format(found.scores[found.metric])}"
    return round(progress.shown_epoch, 2) if progress.examples else None, progress.step, metric
