"""Shape arithmetic for layers, in plain Python. A `Shape` is one example's, with no batch axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from runner.config.types import Before, Count

Shape = tuple[int, ...]
Margins = tuple[tuple[int, int], tuple[int, int]]
"""Padding in pixels: ((top, bottom), (left, right))."""

MAX_SIZE = 2**31 - 1
"""The most numbers in a variable, or in a layer's output for one example. Ops index with int32."""


class ShapeError(Exception):
    """A layer cannot take its inputs. The message is printed after the layer's name."""


def show(shape: Sequence[object]) -> str:
    """Returns a shape as `N x 7 x 7 x 2`."""
    return " x ".join(map(str, ("N", *shape)))


def twice(value: Any) -> Any:
    """Reads a single value as that value for both the height and the width."""
    if not isinstance(value, list | tuple):
        return value, value
    if len(value) != 2:
        raise ValueError("it should be one number, or [height, width]")
    return value


def margins(value: Any) -> Margins:
    """Reads `p` or `[h, w]`, where each of h and w may be `[before, after]`."""
    rule = "it should be a number of pixels, or [h, w] where each may be [before, after]"
    try:
        (top, bottom), (left, right) = map(twice, twice(value))
    except ValueError:
        raise ValueError(rule) from None
    sides = (top, bottom, left, right)
    if not all(type(side) in (int, float) and side >= 0 and side % 1 == 0 for side in sides):
        raise ValueError(rule)
    return (int(top), int(bottom)), (int(left), int(right))


def _padding(value: Any) -> str | Margins:
    """Reads a `padding` setting: `same`, `valid`, or pixels as `margins` takes them."""
    if not isinstance(value, str):
        return margins(value)
    if value.lower() not in ("same", "valid"):
        raise ValueError("it should be same, valid or a number of pixels")
    return value.lower()


Pair = Annotated[tuple[Count, Count], Before(twice)]
Padding = Annotated[str | Margins, Before(_padding)]


def image(shape: Shape) -> tuple[int, int, int]:
    """Returns the height, width and channels of `shape`, or raises ShapeError if it is no image."""
    if len(shape) != 3:
        raise ShapeError(f"needs images, N x height x width x channels, and gets {show(shape)}.")
    return shape[0], shape[1], shape[2]


def channels_of(shape: Shape) -> int:
    """Returns the size of the last axis of `shape`, or raises ShapeError for a scalar."""
    if not shape:
        raise ShapeError("needs an axis of channels besides the batch.")
    return shape[-1]


def axis_of(axis: int, shape: Shape) -> int:
    """Converts an `axis` of the batched tensor, where 0 is the batch, to an index into `shape`."""
    if axis == 0 or abs(axis) > len(shape):
        raise ShapeError(
            f"cannot use axis {axis} of {show(shape)}. Axis 0 is the batch; "
            f"choose from 1 to {len(shape)}."
        )
    return axis - 1 if axis > 0 else len(shape) + axis


def is_last_axis(axis: int, shape: Shape) -> bool:
    """Tells whether an `axis` of the batched tensor is that of the channels."""
    return axis_of(axis, shape) == len(shape) - 1


def slide(
    shape: Shape, kernel: Sequence[int], stride: Sequence[int], border: str
) -> tuple[int, int]:
    """Returns the output height and width of a convolution or pool. `border` is SAME or VALID."""
    sides = image(shape)[:2]
    if border == "VALID":
        if any(extent > side for extent, side in zip(kernel, sides, strict=True)):
            raise ShapeError(
                f"has a window of {kernel[0]} x {kernel[1]}, larger than its input of "
                f"{show(shape)}. Use a smaller kernel, padding, or larger images."
            )
        sides = sides[0] - kernel[0] + 1, sides[1] - kernel[1] + 1
    return -(-sides[0] // stride[0]), -(-sides[1] // stride[1])
