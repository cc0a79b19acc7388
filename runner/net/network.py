"""A model as a checked list of layers with their shapes. Making one needs no TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from runner.config.language.reader import Section
from runner.errors import Origin, UserError, listing, suggest
from runner.net.layers import LAYERS, Cost, Layer
from runner.net.modules import Model, flatten
from runner.net.shapes import MAX_SIZE, Shape, ShapeError, show
from runner.overriders import Overrider
from runner.overriders.chains import ACTIVATION, GRADIENT, Chain


@dataclass(frozen=True)
class Node:
    """A layer in its place. Its output has its name, such as `resnet/block1/conv`.

    Attributes:
        inputs: The names of the layers, or of the network's inputs, that it reads.
        definition: The mapping that `layer` was read from.
        overriders: The chain of overriders on each target, such as `weights`.
    """

    name: str
    layer: Layer
    inputs: tuple[str, ...]
    origin: Origin
    definition: Section
    overriders: Mapping[str, Chain] = field(default_factory=dict)

    @property
    def overrides_flow(self) -> bool:
        """Whether an overrider is on its activation or a gradient, which depend on the batch."""
        return any(each.startswith((ACTIVATION, GRADIENT)) for each in self.overriders)


@dataclass(frozen=True)
class Network:
    """A model whose wiring and shapes have been checked.

    Attributes:
        nodes: The layers, in running order.
        shapes: The shape of one example at each input and after each layer, by name.
        inputs: The names of the fields that it starts from.
        outputs: For the name of each output, that of the layer which gives it.
    """

    name: str
    nodes: tuple[Node, ...]
    shapes: dict[str, Shape]
    inputs: tuple[str, ...]
    outputs: Mapping[str, str]

    @classmethod
    def of(cls, model: Model, input_shapes: Mapping[str, Shape]) -> Network:
        """Returns the network of `model`, or raises a UserError that names the layer at fault."""
        nodes, shapes = [], dict(input_shapes)
        placements, outputs = flatten(model)
        for place in placements:
            layer = LAYERS.read(place.definition)
            try:
                inputs = [layer.padded_shape(shapes[name]) for name in place.inputs]
                shapes[place.name] = layer.shape_all(inputs)
                if math.prod(shapes[place.name]) > MAX_SIZE:
                    raise ShapeError(f"gives {show(shapes[place.name])}, past the limit of 2^31.")
            except ShapeError as error:
                origins = dict.fromkeys(map(place.definition.origin_of, place.definition))
                changes = [each for each in origins if each.source != place.origin.source]
                note = f" It was changed by {listing(changes)}." if changes else ""
                raise UserError(f"layer {place.name!r} {error}{note}", place.origin) from None
            nodes.append(Node(place.name, layer, place.inputs, place.origin, place.definition))
        return cls(model.name, tuple(nodes), shapes, model.inputs, outputs)

    def node(self, name: str) -> Node:
        """Returns the layer that has this full name."""
        return next(node for node in self.nodes if node.name == name)

    def output_shape(self, name: str) -> Shape:
        """Returns the shape of one example at the output `name`."""
        return self.shapes[self.outputs[name]]

    def leading_to(self, outputs: Collection[str]) -> set[str]:
        """Returns the names of the layers and inputs that some `outputs` depend on."""
        found = {self.outputs[name] for name in outputs}
        for node in reversed(self.nodes):
            if node.name in found:
                found.update(node.inputs)
        return found

    def up_to(self, *layers: str) -> Network:
        """Returns the part that some `layers` depend on. Its outputs have those layers' names."""
        ending = replace(self, outputs={name: name for name in layers})
        needed = ending.leading_to(layers)
        return replace(ending, nodes=tuple(node for node in self.nodes if node.name in needed))

    def keeping_overriders(self, is_kept: Callable[[str, Overrider], bool]) -> Network:
        """Returns the network with only the overriders for which `is_kept(target, overrider)`."""

        def filtered(node: Node) -> Node:
            chains = {
                target: Chain(members)
                for target, chain in node.overriders.items()
                if (members := [each for each in chain.members if is_kept(target, each)])
            }
            return replace(node, overriders=chains)

        return replace(self, nodes=tuple(map(filtered, self.nodes)))

    def matching(self, glob: str) -> list[str]:
        """Returns the layers that `glob` `covers`, with or without the model's name before it."""
        return [
            node.name
            for node in self.nodes
            if covers(glob, node.name) or covers(glob, node.name.removeprefix(f"{self.name}/"))
        ]

    def require(self, glob: str, subject: str, origin: Origin) -> list[str]:
        """Like `matching`, but a glob that matches nothing is a mistake in `subject`."""
        if found := self.matching(glob):
            return found
        tops = {node.name.split("/")[1] for node in self.nodes}
        raise UserError(f"{subject}: {glob!r} matches no layer. {suggest(glob, tops)}", origin)

    def select(self, globs: Sequence[str], subject: str, origin: Origin) -> frozenset[str]:
        """Returns the layers that `globs` pick in turn, where a leading ! exempts."""
        # A list that begins with an exemption means everything else.
        chosen = set(self.matching("*") if "".join(globs).startswith("!") else ())
        for glob in globs:
            found = set(self.require(glob.removeprefix("!"), subject, origin))
            chosen = chosen - found if glob.startswith("!") else chosen | found
        return frozenset(chosen)

    def cost(self, node: Node) -> Cost | None:
        """Returns what one example costs a layer, if it is of a kind that is counted."""
        return node.layer.cost(self.shapes[node.inputs[0]], self.shapes[node.name])

    @property
    def macs(self) -> int:
        """The multiply-accumulates of one example, in all the layers that are counted."""
        return sum(cost.macs for cost in map(self.cost, self.nodes) if cost)


def covers(glob: str, name: str) -> bool:
    """Tells whether `glob` matches a layer's or variable's `name`, or a level above it."""
    glob = glob.rstrip("/")
    return fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*")
