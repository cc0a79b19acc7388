"""Running a sweep: each trial is a `runner` process, with a run folder of its own."""

from __future__ import annotations

import json
import logging
import math
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from runner import atomic, outputs
from runner.checkpoint import lock
from runner.checkpoint.folder import LATEST
from runner.checkpoint.stored import Checkpoint
from runner.config.audit import audit
from runner.config.changes import changes
from runner.config.config import Config
from runner.config.language import syntax
from runner.control import children, signals
from runner.errors import RunError, Stopped, UserError, listing
from runner.experiment.experiment import Experiment
from runner.experiment.sections import SECTIONS
from runner.report import journal
from runner.report.comparison.runs import validation_in
from runner.report.metrics import LOSS, Ranking
from runner.report.tables import Table
from runner.sweep.settings import Span, SweepSettings
from runner.sweep.start import keep_start
from runner.sweep.study import Study
from runner.training.settings import TrainSettings

log = logging.getLogger(__name__)

_CLAIM, _LOG, _BASE = ".claim", "log.txt", "base.yaml"
_POLL_SECONDS = 0.25
_OF_OTHER_ACTIONS = ("convert.", "export.", "profile.", "search.", "shrink.")
"""The sections that `train` and `eval` do not read."""


def check_space(experiment: Experiment) -> None:
    """Raises a UserError unless each swept key is a setting in use, with some valid value."""
    settings = experiment.section(SweepSettings)
    experiment.evaluation.refuse_model("sweep")
    if not settings.space:
        raise UserError(
            "sweep needs sweep.space, such as sweep.space.train.learning_rate=[0.1,0.01]."
        )
    for key, each in settings.space.items():
        if key.startswith(_OF_OTHER_ACTIONS) and not _is_referred_to(key, experiment.config):
            raise UserError(
                f"sweep.space: a trial only trains and evaluates, so {key} has no effect on it. "
                "Run a line for each value instead.",
                settings.origin("space"),
            )
        if experiment.evaluation.metric == LOSS and key.startswith("dataset.task.objective"):
            raise UserError(
                f"sweep.space: {key} changes what the loss is, so trials cannot be ranked by it. "
                "Set eval.metric to another metric.",
                settings.origin("space"),
            )
        errors = []
        values = [each.low, each.high] if isinstance(each, Span) else list(map(json.loads, each))
        for value in values:
            try:
                varied = Experiment(_with(experiment.config, {key: value}))
                varied.check()
                audit([*varied.readers, *experiment.readers], SECTIONS)
                break
            except UserError as error:
                errors.append(error)
        else:
            raise UserError(f"sweep.space: {errors[0].message}", settings.origin("space"))


def _is_referred_to(key: str, config: Config) -> bool:
    return f"$({key})" in config.to_yaml()


def folder_of(experiment: Experiment) -> Path:
    """Returns the folder that holds the trials."""
    return Path(
        os.path.expanduser(
            experiment.section(SweepSettings).folder or f"sweeps/{_name_of(experiment)}"
        )
    )


def _name_of(experiment: Experiment) -> str:
    return f"{experiment.config['model.name']}/{experiment.dataset.name}"


