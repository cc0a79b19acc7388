"""Wraps a TensorFlow Session with timeouts, debug logs of each run, and clearer errors."""

from __future__ import annotations

import logging
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from runner.config.system import System
from runner.errors import RunError, UserError
from runner.lazy import tf
from runner.tflex.workers import waiting
from runner.tflex.workers.team import Team

log = logging.getLogger(__name__)

_UNCOMPILED = re.compile(
    r"unsupported operations.*? on XLA_\w+: (\w+).*?\{\{node (.*?)\}\}", re.DOTALL
)


class Input(Protocol):
    """What a Runtime needs of its batches. `Reader` says what each method does."""

    def stop(self, session: Any) -> None: ...

    def explain(self, error: Any) -> Exception | None: ...


class Runtime:
    """Owns a `session`, whose input comes from `batches` and whose runs may wait for a `team`."""

    def __init__(self, session: Any, team: Team, system: System, batches: Input | None) -> None:
        self._session, self._team, self._system, self._batches = session, team, system, batches
        self._timeout, self._is_stalled = system.run_timeout(), False

    def run(self, fetches: Any, feeds: Any = None, **options: Any) -> Any:
        """Calls `Session.run`, but raises UserError or RunError where it can tell the cause."""
        start = time.perf_counter()
        try:
            return self._bounded(partial(self._session.run, fetches, feeds, **options))
        except tf.errors.OpError as error:
            raise self._explain(error) or error from None
        finally:
            if log.isEnabledFor(logging.DEBUG):
                milliseconds = 1000 * (time.perf_counter() - start)
                log.debug("Session.run of %s took %.1f ms.", _describe(fetches), milliseconds)

    def close(self) -> None:
        """Frees the devices, and the threads that read data."""
        if self._is_stalled:  # Whatever held up the run may hold this up for ever.
            waiting.started(self._close)
        else:
            self._close()

    def _close(self) -> None:
        batches, self._batches = self._batches, None
        if batches is not None:
            batches.stop(self._session)
        self._session.close()

    def _bounded(self, work: Callable[[], Any]) -> Any:
        """Returns `work()`, or raises RunError if it times out or waiting for the team fails."""
        if self._team.count > 1:
            try:
                return self._team.wait_for(work)
            except RunError:
                self._is_stalled = True
                raise
        if self._timeout is None:
            return work()
        if waiting.ends_within(self._timeout, outcome := waiting.started(work)):
            return outcome.result()
        self._is_stalled = True
        raise RunError(
            f"a Session.run timed out after {self._timeout:g} s. Look for a stalled disk or "
            "device, or raise system.timeout, which TIMEOUT_IN_MS sets too."
        )

    def _explain(self, error: Any) -> Exception | None:
        if self._batches is not None and (cause := self._batches.explain(error)):
            return cause
        if isinstance(error, tf.errors.ResourceExhaustedError):
            return RunError(
                f"out of memory at a batch of {self._system.batch_size}. Lower "
                "system.batch_size_per_gpu, and raise train.accumulate to keep the step's size; "
                "or set train.recompute=auto."
            )
        if (
            isinstance(error, tf.errors.UnimplementedError)
            and "determinis" in error.message.lower()
        ):
            return UserError(
                f"{error.op.name if error.op else 'an op'} has no kernel that repeats its results "
                "on this device. Set system.deterministic=false, or system.device=cpu.",
                self._system.origin("deterministic"),
            )
        if match := _UNCOMPILED.search(error.message):
            return UserError(
                f"XLA cannot compile the op {match[1]}, at {match[2]}. Set system.xla=false.",
                self._system.origin("xla"),
            )
        return None


def _describe(fetches: Any) -> str:
    names = [each.name for each in tf.nest.flatten(fetches)]
    return (
        f"{names[-1]} and {len(names) - 1} more" if len(names) > 1 else "".join(names) or "nothing"
    )
