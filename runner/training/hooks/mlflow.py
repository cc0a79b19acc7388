"""The hook that logs a run's settings, metrics and files to MLflow.

A run and its MLflow run share a key: checkpoints hold it as this hook's state, and the store as a
tag. Until a checkpoint has it, a file in the run folder does.

The parameters are the settings of `run.json`, and the metrics those of `metrics.jsonl`. The run's
own `eval` adds `eval_top1` and so on, unless saving is off. The status ends as `FINISHED` or
`FAILED`, or as `KILLED` for a run that was stopped.
"""

from __future__ import annotations

import itertools
import logging
import time
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

from runner.checkpoint.folder import BEST
from runner.checkpoint.stored import Checkpoint
from runner.config.language.reader import Section
from runner.config.settings import setting
from runner.config.types import Before, Count
from runner.errors import UserError, redacted
from runner.experiment.experiment import Experiment
from runner.experiment.results import resolved_settings
from runner.report import journal, tracking
from runner.report.metrics import LOSS
from runner.report.tracking import Point, Sender, TrackedRun
from runner.training.hooks.base import HOOKS, Hook, HookSettings, Outcome

if TYPE_CHECKING:
    from runner.training.trainer import StepResult, Trainer

log = logging.getLogger(__name__)

_STATUS: Mapping[Outcome, str] = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}
_EVAL_PREFIX = "eval_"
_STOP_SECONDS = 10
"""How long a run that is told to stop waits for the store. Resuming sends what is left."""


def _tags(value: Any) -> dict[str, str]:
    tags = value.reader.plain(value) if isinstance(value, Section) else value or {}
    if not isinstance(tags, dict) or any(isinstance(each, dict | list) for each in tags.values()):
        raise ValueError("it should map names without dots to texts, as in {team: vision}")
    return {str(name): str(text) for name, text in tags.items()}


@HOOKS.register("mlflow")
class MlflowSettings(HookSettings):
    """Logs settings, metrics and files to MLflow. It needs the extra `mlflow`."""

    uri: str | None = setting(
        None, "The store. By default MLFLOW_TRACKING_URI, or else mlflow.db in this folder."
    )
    experiment: str | None = setting(None, "MLflow's experiment. By default, the dataset's name.")
    name: str | None = setting(None, "The run's name. By default, its run folder's path.")
    tags: Annotated[Any, Before(_tags)] = setting(None, "The run's tags, as a mapping.")
    every: Count = setting(1, "Log training's metrics at every so many steps.")
    checkpoints: bool = setting(False, "Upload a finished run's last and best checkpoints too.")

    def check_installed(self) -> None:
        tracking.require_mlflow(self.origin())

    def build(self, trainer: Trainer, name: str) -> Hook:
        self.check_installed()
        return MlflowLog(trainer, self, name) if trainer.engine.team.is_chief else Hook()

    def after_eval(self, experiment: Experiment, state: Checkpoint, name: str) -> None:
        """Adds the scores of the run's own evaluation, if `state` is of a run that was logged."""
        folder, metadata = experiment.run_folder.path, state.metadata
        is_own = journal.read_json(folder / journal.MANIFEST).get("run") == metadata.run
        results = journal.read_json(folder / journal.RESULTS)
        if not (is_own and results and name in metadata.hooks) or journal.OWN_RESULTS in results:
            return
        scores = {LOSS: results[LOSS], **results["metrics"], **results.get("further", {})}
        try:
            if (run := self.tracked(experiment, metadata.hooks[name]["key"])).find():
                run.update(_points(results["step"], scores, _EVAL_PREFIX))
                run.add_files([folder / journal.RESULTS])
        except Exception as error:  # Each kind of store has errors of its own.
            log.warning("cannot log the scores to MLflow: %s.", tracking.cause_of(error))

    def tracked(self, experiment: Experiment, key: str) -> TrackedRun:
        """Returns the MLflow run that has `key`, without asking the store for it yet."""
        name = self.experiment or str(experiment.dataset.name)
        return TrackedRun(tracking.store_uri(self.uri), name, key)