class Sweep:
    """Runs the trials of an `experiment`. Several processes can work on one sweep at once.

    Args:
        start: The state that the actions before it have left, which each trial starts from.
    """

    def __init__(self, experiment: Experiment, start: Checkpoint | None = None) -> None:
        self._experiment, settings = experiment, experiment.section(SweepSettings)
        self._settings = settings
        self.folder, name = folder_of(experiment), _name_of(experiment)
        with lock.held(self.folder, waits=True):
            self._study = Study(
                settings, self.folder, settings.name or name, experiment.system.seed
            )
            self._start = keep_start(experiment, start, self.folder)

    def run(self) -> None:
        """Runs trials until no new or interrupted one is left."""
        self._warn_of_changes()
        while True:
            with ExitStack() as claim:
                if (trial := self._claim(claim)) is None:
                    return
                self._run(trial)

    def table(self) -> Table:
        """Returns all trials, the best first."""
        keys = list(self._settings.space)
        rows = [
            (
                each.number,
                _WORDS[each.state.name],
                each.value,
                *map(self._study.decoded(each.params).get, keys),
            )
            for each in sorted(self._study.trials(), key=_rank, reverse=True)
        ]
        return Table(("trial", "state", "score", *keys), rows)

    def best(self) -> dict[str, Any]:
        """Returns the values of the best trial that finished, and writes them to best.yaml."""
        winner = max(self._study.trials(), key=_rank)
        if winner.state.name != "COMPLETE":
            raise RunError(
                f"no trial has finished. Their logs are in {self.folder}/trial-*/{_LOG}."
            )
        values = self._study.decoded(winner.params)
        outputs.write_text(self.folder / "best.yaml", syntax.dump(values))
        return values

    def _warn_of_changes(self) -> None:
        """Names the settings outside the space that differ from those of the first trial."""
        if (first := self.folder / "trial-0" / _BASE).exists():
            changed = changes(first.read_text("utf-8"), self._base(first.parent).to_yaml())
            free = (*self._settings.space, "system.search_path.", "system.log.")
            free += ("system.checkpoint.load",) if self._start else ()
            if keys := [key for key in changed if not key.startswith(free)]:
                log.warning(
                    "this sweep began with other values of %s, so its scores may not compare. To "
                    "begin anew, set another sweep.folder.",
                    listing(keys),
                )

    def _claim(self, stack: ExitStack) -> Any:
        """Returns the trial to run next: one that was cut off, or else a new one, or else None.

        Its lock is entered on the `stack`, which keeps other processes from taking it too.
        """
        with lock.held(self.folder, waits=True):
            for each in self._study.trials():
                # Another machine's claim shows only if its folder is on a disk that both share.
                is_here = each.user_attrs.get("host") in (None, socket.gethostname())
                folder = self._folder_of(each)
                if each.state.name == "RUNNING" and (is_here or folder.exists()):
                    with suppress(UserError):
                        stack.enter_context(lock.held(folder / _CLAIM))
                        if not self._study.trials()[each.number].state.is_finished():
                            return self._study.reopen(each)
            if (taken := self.folder / f"trial-{len(self._study.trials())}").exists():
                raise UserError(  # Its results would pass for those of the new trial's values.
                    f"{taken} belongs to another sweep. Set another sweep.folder, or restore "
                    "sweep.name and sweep.storage."
                )
            if trial := self._study.begin():
                trial.set_user_attr("host", socket.gethostname())
                stack.enter_context(lock.held(self._folder_of(trial) / _CLAIM))
            return trial

    def _run(self, trial: Any) -> None:
        """Trains and evaluates a trial, unless it has results already, and records the outcome."""
        folder, values = self._folder_of(trial), self._study.values(trial)
        words = " ".join(f"{key}={json.dumps(value)}" for key, value in values.items())
        log.info("Trial %d (%d of %d): %s", trial.number, trial.number + 1, self._study.size, words)
        results = journal.read_json(folder / journal.RESULTS)
        if not results and not self._train(trial, folder, values):
            self._study.end(trial, "PRUNED")
            log.info("Trial %d is pruned.", trial.number)
        elif results := journal.read_json(folder / journal.RESULTS):
            ranking = Ranking.stored(results, metrics := results["metrics"])
            value = merit if math.isfinite(merit := ranking.merit(metrics)) else None
            self._study.end(trial, "FAIL" if value is None else "COMPLETE", value)
            log.info("Trial %d scores %s.", trial.number, ranking.format(metrics))
        else:
            self._study.end(trial, "FAIL")
            *_, last = [
                "it was killed",
                *(folder / _LOG).read_text("utf-8", errors="replace").splitlines(),
            ]
            log.warning(
                "trial %d has failed: %s (%s)",
                trial.number,
                last.removeprefix("error: "),
                folder / _LOG,
            )

    def _train(self, trial: Any, folder: Path, values: Mapping[str, Any]) -> bool:
        """Runs the trial's process. Returns False if it was pruned."""
        experiment = self._experiment
        atomic.write_text(folder / _BASE, self._base(folder).to_yaml())
        words = [str(folder / _BASE), *(f"{k}={json.dumps(v)}" for k, v in values.items())]
        flags = ["--allow-code"] * experiment.config.allow_code
        command = [*children.RUNNER, *flags, "--", *words, "train", "eval"]
        with (
            (folder / _LOG).open("ab") as output,
            children.start(command, stdout=output, stderr=output) as process,
        ):
            try:
                for step, score in _validations(folder / journal.METRICS, process):
                    if (
                        self._settings.prune
                        and step not in self._study.trials()[trial.number].intermediate_values
                    ):
                        trial.report(score, step)
                        if trial.should_prune():
                            return False
            finally:
                process.terminate()  # If it still runs, it saves.
                process.wait()
        if process.returncode - 128 in signals.STOPS:  # It has saved, so it is no failure.
            raise Stopped(process.returncode)
        if process.returncode < 0:
            time.sleep(1)  # Whatever killed it may be about to kill this process too.
        return True

    def _base(self, folder: Path) -> Config:
        """Returns the configuration that the trial in `folder` applies its values to."""
        experiment, system = self._experiment, self._experiment.system
        is_named = (system.checkpoint.load or LATEST).lower() != LATEST
        loads = [str(folder), *(system.search_path.checkpoint.load if is_named else ())]
        values: dict[str, Any] = {
            "sweep": None,
            "system.search_path.checkpoint": None,
            "system.search_path.checkpoint.load": loads,
            "system.search_path.checkpoint.save": [str(folder)],
            "system.checkpoint.load": system.checkpoint.load if is_named else LATEST,
            "system.cluster.workers": [],
        }
        if self._start is not None:
            values["system.checkpoint.load"] = str(self._start)
        if system.checkpoint.save is None:
            values["system.checkpoint.save"] = {"interval": 0}
        if self._settings.prune and not experiment.section(TrainSettings).validation_interval:
            values["train.eval_interval"] = 1
        return _with(experiment.config, values)

    def _folder_of(self, trial: Any) -> Path:
        return self.folder / f"trial-{trial.number}"


