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
from runner.checkpoint.stored import Record
from runner.cli.run import Asset, Stage
from runner.config.changes import changes

log = logging.getLogger(__name__)

_MARKER = ".finished"
"""Names the last save of the line that last ran to its end in a run folder."""
_LOAD = "system.checkpoint.load"
_DECISIVE = (_LOAD, "system.seed")


def remaining(stages: Sequence[Stage]) -> list[Stage]:
    """Returns the stages left to run, the first of them with the checkpoint to start from.

    A checkpoint knows the line and the stage that wrote it, so the latest one tells.
    """
    for stage in reversed(stages):
        folder = stage.experiment.run_folder
        if Asset.WEIGHTS not in stage.action.makes or not (record := _last_save(folder)):
            continue
        is_finished = _marked(folder.path) == _mark_of(record)
        if not _is_by(stage, record):
            if not is_finished and record.author.stage and record.author.line != stage.author.line:
                log.warning(
                    "%s was last saved by a line that did not finish. To resume that, run: %s",
                    *(folder.path, shlex.join(["runner", *record.author.line])),
                )
            continue
        changed = changes(record.config, stage.experiment.config.to_yaml())
        if _LOAD in changed or (is_finished and (changed or not _has_nothing_to_redo(stages))):
            break
        # With damage, the latest that is sound may be an earlier stage's, or another line's.
        start = folder.latest()
        if start is None or not any(_is_by(each, start.record) for each in stages):
            break
        first = start.record.author.stage
        rest = list(stages[first + (not stages[first].action.resumes) :])
        if skipped := [each.action.name for each in stages[: len(stages) - len(rest)]]:
            log.info("This line has run before, so these are done: %s.", " ".join(skipped))
        elif not _loads_latest(stage):
            log.info(
                "This line did not finish, so it resumes whatever %s says. To start anew, move %s "
                "away.",
                *(_LOAD, folder.path),
            )
        if rest and (rest[0].continues or rest[0] is stages[first]):
            rest[0] = replace(rest[0], continues=False, start=start)
        return rest
    return list(stages)


def mark_finished(stages: Sequence[Stage]) -> None:
    """Notes in each run folder that the line which saved there has run to its end."""
    writers = [stage for stage in stages if Asset.NETWORK in stage.action.needs]
    # A trial that saves nothing leaves the line as unfinished as it was.
    writers = [
        each
        for each in writers
        if each.experiment.system.checkpoint.save or not each.action.resumes
    ]
    for path in {stage.experiment.run_folder.path for stage in writers}:
        record = _last_save(RunFolder(path))
        is_own = record and any(_is_by(stage, record) for stage in writers)
        if record and is_own and _marked(path) != _mark_of(record):
            atomic.write_text(path / _MARKER, _mark_of(record))


def _has_nothing_to_redo(stages: Sequence[Stage]) -> bool:
    """Tells a finished line that is only repeated from one that asks for a new start."""
    writers = [each for each in stages if Asset.WEIGHTS in each.action.makes]
    before_first = stages[: writers[0].author.stage]
    return (
        any(each.action.resumes for each in writers[1:])
        and all(map(_loads_latest, writers))
        and not any(each.action.name == "reset-num-epochs" for each in before_first)
    )


def _loads_latest(stage: Stage) -> bool:
    return (stage.experiment.system.checkpoint.load or "").lower() == LATEST


def _is_by(stage: Stage, record: Record) -> bool:
    own, other = stage.author, record.author
    return own.stage == other.stage and _essence(own.line) == _essence(other.line)


def _essence(line: Sequence[str]) -> list[str]:
    """Leaves out overrides of `system`, so that a job can resume on another machine."""
    return [
        word
        for word in line
        if not (word.startswith("system.") and "=" in word) or word.startswith(_DECISIVE)
    ]


def _last_save(folder: RunFolder) -> Record | None:
    records = (record for record in folder.records().values() if record.sequence)
    return max(records, key=lambda record: record.sequence, default=None)


def _mark_of(record: Record) -> str:
    return f"{record.run} {record.sequence}\n"


def _marked(folder: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        return (folder / _MARKER).read_text()
    return None