class MlflowLog(Hook):
    """Mirrors a run in MLflow. Only a store that fails before a new run's first step stops it."""

    def __init__(self, trainer: Trainer, settings: MlflowSettings, name: str) -> None:
        self._trainer, self._settings, self._name = trainer, settings, name
        self._folder = trainer.experiment.run_folder
        self._first_step = trainer.progress.step
        self._sender: Sender | None = None
        self._validated = trainer.engine.metadata.validation.examples
        self._config = trainer.engine.yaml
        self._values = resolved_settings(trainer.experiment, self._config)
        self._note = self._folder.path / f".{name.replace(' ', '-').lower()}.json"
        start = trainer.experiment.author.line, self._config, trainer.progress.step
        self._start = zlib.crc32(repr(start).encode())
        key = self._key_of_state() or self._key_of_unsaved_attempt()
        self._key = key or uuid.uuid4().hex
        self._run = settings.tracked(trainer.experiment, self._key)
        if key is None:
            self._check_store()
        trainer.keep_hook_state(name, {"key": self._key})

    @contextmanager
    def active(self) -> Iterator[None]:
        if self._trainer.writes:
            journal.write_json(self._note, {"start": self._start, "key": self._key})
        yield

    def after_steps(self, results: Sequence[StepResult]) -> None:
        for each in results:
            if self._sender and not each.step % self._settings.every:
                pace = {"epoch": each.epoch, "rate": each.rate, "speed": each.speed}
                self._sender.add(_points(each.step, pace | each.metrics))

    def on_pause(self) -> None:
        # By the first pause, the run folder's logs are this run's.
        self._sender = self._sender or Sender(self._run, self._connect)
        metadata = self._trainer.engine.metadata
        if self._validated != metadata.validation.examples == metadata.progress.examples:
            self._validated, scores = metadata.validation.examples, metadata.validation.scores
            self._sender.add(_points(metadata.progress.step, scores, journal.VALIDATION_PREFIX))

    def on_end(self, outcome: Outcome) -> None:
        if outcome == "finished" and self._trainer.writes:
            self._note.unlink(missing_ok=True)
        if self._sender is None:
            return
        timeout = _STOP_SECONDS if outcome == "stopped" else None
        if not self._sender.close(lambda: self._finish(outcome), timeout):
            log.warning("the MLflow run is left incomplete, since its store does not answer.")

    def _key_of_state(self) -> str | None:
        """Returns the key of the run that goes on. From a named checkpoint, a new one begins."""
        engine = self._trainer.engine
        state, loaded = engine.metadata.hooks.get(self._name, {}), engine.loaded
        if loaded and loaded.is_named and loaded.metadata.hooks.get(self._name) == state:
            return None
        return state.get("key")

    def _key_of_unsaved_attempt(self) -> str | None:
        """Returns the key of an attempt at this very start that died before it saved."""
        note = journal.read_json(self._note)
        if not self._trainer.writes or note.get("start") != self._start:
            return None
        saves = (each for each in self._folder.metadata_by_file().values() if each.sequence)
        has_saved = any(each.hooks.get(self._name) == {"key": note["key"]} for each in saves)
        return None if has_saved else note["key"]

    def _check_store(self) -> None:
        try:
            self._run.find()
        except Exception as error:  # Each kind of store has errors of its own.
            raise UserError(
                f"cannot start an MLflow run in {self._run.uri}: {tracking.cause_of(error)}. Check "
                "the hook's uri and experiment, and MLFLOW_TRACKING_URI.",
                self._settings.origin("uri"),
            ) from None

    def _connect(self) -> None:
        """Opens the run, and sends what it lacks of the steps before this start."""
        name = self._settings.name or str(self._folder.path)
        self._run.open(name, self._settings.tags, self._values)
        message = "Logging to MLflow's run %s, in %s."
        log.info(message, self._run.id, redacted(self._run.uri), extra={"once": True})
        self._run.add_text(journal.CONFIG, self._config)
        if not self._trainer.writes:
            return
        self._run.add_files([self._folder.path / journal.MANIFEST])
        with (self._folder.path / journal.METRICS).open("rb") as file:
            rows = journal.rows_forwards(file)
            earlier = itertools.takewhile(lambda row: row["step"] <= self._first_step, rows)
            self._run.extend(point for row in earlier for point in self._points_of(row))

    def _points_of(self, row: journal.Row) -> Iterator[Point]:
        is_due = not row["step"] % self._settings.every
        values = {
            key: value
            for key, value in row.items()
            if key != "step" and (is_due or key.startswith(journal.VALIDATION_PREFIX))
        }
        return _points(row["step"], values)

    def _finish(self, outcome: Outcome) -> None:
        if self._trainer.writes:
            self._run.add_files(self._folder.path / n for n in (journal.MANIFEST, journal.METRICS))
            if outcome == "finished" and self._settings.checkpoints:
                last = self._folder.latest()
                paths = last.path if last else None, self._folder.files().get(BEST)
                self._run.add_files(filter(None, paths), "checkpoints")
        self._run.end(_STATUS[outcome])


def _points(step: int, values: Mapping[str, Any], prefix: str = "") -> Iterator[Point]:
    """Returns a point for each of the `values` that is a number, stamped with the present time."""
    now = time.time_ns() // 1_000_000
    return (
        Point(prefix + k, v, now, step) for k, v in values.items() if isinstance(v, int | float)
    )
