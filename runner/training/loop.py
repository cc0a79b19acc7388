"""The training loop. It makes steps and calls hooks, and knows nothing of what those do."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress

from runner.training.hooks.base import Ending, Hook, Interrupted, Outcome
from runner.training.pace import Pace
from runner.training.trainer import Trainer


def run(trainer: Trainer, hooks: Sequence[Hook], steps: float, *, learns: bool = True) -> None:
    """Makes so many `steps`, which may be infinity, unless one of the `hooks` ends that sooner."""
    try:
        _run(trainer, hooks, steps, learns)
    except BaseException as error:
        _end(hooks, "failed" if isinstance(error, Exception) else "stopped")
        raise
    _end(hooks, "finished" if is_finished(trainer, hooks) else "stopped")


def _end(hooks: Sequence[Hook], outcome: Outcome) -> None:
    for hook in hooks:
        hook.on_end(outcome)


def _run(trainer: Trainer, hooks: Sequence[Hook], steps: float, learns: bool) -> None:
    pace, team = Pace(trainer.experiment.system.run_timeout()), trainer.engine.team
    with ExitStack() as stack:
        for hook in reversed(hooks):
            stack.enter_context(hook.active())
        stack.enter_context(suppress(Interrupted))
        while True:
            for hook in hooks:
                hook.on_pause()
            if not steps or ending(hooks):
                break
            pauses = (hook.steps_to_pause() for hook in hooks)
            count = int(min(steps, *pauses, *team.gather(pace.steps)))
            with pace.timing(count):
                results = trainer.advance(count, learns=learns)
            for hook in hooks:
                hook.after_steps(results)
            steps -= count
    for hook in hooks:
        hook.after_run()


def ending(hooks: Sequence[Hook]) -> Ending | None:
    """Returns why one of the `hooks` wants no more steps, if one does."""
    return next(filter(None, (hook.ending() for hook in hooks)), None)


def is_finished(trainer: Trainer, hooks: Sequence[Hook]) -> bool:
    """Tells whether a run has no step left to make, and no hook has work left at its last step."""
    has_steps = trainer.steps_left() and not ending(hooks)
    return not has_steps and all(hook.steps_to_pause() for hook in hooks)
