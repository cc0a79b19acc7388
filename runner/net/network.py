"""A model as a checked list of layers with their shapes. Making one needs no TensorFlow."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from runner.errors import Origin, UserError, listing, suggest
from runner.net.layers import LAYERS, Cost, Layer
from runner.net.modules import INPUT, Model, flatten
from runner.net.shapes import MAX_SIZE, Shape, ShapeError, show
from runner.overriders.chains import ACTIVATION, GRADIENT, Chain


@dataclass(frozen=True)
class Node:
    """A layer in its place. Its output has its name, such as `resnet/block1/conv`.

    Attributes:
        pool: The max pool that follows, if this layer is to apply it.
        overriders: The chain on each target.
    """

    name: str
    layer: Layer
    inputs: tuple[str, ...]
    origin: Origin
    pool: Node | None = None
    overriders: Mapping[str, Chain] = field(default_factory=dict)

    @property
    def overrides_flow(self) -> bool:
        """Whether an overrider is on its activation or a gradient, which depend on the batch."""
        return any(each.startswith((ACTIVATION, GRADIENT)) for each in self.overriders)


@dataclass(frozen=True)
class Network:
    """The layers in running order, and the shape of one example at the input and after each."""

    name: str
    nodes: tuple[Node, ...]
    shapes: dict[str, Shape]

    @classmethod
    def of(cls, model: Model, input_shape: Shape) -> Network:
        """Returns the network of `model`, or raises a UserError that names the layer at fault."""
        nodes, shapes = [], {INPUT: input_shape}
        for place in flatten(model):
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
            nodes.append(Node(place.name, layer, place.inputs, place.origin))
        if not nodes:
            raise UserError("the model runs no layer. Name some in 'with'.", model.origin("graph"))
        return cls(model.name, tuple(nodes), shapes)

    @property
    def output(self) -> Node:
        """The layer that gives the network's output."""
        return self.nodes[-1]

    def matching(self, glob: str) -> list[str]:
        """Returns the layers that `glob` names, with or without the model's name before it.

        A module's name covers all its layers.
        """
        globs = (glob.rstrip("/"), f"{glob.rstrip('/')}/*")
        return [
            node.name
            for node in self.nodes
            if any(
                fnmatchcase(name, each)
                for name in (node.name, node.name.removeprefix(f"{self.name}/"))
                for each in globs
            )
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
