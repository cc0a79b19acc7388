"""The Search session."""

from __future__ import annotations

import logging
import math
import uuid
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial

from runner.checkpoint import formats
from runner.checkpoint.stored import Checkpoint, checksum
from runner.checkpoint.writer import CheckpointWriter
from runner.compress.search_settings import Cursor
from runner.config.changes import leaves
from runner.config.config import Config
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.lazy import np
from runner.net.estimates import Activity, estimate
from runner.overriders.site import Values
from runner.report.progress import meter
from runner.sessions.tuning import Tuning
from runner.training.pace import Pace
from runner.training.trainer import Diverged

log = logging.getLogger(__name__)

_NAME = "backtrack"
_INCIDENTAL = ("system.", "search.max_steps")


@dataclass(frozen=True)
class _Standing:
    """All that a search has found. `task` identifies its settings, and `origin` its first state."""

    task: int
    origin: list[object]
    bar: float
    cursors: Mapping[str, Cursor]
    trials: int = 0

    @classmethod
    def of(cls, state: Checkpoint | None) -> _Standing | None:
        if state is None or not (data := dict(state.metadata.search)):
            return None
        cursors = {name: Cursor(**each) for name, each in data.pop("cursors").items()}
        return cls(cursors=cursors, **data)


class Search(Tuning):
    """Moves overriders' state towards more compression, for as long as accuracy holds.

    The last state that passed is saved after each trial, so a search resumes with the trial that
    was interrupted.
    """

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        super().__init__(config, start)
        self._settings = self._experiment.searching
        self._author = replace(self._experiment.author, action="search")
        self._horizon = self._settings.max_epochs.fine_tune

    def search(self) -> dict[str, float]:
        """Returns each searched variable's result. That state is saved as `backtrack`."""
        with ExitStack() as stack:
            folder = self._experiment.run_folder
            writer = stack.enter_context(CheckpointWriter(folder)) if self._writes else None
            first = self._start and self._start.metadata
            identity = self._identity()
            state, standing = self._resumed(*identity) or self._begun(*identity)
            self._team.gather(None, patient=True)  # All have read the folder.
            is_new = state.metadata != first
            while True:
                proposals = self._proposals(state, standing)
                metadata = replace(state.metadata, search=asdict(standing), author=self._author)
                state = replace(state, metadata=metadata)
                if writer and (is_new or proposals):
                    writer.save(_NAME, partial(replace, state), is_latest=not proposals)
                if not proposals:
                    break
                state, standing = self._try(state, standing, proposals)
                is_new = True
        self._load(replace(state, path=None))
        return {name: cursor.value for name, cursor in standing.cursors.items()}

    def _identity(self) -> tuple[int, list[object]]:
        """Returns what tells this search from others. More trials may be asked of the same one."""
        own = [pair for pair in leaves(self._yaml).items() if not pair[0].startswith(_INCIDENTAL)]
        # The same first state may come from a file or from memory, so its values identify it.
        start, names = self._start, self._experiment.parameters
        digest = checksum(start.read(name) for name in names if start and name in start.entries)
        origin: list[object] = [digest, start and start.metadata.run, self._progress.step]
        return zlib.crc32(repr(own).encode()), origin

    def _resumed(self, task: int, origin: list[object]) -> tuple[Checkpoint, _Standing] | None:
        if (standing := _Standing.of(self._start)) and self._start and standing.task == task:
            origin = standing.origin
        path = self._experiment.run_folder.files().get(_NAME)
        stored = formats.read(path).verify() if path and self._system.checkpoint.save else None
        standing = _Standing.of(stored)
        if stored and standing and (standing.task, standing.origin) == (task, origin):
            log.info("Going on from %s, after %d trials.", stored, standing.trials)
            return replace(stored, path=None), standing
        return None

    def _begun(self, task: int, origin: list[object]) -> tuple[Checkpoint, _Standing]:
        cursors = self._settings.cursors(self._experiment.parameters)
        stored = self._start.entries if self._start else {}
        if any(
            each.state and name not in stored for name, each in self._experiment.parameters.items()
        ):
            self._update_overriders()  # A quantizer's first range could put the baseline at chance.
        state, bar = self._snapshot(), self._settings.accuracy
        if (baseline := bar.baseline) is None:
            baseline = self._measure(self._settings.max_epochs.profile, learns=False)
        log.info("The baseline is %.2f%%.", 100 * baseline)
        self._metadata = replace(state.metadata, run=uuid.uuid4().hex)
        self._begin(state, {name: cursor.value for name, cursor in cursors.items()})
        return self._snapshot(), _Standing(task, origin, baseline * (1 - bar.tolerance), cursors)

    def _proposals(self, state: Checkpoint, standing: _Standing) -> dict[str, float]:
        """Returns the values for the next trial: none, if the search is over."""
        cursors, settings = standing.cursors, self._settings
        found = {name: value for name in cursors if (value := cursors[name].proposal()) is not None}
        if not found or standing.trials >= (settings.max_steps or math.inf):
            return {}
        if settings.mode == "global":
            return found if len(found) == len(cursors) else {}
        values = Values(state.entries, state.read)
        costs = estimate(self._network, self._experiment.attachments, values, Activity())
        key = "mem_weights" if settings.cost_key == "memory" else settings.cost_key
        name = max(found, key=lambda each: getattr(costs[cursors[each].layer], key, 0))
        return {name: found[name]}

    def _try(
        self, state: Checkpoint, standing: _Standing, proposals: dict[str, float]
    ) -> tuple[Checkpoint, _Standing]:
        self._metadata = state.metadata
        self._begin(state, proposals)
        try:
            accuracy = self._measure(self._settings.max_epochs.fine_tune, learns=True)
            tuned = self._snapshot()
        except Diverged:
            accuracy, tuned = -math.inf, state
        passes, cursors = accuracy >= standing.bar, dict(standing.cursors)
        for name, value in proposals.items():
            cursors[name] = (
                replace(cursors[name], value=value) if passes else cursors[name].halved()
            )
        log.info(
            "Trial %d, %s: %.2f%% against %.2f%%, so it is %s.",
            standing.trials + 1,
            ", ".join(f"{cursors[name].layer} at {value:g}" for name, value in proposals.items()),
            *(100 * accuracy, 100 * standing.bar, "kept" if passes else "undone"),
        )
        return tuned if passes else state, replace(
            standing, cursors=cursors, trials=standing.trials + 1
        )

    def _begin(self, state: Checkpoint, values: Mapping[str, float]) -> None:
        """Loads `state` with these `values`, at epoch 0 of the current run, and updates."""
        arrays = {
            name: np.array(value, state.entries[name].dtype) for name, value in values.items()
        }
        metadata = replace(state.metadata.restarted(), run=self._metadata.run)
        self._load(replace(state.changed(arrays), metadata=metadata))
        self._update_overriders()

    def _measure(self, epochs: float, *, learns: bool) -> float:
        """Steps through `epochs`, and returns the accuracy that the settings ask for."""
        is_validated, found = self._settings.accuracy.data == "validate", []
        end, pace = self._progress.epoch + epochs, Pace(self._system.run_timeout())
        with meter("search", int(self._steps_to(end)) * self._step_size) as shown:
            while (learns or not is_validated) and (
                steps := int(min(self._steps_to(end), *self._team.gather(pace.steps)))
            ):
                with pace.timing(steps):
                    found += self._advance(steps, learns=learns)
                shown.advance(steps * self._step_size)
        if is_validated:
            return self._open_validator().score(self._snapshot())
        if (name := self._task.running_metric) not in self._names:
            raise UserError(
                f"this task has no {name!r} in training. Set search.accuracy.data=validate."
            )
        return float(np.mean([each.metrics[name] for each in found]))
