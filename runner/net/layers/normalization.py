"""Normalizers as layers of their own."""

from __future__ import annotations

from typing import Any

from runner.config.reader import Section
from runner.config.settings import setting
from runner.lazy import Tensor
from runner.net.activations import OptionalActivation, activate
from runner.net.context import Context
from runner.net.layers.base import LAYERS, Layer
from runner.net.normalizers import BatchNorm, Normalizer
from runner.net.shapes import Shape, ShapeError


class Normalization(Layer, Normalizer):
    """A normalizer whose variables lie directly under the layer, then an activation."""

    activation_fn: OptionalActivation = setting(None, "Applied to the result.")
    activation_params: Any = setting(None, "The arguments of `activation_fn`.")
    normalizer_params: Any = setting(None, "The normalizer's arguments again. These win.")

    def shape(self, x: Shape) -> Shape:
        if not x:
            raise ShapeError("needs an axis of channels besides the batch.")
        return x

    def apply(self, context: Context, x: Tensor) -> Tensor:
        return activate(self.activation_fn, self.normalize(context, x))

    @classmethod
    def read(cls, section: Section) -> Any:
        return super().read(section.overlaid(section.child("normalizer_params")))


@LAYERS.register("batch_normalization")
class BatchNormalization(Normalization, BatchNorm):
    """Batch normalisation."""
