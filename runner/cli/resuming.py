"""Finding where an earlier try of the same command line stopped."""

from __future__ import annotations

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner import atomic
from runner.checkpoint.folder import LATEST, RunFolder
from runner.checkpoint.stored import Metadata
from runner.cli.action import Asset, PlannedAction
from runner.config.changes import changes

log = logging.getLogger(__name__)

_MARKER = ".finished"
"""Names the last save of the line that last ran to its end in a run folder."""
_LOAD = "system.checkpoint.load"
_DECISIVE = (_LOAD, "system.seed")


def remaining(actions: Sequence[PlannedAction]) -> list[PlannedAction]:
    """Returns the actions left to run, the first of them with the checkpoint to start from.

    A checkpoint knows the line and the planned that wrote it, so the latest one tells.
    """
    for planned in reversed(actions):
        folder = planned.experiment.run_folder
        if Asset.WEIGHTS not in planned.action.makes or not (metadata := _last_save(folder)):
            continue
        is_finished = _marked(folder.path) == _mark_of(metadata)
        if not _is_by(planned, metadata):
            if (
                not is_finished
                and metadata.author.position
                and metadata.author.line != planned.author.line
            ):
                log.warning(
                    "%s was last saved by a line that did not finish. To resume that, run: %s",
                    *(folder.path, shlex.join(["runner", *metadata.author.line])),
                )
            continue
        changed = changes(metadata.config, planned.experiment.config.to_yaml())
        if _LOAD in changed or (is_finished and (changed or not _has_nothing_to_redo(actions))):
            break
        # With damage, the latest that is sound may be an earlier planned's, or another line's.
        start = folder.latest()
        if start is None or not any(_is_by(each, start.metadata) for each in actions):
            break
        first = start.metadata.author.position
        rest = list(actions[first + (not actions[first].action.resumes) :])
        if skipped := [each.action.name for each in actions[: len(actions) - len(rest)]]:
            log.info("This line has run before, so these are done: %s.", " ".join(skipped))
        elif not _loads_latest(planned):
            log.info(
                "This line did not finish, so it resumes whatever %s says. To start anew, move %s "
                "away.",
                *(_LOAD, folder.path),
            )
        if rest and (rest[0].continues or rest[0] is actions[first]):
            rest[0] = replace(rest[0], continues=False, start=start)
        return rest
    return list(actions)


def mark_finished(actions: Sequence[PlannedAction]) -> None:
    """Notes in each run folder that the line which saved there has run to its end."""
    writers = [planned for planned in actions if Asset.NETWORK in planned.action.needs]
    # A trial that saves nothing leaves the line as unfinished as it was.
    writers = [
        each
        for each in writers
        if each.experiment.system.checkpoint.save or not each.action.resumes
    ]
    for path in {planned.experiment.run_folder.path for planned in writers}:
        metadata = _last_save(RunFolder(path))
        is_own = metadata and any(_is_by(planned, metadata) for planned in writers)
        if metadata and is_own and _marked(path) != _mark_of(metadata):
            atomic.write_text(path / _MARKER, _mark_of(metadata))


def _has_nothing_to_redo(actions: Sequence[PlannedAction]) -> bool:
    """Tells a finished line that is only repeated from one that asks for a new start."""
    writers = [each for each in actions if Asset.WEIGHTS in each.action.makes]
    before_first = actions[: writers[0].author.position]
    return (
        any(each.action.resumes for each in writers[1:])
        and all(map(_loads_latest, writers))
        and not any(each.action.name == "reset-num-epochs" for each in before_first)
    )


def _loads_latest(planned: PlannedAction) -> bool:
    return (planned.experiment.system.checkpoint.load or "").lower() == LATEST


def _is_by(planned: PlannedAction, metadata: Metadata) -> bool:
    own, other = planned.author, metadata.author
    return own.position == other.position and _essence(own.line) == _essence(other.line)


def _essence(line: Sequence[str]) -> list[str]:
    """Leaves out overrides of `system`, so that a job can resume on another machine."""
    return [
        word
        for word in line
        if not (word.startswith("system.") and "=" in word) or word.startswith(_DECISIVE)
    ]


def _last_save(folder: RunFolder) -> Metadata | None:
    saved = (metadata for metadata in folder.metadata_by_file().values() if metadata.sequence)
    return max(saved, key=lambda metadata: metadata.sequence, default=None)


def _mark_of(metadata: Metadata) -> str:
    return f"{metadata.run} {metadata.sequence}\n"


def _marked(folder: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        return (folder / _MARKER).read_text()
    return None
