"""The run folder: what checkpoints are called, and which one `system.checkpoint.load` means."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from runner.checkpoint import hdf5
from runner.checkpoint.stored import BadCheckpoint, Checkpoint, Record
from runner.errors import Origin, UserError, listing, suggest
from runner.lazy import Array

log = logging.getLogger(__name__)

LATEST = "latest"
_EPOCH = re.compile(r"checkpoint-(\d+)")
_STEP = re.compile(r"step-(\d+)")


class RunFolder:
    """A folder of checkpoints, which need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))

    def files(self) -> dict[str, Path]:
        """Returns the checkpoints by name, such as `checkpoint-3`."""
        paths = sorted(self.path.glob(f"[!.]*{hdf5.SUFFIX}")) if self.path.is_dir() else []
        return {path.stem: path for path in paths}

    def by_epoch(self) -> dict[float, Path]:
        """Returns the checkpoints that end an epoch, or else those within the first, in order."""
        files = self.files()
        found: dict[float, Path] = {
            int(match[1]): path for name, path in files.items() if (match := _EPOCH.fullmatch(name))
        }
        if not found:
            records = self._records().items()
            found = {round(r.progress.epoch, 6): p for p, r in records if _STEP.fullmatch(p.stem)}
        return dict(sorted(found.items()))

    def latest(self) -> Checkpoint | None:
        """Returns the most recent good save."""
        records = self._records()
        return hdf5.read(max(records, key=lambda path: records[path].sequence)) if records else None

    def write(
        self, name: str, names: Collection[str], arrays: Iterable[tuple[str, Array]], record: Record
    ) -> Path:
        """Saves a checkpoint, which becomes the latest."""
        sequence = 1 + max((each.sequence for each in self._records().values()), default=0)
        path = self.path / (name + hdf5.SUFFIX)
        hdf5.write(path, names, arrays, replace(record, sequence=sequence))
        return path

    def _records(self) -> dict[Path, Record]:
        records = {}
        for path in self.files().values():
            try:
                records[path] = hdf5.read_record(path)
            except BadCheckpoint as error:
                log.warning("%s It is passed over.", error)
        return records


def find(load: str | None, folders: Sequence[str], origin: Origin) -> Checkpoint | None:
    """Returns the checkpoint that `load` means, from the first of `folders` that has it.

    That is None if loading is off, or if `latest` is asked for and there is none yet.
    """
    if load is None:
        return None
    places = list(map(RunFolder, folders))
    if load.lower() == LATEST:
        return next(filter(None, (place.latest() for place in places)), None)
    name = f"checkpoint-{int(load)}" if load.isdecimal() else os.path.expanduser(load)
    for base in (*(place.path / name for place in places), Path(name)):
        for path in (Path(f"{base}{hdf5.SUFFIX}"), base):
            if os.path.isfile(path):
                return replace(hdf5.read(path), is_named=True)
    known = [each for place in places for each in place.files()]
    raise UserError(
        f"there is no checkpoint {name!r} in {listing(folders)}. {suggest(name, known)}", origin
    )
