"""A TensorFlow Session whose runs are bounded, traced, and explained when they fail."""

from __future__ import annotations

import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any

from runner import tflex
from runner.config.system import System
from runner.data.batches import Batches
from runner.errors import RunError, UserError
from runner.lazy import tf

log = logging.getLogger(__name__)

_UNCOMPILED = re.compile(
    r"unsupported operations.*? on XLA_\w+: (\w+).*?\{\{node (.*?)\}\}", re.DOTALL
)


class Runtime:
    """Runs a finished `graph`, whose input comes from `batches`."""

    def __init__(
        self, graph: Any, towers: tflex.Towers, system: System, batches: Batches | None
    ) -> None:
        self._system, self._batches, self._timeout = system, batches, system.run_timeout()
        self._is_stalled = False
        self._session = towers.session(graph, log_device_placement=system.log_device_placement)

    def run(self, fetches: Any, feeds: Any = None, **options: Any) -> Any:
        """Is `Session.run`, but raises UserError or RunError where it can tell the cause."""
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
            threading.Thread(target=self._close, daemon=True).start()
        else:
            self._close()

    def _close(self) -> None:
        batches, self._batches = self._batches, None
        if batches is not None:
            batches.stop(self._session)
            if batches.skipped:
                log.warning("bad examples that were skipped: %d.", len(batches.skipped))
        self._session.close()

    def _bounded(self, work: Callable[[], Any]) -> Any:
        """TensorFlow's own timeout waits for the op that is stuck, so a thread is waited for."""
        if self._timeout is None:
            return work()
        outcome: futures.Future[Any] = futures.Future()

        def settle() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)

        threading.Thread(target=settle, daemon=True).start()
        if futures.wait([outcome], min(self._timeout, threading.TIMEOUT_MAX)).done:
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
