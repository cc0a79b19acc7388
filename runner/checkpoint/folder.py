"""The run folder: what checkpoints are called, and which one `system.checkpoint.load` means."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from runner.checkpoint import bundle, formats, hdf5
from runner.checkpoint.stored import BadCheckpoint, Checkpoint, Record
from runner.errors import Origin, UserError, listing, suggest
from runner.lazy import Array

log = logging.getLogger(__name__)

LATEST = "latest"
_EPOCH = re.compile(r"checkpoint-(\d+)")
_STEP = re.compile(r"step-(\d+)")
_NUMBERED = re.compile(r".*-(\d+)")


class RunFolder:
    """A folder of checkpoints, which need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))

    def files(self) -> dict[str, Path]:
        """Returns the checkpoints by name, such as `checkpoint-3`. runner's own hide others."""
        return self._named(bundle.SUFFIX) | self._named(hdf5.SUFFIX)

    def by_epoch(self) -> dict[float, Path]:
        """Returns the checkpoints that end an epoch, or else those within the first, in order.

        Failing both, it returns TensorFlow's `model.ckpt-<step>` by step: those know no epochs.
        """
        found = _numbered(self.files(), _EPOCH)
        if not found:
            records = self._records().items()
            found = {round(r.progress.epoch, 6): p for p, r in records if _STEP.fullmatch(p.stem)}
        return dict(sorted((found or _numbered(self._named(bundle.SUFFIX), _NUMBERED)).items()))

    def latest(self) -> Checkpoint | None:
        """Returns the most recent good save. runner's own are more recent than TensorFlow's."""
        if records := self._records():
            return formats.read(max(records, key=lambda path: records[path].sequence))
        paths = self._foreign()
        for path in paths[:-1]:
            try:
                return formats.read(path)
            except BadCheckpoint as error:
                log.warning("%s It is passed over.", error)
        # With none left to fall back on, training must not quietly start afresh.
        return formats.read(paths[-1]) if paths else None

    def write(
        self, name: str, names: Collection[str], arrays: Iterable[tuple[str, Array]], record: Record
    ) -> Path:
        """Saves a checkpoint, which becomes the latest."""
        sequence = 1 + max((each.sequence for each in self._records().values()), default=0)
        path = self.path / (name + hdf5.SUFFIX)
        hdf5.write(path, names, arrays, replace(record, sequence=sequence))
        return path

    def _named(self, suffix: str) -> dict[str, Path]:
        paths = sorted(self.path.glob(f"[!.]*{suffix}")) if self.path.is_dir() else []
        return {path.stem: path for path in paths}

    def _foreign(self) -> list[Path]:
        """Returns TensorFlow's checkpoints, the most recent first."""
        files, newest = self._named(bundle.SUFFIX), bundle.newest_in(self.path)
        if files and newest and newest not in files:
            manifest = self.path / bundle.MANIFEST
            log.warning("%s: names %r, which is not there. It is passed over.", manifest, newest)

        def recency(name: str) -> tuple[bool, bool, int]:
            match = _NUMBERED.fullmatch(name)
            return name == newest, name == LATEST, int(match[1]) if match else -1

        return [files[name] for name in sorted(files, key=recency, reverse=True)]

    def _records(self) -> dict[Path, Record]:
        records = {}
        for path in self._named(hdf5.SUFFIX).values():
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
        if path := formats.locate(base):
            return replace(formats.read(path), is_named=True)
    known = [each for place in places for each in place.files()]
    raise UserError(
        f"there is no checkpoint {name!r} in {listing(folders)}. {suggest(name, known)}", origin
    )


def _numbered(files: Mapping[str, Path], pattern: re.Pattern[str]) -> dict[float, Path]:
    return {
        int(match[1]): each for name, each in files.items() if (match := pattern.fullmatch(name))
    }
