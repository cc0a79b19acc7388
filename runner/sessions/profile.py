"""The Profile session."""

from __future__ import annotations

import importlib

from runner.lazy import v1
from runner.sessions.learning import Learning

_WARMUP_STEPS = 3


class Profile(Learning):
    """Measures training steps on its own copy of the state, and saves nothing."""

    def timeline(self) -> str:
        """Returns one warmed-up training step as a Chrome trace, in JSON."""
        for _ in range(_WARMUP_STEPS):
            self._advance()
        trace = v1.RunMetadata()
        self._advance(
            options=v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE), run_metadata=trace
        )
        # TensorFlow has no public name for this module.
        timeline = importlib.import_module("tensorflow.python.client.timeline")
        return timeline.Timeline(trace.step_stats).generate_chrome_trace_format()
