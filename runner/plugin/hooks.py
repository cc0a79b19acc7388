"""The hook that plug-ins subclass, what it is handed, and its adapter."""

from __future__ import annotations

import copy
import json
import math
import operator
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.checkpoint.stored import Checkpoint
from runner.errors import Origin, UserError
from runner.plugin.base import Adapter, Plugin, as_data
from runner.training.hooks import base
from runner.training.trainer import Diverged, StepResult, Trainer


class Run:
    """The training run, as it stands when a hook is called.

    Attributes:
        step, epoch: How many have been made.
        metrics: Those of the one batch before the hook's last pause, by name.
        validation: The metrics of the last validation, with its `loss`. Empty before the first.
        folder: The run folder, or None if training saves nothing.
        memory: The hook's own JSON data, which checkpoints hold.
    """

    def __init__(self, trainer: Trainer, state: dict[str, Any]) -> None:
        self._trainer, self._state = trainer, state
        self.step, self.epoch = trainer.progress.step, trainer.progress.epoch
        self.metrics: Mapping[str, float] = dict(state.get("metrics", {}))
        self.validation: Mapping[str, float] = dict(trainer.engine.metadata.validation.scores)
        self.folder: Path | None = trainer.experiment.run_folder.path if trainer.writes else None
        self.memory: dict[str, Any] = state.get("memory", {})

    def step_at(self, epoch: float) -> int | None:
        """Returns the step that completes `epoch`, or None if that has been made."""
        return self.step + int(steps) if (steps := self._trainer.steps_to(epoch)) else None

    def state(self) -> Checkpoint:
        """Returns a copy of every variable, as a session's `state` does."""
        return self._trainer.snapshot()

    def stop(self, cause: str) -> None:
        """Finishes the run at this step. The `cause` goes on from "Stopping early, since"."""
        self._state["stop"] = str(cause)


class Hook(Plugin):
    """Something to do between training steps. Subclasses write any of these methods."""

    def start(self, run: Run) -> None:
        """Is called before the first step, and again whenever the run resumes."""

    def next_pause(self, run: Run) -> int | None:
        """Returns the step after which to `pause` next, or None. By default, the epoch's last."""
        return run.step_at(math.floor(run.epoch) + 1)

    def pause(self, run: Run) -> None:
        """Is called once at that step, after any validation and before any checkpoint."""

    def finish(self, run: Run) -> None:
        """Is called after the last save, when training has ended or been stopped."""


class HookAdapter(Adapter, base.HookSettings):
    """An entry of `train.hooks` that names a plug-in's hook."""

    public, registry = Hook, base.HOOKS

    def build(self, trainer: Trainer, name: str) -> base.Hook:
        return _Calls(self, trainer, name)


class _Calls(base.Hook):
    """Calls a plug-in's hook on the chief, and tells the other workers what came of it.

    Its state has the plug-in's `memory`, the step that is `due`, the `metrics` of that step, any
    cause to `stop`, and the `settings` under which the plug-in decided on those.
    """

    def __init__(self, adapter: HookAdapter, trainer: Trainer, name: str) -> None:
        self._adapter, self._trainer, self._name = adapter, trainer, name
        state, settings = trainer.engine.metadata.hooks.get(name, {}), as_data(adapter.as_dict())
        del settings["type"]
        if state.get("settings") != settings:
            is_owed = state.get("due") == trainer.progress.step  # As after a pause that failed.
            kept = ("memory", "due", "metrics") if is_owed else ("memory",)
            state = {"settings": settings} | {key: state[key] for key in kept if key in state}
        self._state: dict[str, Any] = state

    @contextmanager
    def active(self) -> Iterator[None]:
        self._call("start", asks_for_pause=self._state.get("due") is None)
        yield

    def after_run(self) -> None:
        if self._trainer.engine.team.is_chief:
            self._guarded("finish", Run(self._trainer, copy.deepcopy(self._state)))

    def steps_to_pause(self) -> float:
        due = self._state.get("due")
        return math.inf if due is None else max(0, due - self._trainer.progress.step)

    def after_steps(self, results: Sequence[StepResult]) -> None:
        if not self.steps_to_pause():  # The run may stop before the pause, which must have these.
            self._keep(self._state | {"metrics": results[-1].metrics})

    def on_pause(self) -> None:
        if not self.steps_to_pause():
            self._call("pause", asks_for_pause=True)

    def ending(self) -> base.Ending | None:
        remedy = f"change or remove {self._adapter.type} in train.hooks"
        return base.Ending(self._state["stop"], remedy) if "stop" in self._state else None

    def _call(self, method: str, *, asks_for_pause: bool) -> None:
        """Calls the plug-in on a copy of the state, so that a call which fails changes nothing."""
        state, team = copy.deepcopy(self._state), self._trainer.engine.team
        if team.is_chief:
            run = Run(self._trainer, state)
            self._guarded(method, run)
            if asks_for_pause:
                state["due"] = self._checked_step(self._guarded("next_pause", run))
            state["memory"] = self._as_stored(run.memory)
        self._keep(team.gather(state, patient=True)[0])

    def _keep(self, state: dict[str, Any]) -> None:
        self._state = state
        self._trainer.keep_hook_state(self._name, state)

    def _guarded(self, method: str, run: Run) -> Any:
        """Turns the plug-in's failure into a UserError, which has training save before it ends."""
        try:
            return getattr(self._adapter.plugin, method)(run)
        except (UserError, Diverged):
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[:2][-1]
            raise UserError(
                f"{type(self._adapter).__name__}.{method} raised {type(error).__name__}: {error}. "
                "Mend it, and repeat the command to go on from this step.",
                Origin(frame.filename, frame.lineno),
            ) from error

    def _checked_step(self, step: Any) -> int | None:
        now = self._trainer.progress.step
        if step is None or (hasattr(step, "__index__") and step > now):
            return step and operator.index(step)
        raise self._adapter.breach("next_pause", step, f"a whole number above {now}, or None")

    def _as_stored(self, memory: Any) -> Any:
        """Returns `memory` as a resumed run would find it, so that an unbroken one does too."""
        try:
            return json.loads(json.dumps(as_data(memory)))
        except (TypeError, ValueError) as error:
            message = f"{type(self._adapter).__name__}'s run.memory must hold JSON data: {error}."
            raise UserError(message, self._adapter.origin("type")) from None
