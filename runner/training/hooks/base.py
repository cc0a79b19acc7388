"""What a hook is: something that the training loop calls between steps.

The loop makes several steps in one `Session.run`, and pauses in between. How often it pauses
depends on the machine's speed, but it always does where a hook asks it to. So a hook that changes
results must act only at the steps that it asked for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from runner.config.audit import Extras
from runner.config.registry import Registry
from runner.config.settings import Component

if TYPE_CHECKING:
    from runner.checkpoint.stored import Checkpoint
    from runner.experiment.experiment import Experiment
    from runner.training.trainer import StepResult, Trainer

Outcome = Literal["finished", "stopped", "failed"]
"""How a call of `train` has ended. A run that is stopped has steps left, and can be resumed."""


class Interrupted(Exception):
    """A hook raises this to leave the loop at once. The run is unfinished, and can be resumed."""


class Ending(NamedTuple):
    """Why a run is finished before its last step, and what the user can do to go on."""

    cause: str
    remedy: str


class Hook:
    """The loop calls each method on all its hooks, in their order. By default, they do nothing.

    State that must survive a kill goes to `Trainer.keep_hook_state`.
    """

    def active(self) -> AbstractContextManager[object]:
        """Returns the context that the loop runs in. That of the last hook is the outermost."""
        return nullcontext()

    def steps_to_pause(self) -> float:
        """Returns the steps until it next needs a pause: 0 if that is due, or infinity.

        All workers must get the same number, and after `on_pause` it must not be 0.
        """
        return math.inf

    def after_steps(self, results: Sequence[StepResult]) -> None:
        """Is told of the steps since the last pause, before any hook's `on_pause`."""

    def on_pause(self) -> None:
        """Does whatever is due. It is also called before the first step."""

    def after_run(self) -> None:
        """Is called once every hook's context has ended, unless the run has failed."""

    def on_end(self, outcome: Outcome) -> None:
        """Is called last, however the loop has ended, even if this hook's context never began."""

    def ending(self) -> Ending | None:
        """Returns why the run should make no more steps, if it should not."""
        return None


class HookSettings(Component):
    """An entry of `train.hooks`."""

    extras: ClassVar[Extras] = "refuse"

    def check_installed(self) -> None:
        """Raises a UserError if the hook needs a library that is missing."""

    def after_eval(self, experiment: Experiment, state: Checkpoint, name: str) -> None:
        """Is told that `eval` has stored its scores of `state`. `name` is as for `build`."""

    def build(self, trainer: Trainer, name: str) -> Hook:
        """Returns the hook for one call of `train`. It keeps any state under `name`."""
        raise NotImplementedError


HOOKS = Registry("hook", HookSettings)
