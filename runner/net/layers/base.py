"""The base class of layers. A layer has settings, an output shape, and ops that it builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from runner.config.audit import Extras
from runner.config.language.reader import Section
from runner.config.registry import Registry
from runner.config.settings import Component, setting
from runner.lazy import Array, Tensor, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.context import Context
from runner.net.shapes import Padding, Shape, ShapeError, image
from runner.report.metrics import Scale


@dataclass(frozen=True)
class Cost:
    """What one example costs a layer, counted as mayo counts it.

    Attributes:
        macs: Multiply-accumulate operations.
        weights: The numbers that the layer stores.
        activations: The numbers that it holds while it runs.
    """

    macs: int
    weights: int
    activations: int


class Layer(Component):
    """A layer. Subclasses write `apply`, and `shape` if they change it.

    Shapes leave out the batch axis. Padding given in pixels is applied before either is called.
    """

    extras: ClassVar[Extras] = "refuse"
    takes_overriders: ClassVar[bool] = False
    """Whether pruners and quantizers can be attached to it."""
    has_state: ClassVar[bool] = False
    """Whether it is of a kind that has variables."""
    passes_channels: ClassVar[bool] = False
    """Whether each channel of its output comes from that channel of its input alone."""
    scales: ClassVar[Mapping[str, Scale]] = {}
    """How to show the metrics that it adds to training's, through `context.report`."""

    padding: Padding = setting("valid", "same, valid, or pixels of zeros: p, [h, w], [[t, b], w].")
    overrider: Section | None = setting(None, "Overriders by target and label.")

    def apply(self, context: Context, x: Tensor) -> Tensor:
        """Builds the layer's ops on a batch, and returns its output."""
        raise NotImplementedError

    def shape(self, x: Shape) -> Shape:
        """Returns the shape of one example's output, or raises ShapeError."""
        return x

    def cost(self, x: Shape, y: Shape) -> Cost | None:
        """Returns the cost of turning `x` into `y`, if the layer is of a kind that is counted."""
        return None

    def apply_all(self, context: Context, inputs: Sequence[Tensor]) -> Tensor:
        """Like `apply`, on all the inputs. A layer that joins several writes this instead."""
        return self.apply(context, inputs[0])

    def shape_all(self, inputs: Sequence[Shape]) -> Shape:
        """Like `shape`, on all the inputs. A layer that joins several writes this instead."""
        if len(inputs) > 1:
            raise ShapeError(
                f"takes one input and is given {len(inputs)}. Join them with concat, add or mul."
            )
        return self.shape(inputs[0])

    @property
    def couples_examples(self) -> bool:
        """Whether training on two halves of a batch differs from training on the whole."""
        return False

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        """Tells `flow` what removing channels does to the layer, and returns those of its output.

        With None, the layer keeps all of its inputs' channels, and its own.

        Args:
            x: The shape of one example of the first input.
        """
        return inputs[0] if self.passes_channels else None

    def channels_on(self, inputs: Sequence[Array | None]) -> Array | None:
        """Follows the channels that a gate has switched off through this layer.

        Each input, and the result, is [N, channels] from 0 (off) to 1 (on), or None if all are on.
        """
        return inputs[0] if self.passes_channels else None

    @property
    def margins(self) -> Padding:
        """The padding to apply: `padding`, or another form of it that computes the same."""
        return self.padding

    @property
    def border(self) -> str:
        """The padding that is left for TensorFlow's op: SAME or VALID."""
        return "SAME" if self.margins == "same" else "VALID"

    def padded_shape(self, x: Shape) -> Shape:
        """Returns an input's shape after numeric padding."""
        if isinstance(margins := self.margins, str):
            return x
        height, width, channels = image(x)
        return height + sum(margins[0]), width + sum(margins[1]), channels

    def pad(self, x: Tensor) -> Tensor:
        """Returns an input after numeric padding."""
        if isinstance(margins := self.margins, str) or not any(map(any, margins)):
            return x
        return tf.pad(x, [(0, 0), *margins, (0, 0)])

    @classmethod
    def subject(cls, section: Section) -> str:
        return f"layer '{section.path.removeprefix('model.layers.').replace('.layers.', '/')}'"


LAYERS = Registry("layer type", Layer)
