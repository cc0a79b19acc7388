"""Compares the data, network and preprocessing that made a checkpoint with those that load it."""

from __future__ import annotations

import logging
import re
from functools import cached_property
from pathlib import PurePosixPath

from runner.checkpoint.stored import CONVERT, Checkpoint
from runner.data.fingerprint import Fingerprint
from runner.data.sources.base import Split
from runner.errors import Origin, UserError, listing
from runner.experiment import computation
from runner.experiment.experiment import Experiment

log = logging.getLogger(__name__)

_OVERRIDER_STATE = re.compile(r"/_?[A-Z]\w*\.")
"""Part of a name such as `conv/weights/MeanStdPruner.mask`."""


class Provenance:
    """Names what matters of the differences between an `experiment` and the checkpoints it loads.

    Args:
        yaml: Its configuration, as checkpoints hold it.
        trains: Whether it goes on training them.

    Attributes:
        split: The one whose examples it reads, if any.
    """

    def __init__(self, experiment: Experiment, yaml: str, *, trains: bool) -> None:
        self._experiment, self._yaml, self._trains = experiment, yaml, trains
        self.split: Split | None = None
        self._checked: set[tuple[str, str]] = set()

    @cached_property
    def fingerprint(self) -> Fingerprint | None:
        """That of the data that it trains on, if it does."""
        return self._experiment.catalog.fingerprint() if self._trains else None

    def check(self, checkpoint: Checkpoint) -> None:
        """Warns of differences, once for all checkpoints of one origin.

        Raises:
            UserError: A run would go on with other data than its own.
        """
        metadata = checkpoint.metadata
        if (origin := (metadata.config, str(metadata.data))) in self._checked:
            return
        if not self._is_fine_tuned(checkpoint):
            if self.fingerprint is not None:
                self._check_data(checkpoint, self.fingerprint)
            self._warn_of_other_computation(checkpoint)
        if metadata.data and (self._trains or self.split == "validate"):
            self._warn_of_learnt_validation(checkpoint)
        self._checked.add(origin)

    def _is_fine_tuned(self, checkpoint: Checkpoint) -> bool:
        """Tells whether the user chose these weights as the start of some other training."""
        is_chosen = checkpoint.is_named or not checkpoint.metadata.run
        return self._trains and is_chosen and self._experiment.author.action != "search"

    def _warn_of_other_computation(self, checkpoint: Checkpoint) -> None:
        metadata, notes = checkpoint.metadata, []
        # Converted weights, and mayo's, were not trained under the configuration that they hold.
        is_own = metadata.author.action != CONVERT and (metadata.run or metadata.data)
        if is_own and metadata.config != self._yaml:
            split: Split = "test" if self.split == "test" else "validate"
            notes = computation.differences(metadata.config, self._experiment, split)
        if unused := self._unused_weights(checkpoint):
            notes.insert(0, f"the model has no use for its weights {listing(unused, 4)}")
        if notes:
            log.warning(
                "%s was made with another network or preprocessing: %s%s. Unless that is meant, "
                "give the files and settings that it was trained with.",
                checkpoint,
                "; ".join(notes[:5]),
                f"; and {len(notes) - 5} more" if len(notes) > 5 else "",
            )

    def _unused_weights(self, checkpoint: Checkpoint) -> list[str]:
        """Returns the arrays that are the model's by name, and that it has no variable for.

        An optimizer's state and a moving average have names that go on from their weight's.
        """
        experiment, stored = self._experiment, checkpoint.entries
        return [
            name
            for name in stored
            if name.startswith(f"{experiment.network.name}/")
            and name not in experiment.parameters
            and not _OVERRIDER_STATE.search(name)
            and not any(str(owner) in stored for owner in PurePosixPath(name).parents)
        ]

    def _check_data(self, checkpoint: Checkpoint, now: Fingerprint) -> None:
        if not checkpoint.metadata.data:
            self._check_count(checkpoint, now)
            return
        then = Fingerprint.from_data(checkpoint.metadata.data)
        if (
            then.fold != now.fold
            and checkpoint.metadata.progress.step
            and self._would_resume(checkpoint)
        ):
            raise UserError(
                f"was trained {_under(then.fold)}, so it cannot go on {_under(now.fold)}: it has "
                "learnt examples that would be scored. Give each fold a run folder of its own in "
                "system.search_path.checkpoint, as the default does.",
                Origin(str(checkpoint)),
            )
        if then.has_content_of(now):
            return
        if then.format not in ("", now.format):  # As after `records`. Only the counts can tell.
            if then.learnt != now.learnt:
                _warn_of_changed_data(checkpoint, str(then), str(now))
            return
        found = then.locate(source := self._experiment.catalog.stored("train"))
        # A plug-in's source may give other pixels each time that it is read.
        is_other = 2 * len(found) < len(then.samples) and source.fetches_cheaply
        if is_other and self._would_resume(checkpoint):
            raise UserError(
                f"was trained on other data: {then}, and dataset.path.train has {now}. Of "
                f"{len(then.samples)} that were sampled then, {len(found)} are there. Give this "
                "data a run of its own with another dataset.name, or put reset-num-epochs before "
                "train to fine-tune these weights on it. If it is the same data in other files, "
                "name the checkpoint in system.checkpoint.load.",
                Origin(str(checkpoint)),
            )
        is_in_place = then.count == now.count
        detail = ", of which some have other images or labels" if is_in_place else ""
        _warn_of_changed_data(checkpoint, str(then), f"{now}{detail}")

    def _would_resume(self, checkpoint: Checkpoint) -> bool:
        """Tells whether the run goes on only because the checkpoint was found in its folder."""
        own, saved = self._experiment.author, checkpoint.metadata.author
        is_earlier_stage = own.line == saved.line and saved.position < own.position
        return not (checkpoint.is_named or is_earlier_stage or own.action.startswith("profile"))

    def _check_count(self, checkpoint: Checkpoint, now: Fingerprint) -> None:
        """Compares what a checkpoint without a fingerprint tells: the examples in its epoch."""
        size = self._experiment.dataset.declared_count("train") or now.learnt
        if (then := checkpoint.metadata.progress.epoch_size) not in (None, size):
            _warn_of_changed_data(checkpoint, f"{then:,} examples to train on", f"{size:,}")

    def _warn_of_learnt_validation(self, checkpoint: Checkpoint) -> None:
        catalog, then = self._experiment.catalog, Fingerprint.from_data(checkpoint.metadata.data)
        if not catalog.holds_out:
            return
        found, held_out = then.locate(catalog.stored("train")), catalog.held_out
        learnt = [place for sample, place in found.items() if sample.is_learnt]
        if learnt and (fold := catalog.dataset.fold or "") != then.fold:
            log.warning(
                "%s was trained %s, so it has learnt examples that are held out %s, and its scores "
                "will be too high. Give dataset.fold as it was in training.",
                *(checkpoint, _under(then.fold), _under(fold)),
            )
        elif count := int(held_out[learnt].sum()):
            log.warning(
                "%s has learnt examples that are held out now (%d of %d that were sampled), so "
                "its scores will be too high. Restore dataset.hold_out and the files that it was "
                "trained with, or validate on new data in dataset.path.validate.",
                *(checkpoint, count, len(learnt)),
            )


def _under(fold: str) -> str:
    return f"with dataset.fold={fold}" if fold else "without dataset.fold"


def _warn_of_changed_data(checkpoint: Checkpoint, then: str, now: str) -> None:
    log.warning(
        "the training data has changed since %s: it had %s, and has %s. What the run has seen so "
        "far counts towards system.max_epochs. To train on the present data for all the epochs, "
        "put reset-num-epochs before train.",
        *(checkpoint, then, now),
    )
