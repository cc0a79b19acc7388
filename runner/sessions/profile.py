"""The Profile session."""

from __future__ import annotations

import resource
import time
from collections.abc import Iterator
from typing import Any

from runner.checkpoint.saver import bytes_of
from runner.checkpoint.stored import Checkpoint
from runner.config.config import Config
from runner.engine.traces import OTHER, Trace
from runner.errors import listing
from runner.experiment.experiment import Experiment
from runner.lazy import v1
from runner.sessions.base import Session
from runner.tflex import precision
from runner.training.trainer import Trainer

_WARMUP_STEPS = 3
_MOST_STEPS, _SECONDS = 16, 2.0
"""How many steps are traced, unless they would take longer than this."""


class Profile(Session):
    """Measures training steps on its own copy of the state, and saves nothing."""

    def __init__(self, config: Config | Experiment, start: Checkpoint | None = None) -> None:
        self._trainer = Trainer(Experiment.of(config), start, is_shared=False)
        self._engine, self._network = self._trainer.engine, self._trainer.experiment.network

    def timeline(self) -> str:
        """Returns one warmed-up training step as a Chrome trace, in JSON."""
        self._trainer.advance(_WARMUP_STEPS)
        return self._trace(1).as_chrome_trace()

    def profile(self) -> dict[str, Any]:
        """Returns what one training step costs, in all and for each layer, as plain data."""
        self._trainer.advance(_WARMUP_STEPS)
        steps = max(2, min(_MOST_STEPS, int(_SECONDS / self._time(1))))
        seconds = self._time(steps) / steps  # This also uses up the batches read ahead.
        trace = self._trace(steps)
        found = {
            "layout": str(self._engine.layout),
            "step_ms": 1000 * seconds,
            "images_per_second": self._trainer.step_size / seconds,
            "input_wait": self._trainer.input_wait,
            "peak_bytes": trace.peak(),
            "variable_bytes": sum(map(bytes_of, self._engine.variables.values())),
            "process_peak_bytes": 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss,
            "layers": list(self._layers(trace, steps)),
            "float32_ops": self._float32_ops(trace, steps),
        }
        return {**found, "advice": list(self._advice(found, trace))}

    def _time(self, steps: int) -> float:
        start = time.perf_counter()
        self._trainer.advance(steps)
        return time.perf_counter() - start

    def _trace(self, steps: int) -> Trace:
        metadata, options = v1.RunMetadata(), v1.RunOptions(trace_level=v1.RunOptions.FULL_TRACE)
        self._trainer.advance(steps, options=options, run_metadata=metadata)
        return Trace(metadata.step_stats, self._network)

    def _layers(self, trace: Trace, steps: int) -> Iterator[dict[str, Any]]:
        seconds, allocated = trace.seconds(), trace.allocated()
        costs = {node.name: self._network.cost(node) for node in self._network.nodes}
        for name, cost in {**costs, OTHER: None}.items():
            yield {
                "layer": name,
                "macs": cost.macs if cost else 0,
                "forward_ms": 1000 * seconds[name, False] / steps,
                "backward_ms": 1000 * seconds[name, True] / steps,
                "forward_bytes": allocated[name, False] // steps,
                "backward_bytes": allocated[name, True] // steps,
            }

    def _float32_ops(self, trace: Trace, steps: int) -> list[dict[str, Any]]:
        """Returns the types of op that a lower precision leaves in float32, the slowest first."""
        if self._engine.experiment.system.precision == "float32":
            return []
        found: dict[str, dict[str, Any]] = {}
        for (layer, op), seconds in trace.seconds_in_float32().most_common():
            entry = found.setdefault(op, {"op": op, "ms": 0, "layers": []})
            entry["ms"] += 1000 * seconds / steps
            entry["layers"].append(layer)
        return sorted(found.values(), key=lambda entry: -entry["ms"])

    def _advice(self, found: dict[str, Any], trace: Trace) -> Iterator[str]:
        if self._engine.layout.xla:
            yield "XLA runs all the layers as one op. To tell them apart, set system.xla=false."
        elif compiled := sorted(trace.compiled_layers()):
            yield (
                f"XLA compiles parts of {listing(compiled, 3)}. Those compute in float32, and "
                "the table and the peak miss their memory. To see both, set system.xla=false."
            )
        if found["input_wait"] > 0.1:
            yield (
                "The step waits for input. Raise system.preprocess.cache or num_threads, or store "
                "smaller images."
            )
        if found["peak_bytes"] > 2**30 and not self._trainer.settings.recompute:
            yield "If memory is short, train.recompute=auto saves most of that peak."
        is_full = self._engine.experiment.system.precision == "float32"
        if is_full and precision.is_native("bfloat16", self._engine.layout.towers.kind):
            yield "This device has bfloat16 arithmetic: try system.precision=bfloat16."
