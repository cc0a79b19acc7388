"""Finds a run's best state, which is its result once training has stopped early.

The latest checkpoint stays the one where training stopped, so that more patience goes on from it.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace

from runner.checkpoint.folder import BEST, RunFolder, is_periodic
from runner.checkpoint.formats import hdf5
from runner.checkpoint.stored import VALIDATION_HOOK, BadCheckpoint, Checkpoint, Metadata, checksum
from runner.config.changes import leaves

log = logging.getLogger(__name__)

BEST_HOOK = "best"
"""The name of the hook state that says at which epoch, and of what, the best score was taken."""
PATIENCE = 5
"""The default of `train.early_stopping.patience`."""
_STOPPING = "train.early_stopping"


def is_best(candidate: Metadata, last: Metadata) -> bool:
    """Tells whether `candidate` is the state that scored best in the run that came to `last`."""
    own, final = candidate.validation, last.validation
    taken, epoch = last.hooks.get(BEST_HOOK, {}), candidate.progress.epoch
    return (
        final.best is not None
        and (candidate.run, own.measure) == (last.run, final.measure)
        and candidate.hooks.get(BEST_HOOK) == last.hooks.get(BEST_HOOK)
        and taken.get("epoch", epoch) == epoch
        and own.examples >= candidate.progress.examples
        and own.scores.get(own.metric) == final.best
    )


def find_best(last: Metadata, folders: Iterable[RunFolder]) -> Checkpoint | None:
    """Returns the best state of the run that came to `last`: `best`, or else a periodic save."""
    for folder in folders:
        saved = folder.metadata_by_file()
        paths = [path for path in saved if path.stem == BEST] + list(filter(is_periodic, saved))
        for path in (each for each in paths if is_best(saved[each], last)):
            with suppress(BadCheckpoint):
                return hdf5.read(path).verify()
    return None


def as_result(best: Checkpoint, last: Metadata) -> Checkpoint:
    """Returns `best` with a record of the later validations, so that its run counts as stopped."""
    validation = replace(last.validation, scores=best.metadata.validation.scores)
    hooks = {**best.metadata.hooks, VALIDATION_HOOK: asdict(validation)}
    return replace(best, metadata=replace(best.metadata, hooks=hooks))


def is_result(metadata: Metadata) -> bool:
    """Tells whether a state comes from `as_result`."""
    return metadata.validation.examples > metadata.progress.examples


def stopping_point(result: Checkpoint, folder: RunFolder) -> Checkpoint | None:
    """Returns the save at which the run of `result` stopped, unless `result` has been changed."""
    saved = {k: v for k, v in folder.metadata_by_file().items() if is_periodic(k)}
    last = max(saved, key=lambda path: saved[path].sequence, default=None)
    if last is None or not is_best(result.metadata, saved[last]):
        return None
    if (found := find_best(saved[last], [folder])) is None:
        return None
    shared = sorted(found.entries.keys() & result.entries.keys())
    if checksum(map(found.read, shared)) == checksum(map(result.read, shared)):
        with suppress(BadCheckpoint):
            return hdf5.read(last).verify()
    return None


def has_stopped_early(metadata: Metadata) -> bool:
    """Tells whether a state has used up the patience that its own configuration gives."""
    if not (stale := metadata.validation.stale):
        return False
    given = {k: v for k, v in leaves(metadata.config).items() if k.startswith(_STOPPING)}
    patience = given.get(f"{_STOPPING}.patience", given.get(_STOPPING, True if given else None))
    return bool(patience) and stale >= (patience if type(patience) is int else PATIENCE)


def warn_unless_best(state: Checkpoint | None) -> None:
    """Warns if `state` is where a run stopped early, and was loaded only for being the latest."""
    if state is None or state.path is None or state.is_named:
        return
    metadata = state.metadata
    if not has_stopped_early(metadata) or is_best(metadata, metadata):
        return
    if best := find_best(metadata, [RunFolder(state.path.parent)]):
        log.warning(
            "%s is where training stopped early, and not its best state. For that, set "
            "system.checkpoint.load=%s.",
            *(state, best.path and best.path.stem),
        )
