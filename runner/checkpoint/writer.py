"""Writes checkpoints into a run folder, without ever overwriting those of another run.

Checkpoints that are in the way, such as another run's, are moved to a subfolder `earlier-<n>`.
"""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

from runner import atomic
from runner.checkpoint import formats, lock, retention
from runner.checkpoint.folder import BEST, LATEST, RunFolder, is_periodic, locate
from runner.checkpoint.formats import hdf5
from runner.checkpoint.stored import Checkpoint, Metadata
from runner.config.system import Saving
from runner.errors import RunError, UserError

log = logging.getLogger(__name__)

_START = "start"
"""The checkpoint that `make_way` saves. The run's first periodic save deletes it."""
_UNFINISHED = re.compile(r"(checkpoint-\d+|step-\d+|best|start|room)\.hdf5\.\d+\.tmp")
"""What training by the first release left if it was killed while it saved."""


class CheckpointWriter:
    """Holds a folder's lock, saves in the background and deletes what `saving` does not keep.

    Use it in a `with` block, whose end waits for the last save.

    Args:
        load: `system.checkpoint.load`. A checkpoint that it names is never deleted, and nor are
            those that led up to it.

    Attributes:
        aside: The subfolder to which checkpoints have been moved, or None if none has.

    Raises:
        RunError: A background save failed. The next call that waits or checks raises it.
    """

    def __init__(
        self, folder: RunFolder, saving: Saving | None = None, load: str | None = None
    ) -> None:
        self._folder, self._saving, self._load = folder, saving or Saving(), load
        self._pending: Future[None] | None = None
        self.aside: Path | None = None

    def __enter__(self) -> CheckpointWriter:
        with ExitStack() as stack:
            stack.enter_context(lock.held(self._folder.path))
            self._saved = self._folder.metadata_by_file()
            self._spared = self._leading_to_loaded()
            for path in self._folder.path.iterdir():
                if _UNFINISHED.fullmatch(path.name):
                    _delete(path)
            self._thread = stack.enter_context(ThreadPoolExecutor(1, "saver"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with self._stack:
            try:
                self.wait()
            except RunError as failure:
                if error is None:
                    raise
                log.error("%s", failure)

    def check_room(self, size: int, saves: float) -> None:
        """Checks that one checkpoint of `size` bytes fits, and warns if `saves` of them do not."""
        folder = self._folder.path
        try:
            with (
                atomic.scratch(folder / "room") as temporary,
                (temporary / "probe").open("wb") as file,
            ):
                if hasattr(os, "posix_fallocate"):  # Unlike the free space, this heeds quotas.
                    os.posix_fallocate(file.fileno(), 0, size)
        except RunError as error:
            raise lock.unwritable(folder, cast(OSError, error.__cause__)) from None
        disk = os.statvfs(folder)
        fitting = disk.f_bavail * disk.f_frsize // size
        if self._saving.keep is None and fitting < saves < float("inf"):
            log.warning(
                "%s has room for %d checkpoints, and this run would save %d. Set "
                "system.checkpoint.save.keep.",
                *(folder, fitting, saves),
            )

    def make_way(self, start: Metadata, fetch: Callable[[], Checkpoint]) -> None:
        """Moves aside the checkpoints that another run saved, or that lie beyond `start`.

        Args:
            start: The metadata of the state that training starts from.
            fetch: Returns that state. It is saved before any move, so that a kill leaves the folder
                with a checkpoint to resume from.
        """
        others = [
            path
            for path, metadata in self._saved.items()
            if is_periodic(path) and not _leads_to(metadata, start)
        ]
        best = self._path_of(BEST)
        if best in self._saved and not _leads_to(self._saved[best], start):
            # If nothing else moves, this run's own later `best` stays: resuming reaches it again.
            others += [best] if others or self._saved[best].run != start.run else []
        if others:
            self.save(_START, fetch)
            self.wait()
            self.set_aside(others)

    def save(self, name: str, fetch: Callable[[], Checkpoint], *, is_latest: bool = True) -> Path:
        """Starts to write a checkpoint in the background, and returns its path.

        `fetch` returns the state. It is called once the previous save is done, so only one copy is
        in memory. If `is_latest` is false, `RunFolder.latest` never picks this checkpoint.
        """
        self.wait()
        state, path = fetch(), self._path_of(name)
        sequence = 1 + max((each.sequence for each in self._saved.values()), default=0)
        metadata = replace(state.metadata, name=name, sequence=sequence if is_latest else 0)
        self._pending = self._thread.submit(self._write, path, replace(state, metadata=metadata))
        return path

    def check(self) -> None:
        """Raises the error of a background save that has failed. It does not wait."""
        if self._pending is not None and self._pending.done():
            self.wait()

    def wait(self) -> None:
        """Returns once everything is on disk."""
        pending, self._pending = self._pending, None
        if pending is not None:
            pending.result()

    def _write(self, path: Path, state: Checkpoint) -> None:
        """Writes one checkpoint and deletes the expired ones. Runs on the background thread."""
        if os.path.lexists(path) and not self._may_replace(path, state.metadata):
            self.set_aside([path])
        hdf5.write(path, state.entries, state.arrays(), state.metadata)
        self._saved[path] = state.metadata
        self._spared.discard(path)
        log.debug("Wrote %s.", path)
        if is_periodic(path):
            own = {k: v for k, v in self._saved.items() if k not in self._spared}
            periodic = {k: v for k, v in own.items() if is_periodic(k) and v.run == own[path].run}
            for each in (self._path_of(_START), *retention.expired(periodic, self._saving)):
                if each in own:
                    del self._saved[each]
                    _delete(each)

    def _leading_to_loaded(self) -> set[Path]:
        """Returns the checkpoint that `load` names, and the earlier saves of its run."""
        if self._load and self._load.lower() != LATEST:
            with suppress(UserError):
                path = locate(self._load, [self._folder])
                if path and path.suffix == hdf5.SUFFIX:
                    loaded = hdf5.read_metadata(path)
                    return {k for k, each in self._saved.items() if _leads_to(each, loaded)}
        return set()

    def _may_replace(self, path: Path, metadata: Metadata) -> bool:
        """Tells whether the file at `path` is this run's own, and may be overwritten."""
        old = self._saved.get(path)
        if old is None or old.run != metadata.run:
            return False
        if path == self._path_of(BEST):
            return old.validation.measure == metadata.validation.measure
        if path in self._spared:
            return False
        # If the dataset grows, an epoch number comes round again at another step. Keep both.
        return not is_periodic(path) or old.progress.step == metadata.progress.step

    def set_aside(self, paths: Iterable[Path]) -> None:
        """Moves files to the subfolder `aside`, which the first call creates, and says so."""
        folder = self._folder.path
        places = (folder / f"earlier-{number}" for number in itertools.count(1))
        self.aside = self.aside or next(each for each in places if not os.path.lexists(each))
        try:
            self.aside.mkdir(exist_ok=True)
            for path in paths:
                path.rename(self.aside / path.name)
                self._saved.pop(path, None)
        except OSError as error:
            raise RunError(
                f"cannot move checkpoints to {self.aside}: {error.strerror}. Move them yourself."
            ) from error
        log.info(
            "Files that this run could overwrite are moved to %s.", self.aside, extra={"once": True}
        )

    def _path_of(self, name: str) -> Path:
        return self._folder.path / (name + hdf5.SUFFIX)


def store(folder: RunFolder, name: str, state: Checkpoint) -> Checkpoint:
    """Saves `state` as the folder's latest checkpoint, and returns it as it is on disk."""
    with CheckpointWriter(folder) as writer:
        path = writer.save(name, lambda: state)
    return formats.read(path)


def _leads_to(metadata: Metadata, start: Metadata) -> bool:
    """Tells whether a checkpoint is from the same run as `start`, and no further along."""
    return metadata.run == start.run and metadata.progress.examples <= start.progress.examples


def _delete(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
