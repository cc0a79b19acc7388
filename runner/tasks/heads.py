"""How a network ends: the layers after its features, which give a number for each class."""

from __future__ import annotations

from collections.abc import Iterator

from runner.net.components import activations
from runner.net.components.activations import Activation
from runner.net.layers import simple
from runner.net.network import Network, Node

SHAPE_ADVICE = "End in num_outputs: $(dataset.task.num_classes), flattened or squeezed."


def _backwards(network: Network, output: str) -> Iterator[Node]:
    """Yields the layer that gives an `output` and those before it, as far as the nearest join."""
    nodes, names = {node.name: node for node in network.nodes}, [network.outputs[output]]
    while len(names) == 1 and names[0] in nodes:
        yield (node := nodes[names[0]])
        names = list(node.inputs)


def last_learnt(network: Network, output: str) -> Node | None:
    """Returns the last layer with variables before an `output`, unless a join comes after it."""
    return next((node for node in _backwards(network, output) if node.layer.has_state), None)


def ending_in(network: Network, output: str, *kinds: type[Activation]) -> Node | None:
    """Returns the layer with the last activation of an `output`, if that is of one of the `kinds`.

    Layers without variables or an activation, which reshape or pool, may come after it.
    """
    for node in _backwards(network, output):
        if (activation := _activation_of(node)) is not None or node.layer.has_state:
            return node if isinstance(activation, kinds) else None
    return None


def _activation_of(node: Node) -> Activation | None:
    if isinstance(node.layer, simple.Softmax):
        return activations.Softmax()
    if isinstance(node.layer, simple.ActivationLayer):
        return node.layer.mode
    return getattr(node.layer, "activation_fn", None)
