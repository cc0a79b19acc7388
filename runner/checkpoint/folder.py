"""Lists the checkpoints in a run's folder, and finds the one that `system.checkpoint.load` means.

Training names its saves `checkpoint-<epoch>` at the end of an epoch, and `step-<step>` within one.
A folder may also hold checkpoints that TensorFlow or the original tflex wrote.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner.checkpoint import formats
from runner.checkpoint.formats import bundle, hdf5, tflex_files
from runner.checkpoint.stored import BadCheckpoint, Checkpoint, Metadata
from runner.errors import Origin, UserError, listing, suggest

log = logging.getLogger(__name__)

LATEST = "latest"
BEST = "best"
CONVERTED = "converted"
EPOCH = re.compile(r"checkpoint-(\d+)")
STEP = re.compile(r"step-(\d+)")
_NUMBERED = re.compile(r".*-(\d+)")
_TFLEX = re.compile(r"model-(\d+)")


class RunFolder:
    """A folder of checkpoints, which need not exist yet."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(os.path.expanduser(path))

    def files(self) -> dict[str, Path]:
        """Maps each checkpoint's name, such as `checkpoint-3`, to one of its files."""
        parts = reversed(self._named(tflex_files.PICKLED).values())
        pickled = {tflex_files.name_of(path): path for path in parts if _has_content(path)}
        found = self._named(hdf5.SUFFIX)
        # tflex creates its file before writing to it, so an empty one is not a checkpoint yet.
        found = {k: v for k, v in found.items() if not _TFLEX.fullmatch(k) or _has_content(v)}
        return pickled | self._named(bundle.SUFFIX) | found

    def metadata_by_file(self) -> dict[Path, Metadata]:
        """Returns the metadata of runner's checkpoints, skipping renamed and unreadable ones."""
        saved = {}
        for path in self._named(hdf5.SUFFIX).values():
            with suppress(UserError):
                if (metadata := hdf5.read_metadata(path)).name == path.stem:
                    saved[path] = metadata
        return saved

    def by_epoch(self) -> dict[float, Path]:
        """Returns the end-of-epoch checkpoints by epoch, in order.

        If there are none, it returns the `step-<step>` ones by fractional epoch. Failing those too,
        it returns numbered ones such as `model.ckpt-<step>` by step, since they record no epoch.
        """
        found = _numbered(self.files(), EPOCH)
        if not found:
            saved = self.metadata_by_file().items()
            found = {round(r.progress.epoch, 6): p for p, r in saved if STEP.fullmatch(p.stem)}
        return dict(sorted((found or _numbered(self.files(), _NUMBERED)).items()))

    def latest(self) -> Checkpoint | None:
        """Returns the most recent undamaged checkpoint, or None if the folder has no checkpoint.

        Raises:
            BadCheckpoint: All of them are damaged. Training must not silently start afresh then.
        """
        files, errors = self.files(), []
        for path in self._by_recency(files):
            try:
                found = formats.read(path).verify()
            except BadCheckpoint as error:
                errors.append(error)
                continue
            for each in errors:
                log.warning("%s It is passed over for %s.", each, found)
            return found
        if self.files() != files:  # A trainer has saved since, and deleted what was listed.
            return self.latest()
        if errors:
            raise errors[0]
        return None

    def _by_recency(self, files: Mapping[str, Path]) -> list[Path]:
        """Returns the candidates for `latest`, newest first.

        runner's own saves come first, by sequence number. The rest are ranked by TensorFlow's
        manifest, and then by the number in their names.
        """
        saved, newest = self.metadata_by_file(), bundle.newest_in(self.path)
        if newest and newest not in files and self._named(bundle.SUFFIX):
            manifest = self.path / bundle.MANIFEST
            log.warning("%s: names %r, which is not there. It is passed over.", manifest, newest)
        own = [path for path, metadata in saved.items() if metadata.sequence]
        own.sort(key=lambda path: saved[path].sequence, reverse=True)

        def recency(name: str) -> tuple[bool, bool, int]:
            match = _NUMBERED.fullmatch(name)
            return name == newest, name == LATEST, int(match[1]) if match else -1

        others = [
            path
            for name in sorted(files, key=recency, reverse=True)
            if (path := files[name]) not in saved
            and (path.suffix == bundle.SUFFIX or _NUMBERED.fullmatch(name))
        ]
        # An unreadable save may have been the latest. Trying it first has `latest` warn of it.
        return [*filter(_is_unreadable, others), *own, *others] if own else others

    def _named(self, suffix: str) -> dict[str, Path]:
        """Returns the files with `suffix` that are not hidden, by their names without it."""
        paths = sorted(self.path.glob(f"[!.]*{suffix}")) if self.path.is_dir() else []
        return {path.stem: path for path in paths}


def find(load: str | None, folders: Sequence[str], origin: Origin) -> Checkpoint | None:
    """Returns the checkpoint that `load` means, from the first of `folders` that has it.

    That is None if loading is off, or if `latest` is asked for and there is none yet.
    """
    if load is None:
        return None
    places = list(map(RunFolder, folders))
    if load.lower() == LATEST:
        return next(filter(None, (place.latest() for place in places)), None)
    if path := locate(load, places):
        return replace(formats.read(path), is_named=True)
    name = _name_of(load)
    known = [each for place in places for each in place.files()]
    raise UserError(
        f"there is no checkpoint {name!r} in {listing(folders)}, and no such path. "
        + suggest(name, known),
        origin,
    )


def locate(load: str, folders: Sequence[RunFolder]) -> Path | None:
    """Returns the file that `load` names: by its epoch or its name in `folders`, or by its path."""
    name = _name_of(load)
    bases = (*(folder.path / name for folder in folders), Path(name))
    return next(filter(None, map(formats.locate, bases)), None)


def _name_of(load: str) -> str:
    return f"checkpoint-{int(load)}" if load.isdecimal() else os.path.expanduser(load)


def _numbered(files: Mapping[str, Path], pattern: re.Pattern[str]) -> dict[float, Path]:
    """Returns the files whose names match `pattern`, by the number that it captures."""
    return {
        int(match[1]): each for name, each in files.items() if (match := pattern.fullmatch(name))
    }


def is_periodic(path: Path) -> bool:
    """Tells whether a file is named as training's regular saves are: by epoch or by step."""
    return bool(EPOCH.fullmatch(path.stem) or STEP.fullmatch(path.stem))


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and path.stat().st_size > 0


def _is_unreadable(path: Path) -> bool:
    """Tells whether a file is named as a periodic save, but its metadata cannot be read."""
    if path.suffix != hdf5.SUFFIX or not is_periodic(path):
        return False
    try:
        hdf5.read_metadata(path)
    except UserError:
        return True
    return False
