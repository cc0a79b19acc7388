"""The Search session: compressing a trained network step by step, while its accuracy holds.

Each trial moves some overriders' state, such as a quantizer's width, one step further, fine-tunes,
and measures the accuracy. A trial that fails is undone, and its step is halved.

In the mode `global`, a trial moves all layers, and the search ends when any of them is spent.
"""

from __future__ import annotations

import logging
import math
import uuid
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial

from runner.checkpoint import formats
from runner.checkpoint.best import warn_unless_best
from runner.checkpoint.stored import Checkpoint, checksum
from runner.checkpoint.writer import CheckpointWriter
from runner.compress.search_settings import Cursor, SearchSettings
from runner.config.changes import leaves
from runner.config.config import Config
from runner.errors import UserError
from runner.experiment.experiment import Experiment
from runner.lazy import np
from runner.net.estimates import Activity, estimate
from runner.overriders.site import HostValues
from runner.report.metrics import FRACTION
from runner.report.progress import Meter, meter
from runner.sessions.base import Session
from runner.training import loop
from runner.training.hooks.base import Hook
from runner.training.trainer import Diverged, StepResult, Trainer

log = logging.getLogger(__name__)

_NAME = "backtrack"
_INCIDENTAL = ("system.", "search.max_steps")  # These may change when a search resumes.


@dataclass(frozen=True)
class _Status:
    """How far a search has come. Its checkpoints hold this.

    Attributes:
        task: A checksum of its settings.
        origin: Identifies the state that it began from.
        bar: The accuracy that a trial must reach.
        cursors: Where each searched variable stands.
    """

    task: int
    origin: list[object]
    bar: float
    cursors: Mapping[str, Cursor]
    trials: int = 0

    @classmethod
    def of(cls, state: Checkpoint | None) -> _Status | None:
        if state is None or not (data := dict(state.metadata.search)):
            return None
        cursors = {name: Cursor(**each) for name, each in data.pop("cursors").items()}
        return cls(cursors=cursors, **data)


class _Recorder(Hook):
    """Shows a trial's progress, and keeps the metrics of its steps."""

    def __init__(self, shown: Meter, step_size: int) -> None:
        self._shown, self._step_size = shown, step_size
        self.results: list[StepResult] = []

    def after_steps(self, results: Sequence[StepResult]) -> None:
        self.results += results
        self._shown.advance(len(results) * self._step_size)


