"""Keeps a copy of every variable on each replica's device, so that no step moves weights."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from runner.lazy import tf, v1

T = TypeVar("T")


class Mirror:
    """The variables of the default graph, on several `devices`.

    The first device has the originals, which checkpoints save and load. The copies stay equal to
    them because each replica makes the same update from the same gradients.

    Attributes:
        copies: By the name of an original, its copy on each further device.
    """

    def __init__(self, devices: Sequence[str]) -> None:
        self.devices, self._graph = devices, v1.get_default_graph()
        self.copies: dict[str, list[Any]] = {}

    def each(self, build: Callable[[int], T]) -> list[T]:
        """Calls `build` with each replica's index, on its device, and returns the results.

        Each call must add the same variables in the same order.
        """
        results, added = [], []
        for index, device in enumerate(self.devices):
            earlier = len(self._variables())
            # Optimizers name their variables after the scopes, and the originals must have none.
            scope = f"replica{index}" if index else v1.get_variable_scope()
            with (
                tf.device(device),
                v1.variable_scope(scope, auxiliary_name_scope=False),
                v1.name_scope(f"replica{index}/" if index else None),
            ):
                results.append(build(index))
            added.append(self._variables()[earlier:])
        self.copies |= {first.op.name: others for first, *others in zip(*added, strict=True)}
        return results

    def originals(self) -> dict[str, Any]:
        """Returns all the graph's variables but the copies, by name."""
        copies = {copy.op.name for each in self.copies.values() for copy in each}
        return {each.op.name: each for each in self._variables() if each.op.name not in copies}

    def broadcast(self) -> list[Any]:
        """Returns the ops to run once originals have been set. They set all the copies."""
        assignments = []
        for name, original in self.originals().items():
            for copy in self.copies.get(name, ()):
                with tf.device(original.device):
                    value = original.read_value()
                with tf.device(copy.device):
                    assignments.append(copy.assign(value, read_value=False))
        return [tf.group(assignments)] if assignments else []

    def _variables(self) -> list[Any]:
        return self._graph.get_collection(v1.GraphKeys.GLOBAL_VARIABLES)