_WORDS = {
    "COMPLETE": "done",
    "PRUNED": "pruned",
    "FAIL": "failed",
    "RUNNING": "running",
    "WAITING": "waiting",
}


def _rank(trial: Any) -> tuple[bool, float, int]:
    """Returns a sort key that is greatest for the best trial: complete, top score, earliest."""
    return trial.state.name == "COMPLETE", trial.value or 0, -trial.number


def _with(config: Config, values: Mapping[str, Any]) -> Config:
    changed = config.copy()
    for key, value in values.items():
        changed[key] = value
    return changed


def _validations(path: Path, process: subprocess.Popen[bytes]) -> Iterator[tuple[int, float]]:
    """Follows the metrics log at `path` until `process` ends, and yields each validation.

    Each is (its number from 1, its score), with the sign chosen so that higher is better.
    """
    offset = count = 0
    while process.poll() is None:
        with suppress(subprocess.TimeoutExpired):
            process.wait(_POLL_SECONDS)
        with suppress(FileNotFoundError), path.open("rb") as file:
            if file.seek(0, os.SEEK_END) < offset:  # It has resumed from an earlier step.
                offset = count = 0
            file.seek(offset)
            for line in file.readlines()[:-1]:  # The last may yet get a validation.
                offset += len(line)
                if scores := validation_in(journal.parse_row(line) or {}):
                    manifest = journal.read_json(path.with_name(journal.MANIFEST))
                    yield (count := count + 1), Ranking.stored(manifest, scores).merit(scores)
