"""Normalizers as layers of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from runner.config.language.reader import Section
from runner.config.settings import setting
from runner.config.types import Index, NonNegative, Positive
from runner.lazy import Tensor, tf
from runner.net.channels.flow import Channels, Flow
from runner.net.components.activations import OptionalActivation, activate, route_through
from runner.net.components.normalizers import BatchNorm, GroupNorm, LayerNorm, Normalizer
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.shapes import Shape, image


class Normalization(Layer, Normalizer):
    """A normalizer whose variables lie directly under the layer, then an activation."""

    takes_overriders: ClassVar[bool] = True
    has_state: ClassVar[bool] = True

    activation_fn: OptionalActivation = setting(None, "Applied to the result.")
    activation_params: Any = setting(None, "The arguments of `activation_fn`.")
    normalizer_params: Any = setting(None, "The normalizer's arguments again. These win.")

    @property
    def couples_examples(self) -> bool:
        return self.mixes_examples

    def shape(self, x: Shape) -> Shape:
        self.check_input(x)
        return x

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return activate(self.activation_fn, context.response(self.normalize(context, x)))

    def route(self, flow: Flow, inputs: Sequence[Channels], x: Shape) -> Channels | None:
        flow.resize(self.constrain(flow, inputs[0]))
        return route_through(self.activation_fn, flow, inputs[0])

    @classmethod
    def read(cls, section: Section) -> Any:
        return super().read(section.overlaid(section.child("normalizer_params")))


@LAYERS.register("batch_normalization")
class BatchNormalization(Normalization, BatchNorm):
    """Batch normalisation."""


@LAYERS.register("layer_normalization")
class LayerNormalization(Normalization, LayerNorm):
    """Layer normalisation."""


@LAYERS.register("group_normalization")
class GroupNormalization(Normalization, GroupNorm):
    """Group normalisation."""


@LAYERS.register("local_response_normalization")
class LocalResponseNormalization(Layer):
    """x / (bias + alpha * the sum of squares of nearby channels) ** beta. Krizhevsky 2012."""

    depth_radius: Index = setting(5, "The channels that count, on each side.")
    bias: Positive = setting(1, "Added to the scaled sum.")
    alpha: NonNegative = setting(1, "Scales the sum.")
    beta: float = setting(0.5, "The exponent.")

    def shape(self, x: Shape) -> Shape:
        return image(x)

    def apply(self, context: Context, x: Tensor) -> Tensor:
        radius = min(self.depth_radius, x.shape[3])
        exact = tf.cast(x, tf.float32)  # The op has no kernel for less.
        y = tf.nn.local_response_normalization(exact, radius, self.bias, self.alpha, self.beta)
        return tf.cast(y, x.dtype)
