"""The NumPy calls that a `convert.permute` rule may make. Each only rearranges values."""

from __future__ import annotations

from typing import ClassVar, Literal

from runner.config.audit import Extras
from runner.config.registry import Registry
from runner.config.settings import Component, setting
from runner.config.types import Many
from runner.lazy import Array, np


class Call(Component):
    """A function of NumPy's, whose keywords are the settings."""

    extras: ClassVar[Extras] = "refuse"

    def apply(self, array: Array) -> Array:
        """Returns the rearranged array, or raises ValueError if the settings do not suit it."""
        keywords = {key: value for key, value in self.as_dict().items() if key != "type"}
        return getattr(np, self.type.strip().lower())(array, **keywords)


CALLS = Registry("permute call", Call)


@CALLS.register("transpose")
class Transpose(Call):
    """Reorders the axes."""

    axes: tuple[int, ...] | None = setting(None, "The old axis for each new one; else reversed.")

    def check_together(self) -> None:
        rank = len(self.axes or ())
        if {axis + rank if axis < 0 else axis for axis in self.axes or ()} != set(range(rank)):
            raise ValueError(f"'axes' must hold each of 0 to {rank - 1} once.")


@CALLS.register("reshape")
class Reshape(Call):
    """Gives the same values another shape."""

    shape: Many[int] | None = setting(None, "The new shape. One side may be -1.")
    newshape: Many[int] | None = setting(None, "What older NumPy, and so mayo, calls `shape`.")
    order: Literal["C", "F"] = setting("C", "Whether the last axis or the first varies fastest.")

    def check_together(self) -> None:
        if (self.shape is None) == (self.newshape is None):
            raise ValueError("give either 'shape' or 'newshape'.")

    def apply(self, array: Array) -> Array:
        return array.reshape(self.shape or self.newshape or (), order=self.order)


@CALLS.register("squeeze")
class Squeeze(Call):
    """Removes axes of one value."""

    axis: Many[int] | None = setting(None, "Which; else all such.")


@CALLS.register("expand_dims")
class ExpandDims(Call):
    """Adds axes of one value."""

    axis: Many[int] = setting(..., "Their places in the result.")


@CALLS.register("flip")
class Flip(Call):
    """Reverses the values along axes, as from BGR to RGB."""

    axis: Many[int] | None = setting(None, "Which; else all.")


@CALLS.register("swapaxes")
class SwapAxes(Call):
    """Exchanges two axes."""

    axis1: int = setting(..., "One axis.")
    axis2: int = setting(..., "The other.")


@CALLS.register("moveaxis")
class MoveAxis(Call):
    """Moves axes, and keeps the order of the others."""

    source: Many[int] = setting(..., "Their old places.")
    destination: Many[int] = setting(..., "Their new places.")


@CALLS.register("ravel")
class Ravel(Call):
    """Flattens to one axis."""
