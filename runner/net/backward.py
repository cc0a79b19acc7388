"""The backward pass, over a network in one segment or several.

A segment is a run of consecutive layers. Using several saves memory (gradient checkpointing): for
all but the last, only the inputs are kept, and the layers are built a second time, to run when
their gradient is needed. `tf.recompute_grad` cannot do that: in a graph, nothing delays its copy.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from runner.lazy import Tensor, tf, v1
from runner.net.context import Effects, Mode, Parameter
from runner.net.forward import inputs_of, outputs_of, run_segment
from runner.net.network import Network, Node
from runner.net.segments import Segments

REPLAY = "replay"
"""The name scope of the layers that are built a second time."""


class _Pass(NamedTuple):
    """One built segment. `sources` has its own copies of the inputs and variables that it reads."""

    sources: dict[str, Tensor]
    tensors: dict[str, Tensor]
    effects: Effects


class Tape:
    """A forward pass that can be differentiated.

    Args:
        segments: The network's layers, cut as `runner.net.segments` does it.
        fields: The batch, which has the network's inputs.

    Attributes:
        outputs: The network's outputs by name, as float32.
        effects: The layers' losses, updates and reports, without those of the recomputed copies.
    """

    def __init__(
        self, network: Network, segments: Segments, fields: Mapping[str, Tensor], mode: Mode
    ) -> None:
        self._segments, self._mode, self.effects = segments, mode, Effects()
        self._readers: dict[str, set[str]] = defaultdict(set)
        self._tensors = inputs_of(network, fields, mode)
        for nodes in segments:
            self._last = self._build(nodes, tf.identity)
            self._tensors |= {node.name: self._last.tensors[node.name] for node in nodes}
            self.effects.absorb(self._last.effects)
        # The loss reads copies, so that its gradients can be taken apart from any segment's.
        self._ends = {name: tf.identity(self._tensors[name]) for name in network.outputs.values()}
        self.outputs = outputs_of(network, self._ends)

    def gradients(self, loss: Tensor, weights: Collection[str], scale: Tensor) -> dict[str, Tensor]:
        """Differentiates `scale` times the sum of `loss` and the layers' own losses.

        Returns the gradient of each of the `weights` that has one.
        """
        found: dict[str, Tensor] = {}
        needed = self._depending_on(weights)
        _backpropagate([(loss, scale)], self._ends, found)
        built = self._last
        for index, nodes in reversed(list(enumerate(self._segments))):
            if needed.isdisjoint(node.name for node in nodes):
                continue
            due = {node.name: found[node.name] for node in nodes if node.name in found}
            if index < len(self._segments) - 1:
                later = [found[name] for name in built.sources if name in found]
                built = self._replay(nodes, next(reversed(due.values()), loss), later)
            heads = [(built.tensors[name], gradient) for name, gradient in due.items()]
            heads += [(each, scale) for each in built.effects.losses]
            sources = {
                name: tensor
                for name, tensor in built.sources.items()
                if name in weights or name in needed
            }
            _backpropagate(heads, sources, found)
        return {name: tf.convert_to_tensor(found[name]) for name in weights if name in found}

    def _depending_on(self, weights: Collection[str]) -> set[str]:
        """Returns the layers that read one of `weights`, and those after them.

        No gradient has to pass through any other, so those are neither kept nor recomputed.
        """
        found = {layer for name in weights for layer in self._readers[name]}
        for node in itertools.chain(*self._segments):
            if not found.isdisjoint(node.inputs):
                found.add(node.name)
        return found

    def _replay(self, nodes: Sequence[Node], gradient: Tensor, later: Sequence[Tensor]) -> _Pass:
        """Builds `nodes` again, to run once their `gradient` and the `later` ones are known."""
        zero = _zero_after(gradient, later)
        with v1.name_scope(REPLAY):
            return self._build(nodes, lambda x: x + tf.cast(zero, x.dtype))

    def _build(self, nodes: Sequence[Node], enter: Callable[[Tensor], Tensor]) -> _Pass:
        """Builds one segment. `enter` makes its copy of each tensor from before it."""
        own = {node.name for node in nodes}
        reads = dict.fromkeys(name for node in nodes for name in node.inputs if name not in own)
        sources = {name: enter(self._tensors[name]) for name in reads}

        def read(parameter: Parameter) -> Tensor:
            self._readers[parameter.name].update([parameter.layer] if parameter.layer else own)
            # With a copy of its own, differentiating a segment walks no other part of the graph.
            if parameter.name not in sources:
                sources[parameter.name] = tf.identity(self._mode.read(parameter))
            return sources[parameter.name]

        return _Pass(sources, *run_segment(nodes, dict(sources), replace(self._mode, read=read)))


def _backpropagate(
    heads: Sequence[tuple[Tensor, Tensor]], sources: Mapping[str, Tensor], found: dict[str, Tensor]
) -> None:
    """Adds the gradients of `sources` to `found`. Each of `heads` is (tensor, its gradient)."""
    if heads and sources:
        ys, seeds = map(list, zip(*heads, strict=True))
        xs = list(sources.values())
        gradients = tf.gradients(ys, xs, seeds, stop_gradients=xs)
        for name, gradient in zip(sources, gradients, strict=True):
            if gradient is not None:
                found[name] = found[name] + gradient if name in found else gradient


def _zero_after(gradient: Tensor, others: Sequence[Tensor]) -> Tensor:
    """Returns a 0 that cannot be known before its arguments are.

    XLA ignores control dependencies, so this has to depend on a value, in a way no optimiser sees.
    """
    with tf.control_dependencies(others):
        bit = tf.cast(tf.reshape(gradient, [-1])[0], tf.bool)
    return tf.where(tf.equal(bit, bit), 0.0, float("nan"))