class Search(Session):
    """Moves overriders' state towards more compression, for as long as accuracy holds.

    The last state that passed is saved after each trial, so a search resumes with the trial that
    was interrupted.
    """

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        self._experiment = experiment = Experiment.of(config)
        self._settings = experiment.section(SearchSettings)
        self._author = replace(experiment.author, action="search")
        self._trainer = Trainer(experiment, start)
        self._trainer.horizon = self._settings.max_epochs.fine_tune
        self._engine = self._trainer.engine
        warn_unless_best(self._engine.loaded)

    def close(self) -> None:
        self._trainer.close()

    def search(self) -> dict[str, float]:
        """Returns each searched variable's result. That state is saved as `backtrack`."""
        with ExitStack() as stack:
            folder = self._experiment.run_folder
            writer = stack.enter_context(CheckpointWriter(folder)) if self._trainer.writes else None
            first = self._engine.loaded and self._engine.loaded.metadata
            identity = self._identity()
            state, status = self._resumed(*identity) or self._begun(*identity)
            self._engine.team.gather(None, patient=True)  # All have read the folder.
            is_new = state.metadata != first
            while True:
                proposals = self._proposals(state, status)
                metadata = replace(state.metadata, search=asdict(status), author=self._author)
                state = replace(state, metadata=metadata)
                if writer and (is_new or proposals):
                    writer.save(_NAME, partial(replace, state), is_latest=not proposals)
                if not proposals:
                    break
                state, status = self._try(state, status, proposals)
                is_new = True
        self._trainer.load(replace(state, path=None))
        return {name: cursor.value for name, cursor in status.cursors.items()}

    def _identity(self) -> tuple[int, list[object]]:
        """Returns the `task` and `origin` of `_Status`, which tell this search from others."""
        own = [
            pair
            for pair in leaves(self._engine.yaml).items()
            if not pair[0].startswith(_INCIDENTAL)
        ]
        # The same first state may come from a file or from memory, so its values identify it.
        start, names = self._engine.loaded, self._experiment.parameters
        digest = checksum(start.read(name) for name in names if start and name in start.entries)
        origin: list[object] = [digest, start and start.metadata.run, self._trainer.progress.step]
        return zlib.crc32(repr(own).encode()), origin

    def _resumed(self, task: int, origin: list[object]) -> tuple[Checkpoint, _Status] | None:
        """Returns the last state of an earlier try at this same search, if there is one."""
        start = self._engine.loaded
        if (status := _Status.of(start)) and status.task == task:
            origin = status.origin
        path = self._experiment.run_folder.files().get(_NAME)
        stored = (
            formats.read(path).verify()
            if path and self._experiment.system.checkpoint.save
            else None
        )
        status = _Status.of(stored)
        if stored and status and (status.task, status.origin) == (task, origin):
            log.info("Going on from %s, after %d trials.", stored, status.trials)
            return replace(stored, path=None), status
        return None

    def _begun(self, task: int, origin: list[object]) -> tuple[Checkpoint, _Status]:
        """Measures the baseline, and returns the state that the first trial starts from."""
        cursors = self._settings.cursors(self._experiment.parameters)
        stored = self._engine.loaded.entries if self._engine.loaded else {}
        if any(
            each.state and name not in stored for name, each in self._experiment.parameters.items()
        ):
            # A quantizer's first range could put the baseline at chance.
            self._trainer.update_overriders()
        state, bar = self._trainer.snapshot(), self._settings.accuracy
        if (baseline := bar.baseline) is None:
            baseline = self._measure(self._settings.max_epochs.profile, learns=False)
        log.info("The baseline is %.2f%%.", 100 * baseline)
        self._engine.metadata = replace(state.metadata, run=uuid.uuid4().hex)
        self._begin(state, {name: cursor.value for name, cursor in cursors.items()})
        return self._trainer.snapshot(), _Status(
            task, origin, baseline * (1 - bar.tolerance), cursors
        )

    def _proposals(self, state: Checkpoint, status: _Status) -> dict[str, float]:
        """Returns the values for the next trial: none, if the search is over."""
        cursors, settings = status.cursors, self._settings
        found = {name: value for name in cursors if (value := cursors[name].proposal()) is not None}
        if not found or status.trials >= (settings.max_steps or math.inf):
            return {}
        if settings.mode == "global":
            return found if len(found) == len(cursors) else {}
        values = HostValues(state.read)
        experiment = self._experiment
        costs = estimate(
            experiment.network, experiment.parameters, experiment.attachments, values, Activity()
        )
        key = "mem_weights" if settings.cost_key == "memory" else settings.cost_key
        name = max(found, key=lambda each: getattr(costs[cursors[each].layer], key, 0))
        return {name: found[name]}

    def _try(
        self, state: Checkpoint, status: _Status, proposals: dict[str, float]
    ) -> tuple[Checkpoint, _Status]:
        """Makes one trial. Returns its state if it passes, and otherwise `state` again."""
        self._engine.metadata = state.metadata
        self._begin(state, proposals)
        self._trainer.restart_average()
        try:
            accuracy = self._measure(self._settings.max_epochs.fine_tune, learns=True)
            tuned = self._trainer.snapshot()
        except Diverged:
            accuracy, tuned = -math.inf, state
        passes, cursors = accuracy >= status.bar, dict(status.cursors)
        for name, value in proposals.items():
            cursors[name] = (
                replace(cursors[name], value=value) if passes else cursors[name].after_failure()
            )
        log.info(
            "Trial %d, %s: %.2f%% against %.2f%%, so it is %s.",
            status.trials + 1,
            ", ".join(f"{cursors[name].layer} at {value:g}" for name, value in proposals.items()),
            *(100 * accuracy, 100 * status.bar, "kept" if passes else "undone"),
        )
        return tuned if passes else state, replace(
            status, cursors=cursors, trials=status.trials + 1
        )

    def _begin(self, state: Checkpoint, values: Mapping[str, float]) -> None:
        """Loads `state` with these `values` at epoch 0, and updates the overriders."""
        arrays = {
            name: np.array(value, state.entries[name].dtype) for name, value in values.items()
        }
        metadata = replace(state.metadata.restarted(), run=self._engine.metadata.run)
        self._trainer.load(replace(state.changed(arrays), metadata=metadata))
        self._trainer.update_overriders()

    def _measure(self, epochs: float, *, learns: bool) -> float:
        """Returns the training or validation accuracy after `epochs`, training if `learns`."""
        trainer, is_validated = self._trainer, self._settings.accuracy.data == "validate"
        steps = (
            trainer.steps_to(trainer.progress.epoch + epochs) if learns or not is_validated else 0
        )
        with meter("search", int(steps) * trainer.step_size) as shown:
            recorder = _Recorder(shown, trainer.step_size)
            loop.run(trainer, [recorder], steps, learns=learns)
        if is_validated:
            scores = trainer.validate()
            name, value = next(iter(scores.metrics.items()))
            if scores.ranking.scales[name] != FRACTION:
                message = f"a search goes by a fraction, and this task's first metric is {name}."
                raise UserError(message)
            return value
        if (name := self._experiment.task.running_metric) not in trainer.names:
            raise UserError(
                f"this task has no {name!r} in training. Set search.accuracy.data=validate."
            )
        return float(np.mean([each.metrics[name] for each in recorder.results]))
