"""Reading TensorFlow's trace of a run in terms of a network's layers."""

from __future__ import annotations

import importlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from runner.lazy import tf
from runner.net.backward import REPLAY
from runner.net.network import Network

INPUT_WAIT = "(waiting for input)"
OTHER = "(loss and optimizer)"
_BACKWARD = re.compile(rf"(^|/)(gradients|{REPLAY})(_\d+)?/")
_TYPE = re.compile(r" = (?:_Mkl(?:Native)?)?(\w+)\(")
_FREE = frozenset({"Cast", "Const", "Identity", "IdentityN", "Reshape", "Squeeze", "ExpandDims"})


class Trace:
    """The `step_stats` of one `Session.run`."""

    def __init__(self, stats: Any, network: Network) -> None:
        self._stats, self._model = stats, network.name
        self._layers = {node.name for node in network.nodes}

    def seconds(self) -> Counter[tuple[str, bool]]:
        """Returns the time of all ops, by layer and by whether they are of the backward pass."""
        found: Any = Counter()
        for op in self._ops():
            found[self._place_of(op.node_name)] += op.all_end_rel_micros / 1e6
        return found

    def seconds_in_float32(self) -> Counter[tuple[str, str]]:
        """Returns the time of the layers' ops that make a float32 array, by layer and op type.

        Casts are left out, as are the ops that only name or view a tensor.
        """
        found: Any = Counter()
        for op in self._ops():
            layer, _ = self._place_of(op.node_name)
            kind = _TYPE.search(op.timeline_label)
            made = [each.tensor_description for each in op.output if each.slot == 0]
            is_float32 = any(tf.float32 == each.dtype and each.shape.dim for each in made)
            if layer in self._layers and is_float32 and kind and kind[1] not in _FREE:
                found[layer, kind[1]] += op.all_end_rel_micros / 1e6
        return found

    def compiled_layers(self) -> set[str]:
        """Returns the layers in which XLA runs several ops as one. Their memory is untraced."""
        calls = (op for op in self._ops() if "PartitionedCall(" in op.timeline_label)
        return {self._place_of(op.node_name)[0] for op in calls} & self._layers

    def allocated(self) -> Counter[tuple[str, bool]]:
        """Returns the bytes that all ops allocate, grouped as in `seconds`."""
        found: Counter[tuple[str, bool]] = Counter()
        for op in self._ops():
            found[self._place_of(op.node_name)] += sum(each.total_bytes for each in op.memory)
        return found

    def peak(self) -> int:
        """Returns the most bytes that the run held at once. Variables are not among them."""
        memories = (memory for op in self._ops() for memory in op.memory)
        changes = sorted(
            (record.alloc_micros, record.alloc_bytes)
            for memory in memories
            for record in memory.allocation_records
        )
        return max(itertools.accumulate(size for _, size in changes), default=0)

    def as_chrome_trace(self) -> str:
        """Returns JSON for chrome://tracing or Perfetto, with each op named after its layer."""
        # TensorFlow has no public name for this module.
        timeline = importlib.import_module("tensorflow.python.client.timeline")
        trace = json.loads(timeline.Timeline(self._stats).generate_chrome_trace_format())
        for event in trace["traceEvents"]:
            if event["ph"] == "X":
                layer, is_backward = self._place_of(event["args"]["name"])
                event["name"] = f"{layer}{' backward' * is_backward}: {event['name']}"
        return json.dumps(trace)

    def _ops(self) -> Iterator[Any]:
        for device in self._stats.dev_stats:
            # A GPU's kernels are listed for each stream, and again for all of them together.
            if not re.search(r"/stream:\d|/memcpy|/host:", device.device):
                yield from device.node_stats

    def _place_of(self, op: str) -> tuple[str, bool]:
        """Returns the layer that the op of this name belongs to, and whether it runs backward."""
        parts = op.split("/")
        for start in reversed([i for i, part in enumerate(parts) if part == self._model]):
            for end in range(len(parts), start, -1):
                if (name := "/".join(parts[start:end])) in self._layers:
                    return name, bool(_BACKWARD.search("/".join(parts[:start]) + "/"))
        return INPUT_WAIT if "IteratorGetNext" in op else OTHER, bool(_BACKWARD.search(op))
