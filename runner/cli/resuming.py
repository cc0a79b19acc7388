"""Resumes a command line at the action where an earlier attempt at it stopped.

"Line" here means the whole command line, which may have several actions. Each checkpoint records
the line that saved it and the position of the action in that line, so the latest checkpoint shows
how far an attempt got. `docs/runs.md` gives the rules.
"""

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
from runner.data.fingerprint import Fingerprint
from runner.errors import UserError

log = logging.getLogger(__name__)

_MARKER = ".finished"
"""A file in the run folder that identifies the last checkpoint of the last line to finish."""
_LOAD = "system.checkpoint.load"
_IDENTIFYING_KEYS = (_LOAD, "system.seed")
"""The only `system` overrides that make two command lines count as different."""


def remaining(
    actions: Sequence[PlannedAction], pending: Sequence[PlannedAction]
) -> list[PlannedAction]:
    """Returns those left to run of the `pending` ones, which are the last of a line's `actions`.

    The first has the checkpoint to resume from, if any. An action with a sequel is never skipped,
    since only it can tell whether its result still stands. Ask again once it has run.
    """
    end = next((n + 1 for n, each in enumerate(pending) if each.action.sequel), len(pending))
    for planned in reversed(pending[:end]):
        folder = planned.experiment.run_folder
        if Asset.WEIGHTS not in planned.action.makes or not (metadata := _last_save(folder)):
            continue
        is_finished = _read_marker(folder.path) == _mark_of(metadata)
        if not _was_saved_by(planned, metadata):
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
        config = planned.final_experiment().under(metadata.conventions).config
        changed = changes(metadata.config, config.to_yaml())
        if _LOAD in changed or (is_finished and (changed or not _has_nothing_to_redo(actions))):
            break
        if is_finished and not planned.action.resumes and _has_other_data(planned, metadata):
            break  # No action would be left to load the checkpoint for training, and notice.
        # If the last save is damaged, this may be from an earlier action or from another line.
        start = folder.latest()
        if start is None or not any(_was_saved_by(each, start.metadata) for each in pending):
            break
        first = start.metadata.author.position
        # An action that cannot resume saves only when it is done, so the next one is due.
        due = first + (not actions[first].action.resumes)
        rest = [each for each in pending if each.author.position >= due]
        if skipped := [each.action.name for each in pending if each.author.position < due]:
            log.info("This line has run before, so these are done: %s.", " ".join(skipped))
        elif not _loads_latest(planned):
            log.info(
                "This line did not finish, so it resumes whatever %s says. To start anew, move %s "
                "away.",
                *(_LOAD, folder.path),
            )
        if rest and (rest[0].continues or due == first):
            rest[0] = replace(rest[0], continues=False, start=start)
        return rest
    return list(pending)


def mark_finished(actions: Sequence[PlannedAction]) -> None:
    """Writes the marker file in each run folder where this line made the last save."""
    writers = [planned for planned in actions if Asset.NETWORK in planned.action.needs]
    # Training with saving turned off must not mark an interrupted attempt as finished.
    writers = [
        each
        for each in writers
        if each.experiment.system.checkpoint.save or not each.action.resumes
    ]
    for path in {planned.experiment.run_folder.path for planned in writers}:
        metadata = _last_save(RunFolder(path))
        is_own = metadata and any(_was_saved_by(planned, metadata) for planned in writers)
        if metadata and is_own and _read_marker(path) != _mark_of(metadata):
            atomic.write_text(path / _MARKER, _mark_of(metadata))


def _has_nothing_to_redo(actions: Sequence[PlannedAction]) -> bool:
    """Tells whether repeating a finished line should skip its completed actions.

    It should if an action that can resume, such as `train`, follows an earlier one that makes
    weights, and the line asks for no new start through `load` or `reset-num-epochs`.
    """
    writers = [each for each in actions if Asset.WEIGHTS in each.action.makes]
    before_first = actions[: writers[0].author.position]
    return (
        any(each.action.resumes for each in writers[1:])
        and all(map(_loads_latest, writers))
        and not any(each.action.name == "reset-num-epochs" for each in before_first)
    )


def _has_other_data(planned: PlannedAction, metadata: Metadata) -> bool:
    """Tells whether the training data is there, and is not what the checkpoint was trained on."""
    with suppress(UserError):
        if metadata.data:
            now = planned.experiment.catalog.fingerprint()
            return not Fingerprint.from_data(metadata.data).has_content_of(now)
    return False


def _loads_latest(planned: PlannedAction) -> bool:
    return (planned.experiment.system.checkpoint.load or "").lower() == LATEST


def _was_saved_by(planned: PlannedAction, metadata: Metadata) -> bool:
    """Tells whether this action, in this same command line, saved the checkpoint."""
    own, other = planned.author, metadata.author
    return own.position == other.position and _identifying_words(own.line) == _identifying_words(
        other.line
    )


def _identifying_words(line: Sequence[str]) -> list[str]:
    """Drops most `system` overrides from a line, so that it can resume on another machine."""
    return [
        word
        for word in line
        if not (word.startswith("system.") and "=" in word) or word.startswith(_IDENTIFYING_KEYS)
    ]


def _last_save(folder: RunFolder) -> Metadata | None:
    """Returns the metadata of the checkpoint that runner saved last in `folder`, if any."""
    saved = (metadata for metadata in folder.metadata_by_file().values() if metadata.sequence)
    return max(saved, key=lambda metadata: metadata.sequence, default=None)


def _mark_of(metadata: Metadata) -> str:
    """Returns the text that identifies a checkpoint in the marker file."""
    return f"{metadata.run} {metadata.sequence}\n"


def _read_marker(folder: Path) -> str | None:
    with suppress(OSError, UnicodeError):
        return (folder / _MARKER).read_text()
    return None
