"""The shapes of objects, as polygons or as COCO's run lengths, and the pixels that they cover."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from runner.lazy import Array, np


class Polygons(NamedTuple):
    """The parts of one object. Each is [corners, 2], with x and y in pixels from the top left."""

    parts: Sequence[Array]

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """The top, left, bottom and right of the box around it."""
        points = np.concatenate(self.parts)
        (left, top), (right, bottom) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
        return top, left, bottom, right

    @property
    def area(self) -> float:
        """The square pixels inside it, by the shoelace formula."""
        sides = (part.T.astype(float) for part in self.parts)
        return sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in sides)

    def scaled(self, down: float, across: float) -> Polygons:
        """Returns it stretched by those factors."""
        return Polygons([part * (across, down) for part in self.parts])

    def paint(self, labels: Array, label: int) -> None:
        """Gives `label` to each pixel of `labels` whose centre is inside, by the even-odd rule."""
        for part in self.parts:
            rows, columns = _crossings(part.astype(float), *labels.shape)
            if len(rows):
                top, left, bottom, right = rows.min(), columns.min(), rows.max() + 1, columns.max()
                flips = np.zeros((bottom - top, right - left + 1), np.uint8)
                np.bitwise_xor.at(flips, (rows - top, columns - left), 1)
                is_inside = np.bitwise_xor.accumulate(flips, axis=1)[:, :-1] > 0
                labels[top:bottom, left:right][is_inside] = label


class Runs(NamedTuple):
    """An object as run lengths down the columns of an image, outside and inside it in turn."""

    size: tuple[int, int]
    lengths: Array

    @property
    def corners(self) -> tuple[float, float, float, float]:
        """Those of the whole image, which holds it."""
        return 0, 0, *self.size

    @property
    def area(self) -> float:
        """The pixels that it covers."""
        return float(self.lengths[1::2].sum())

    def paint(self, labels: Array, label: int) -> None:
        """Gives `label` to its pixels in `labels`, which must have its `size`."""
        is_inside = np.repeat(np.arange(len(self.lengths)) % 2 == 1, self.lengths)
        labels[is_inside.reshape(self.size, order="F")] = label


Outline = Polygons | Runs


def unpacked(text: str) -> list[int]:
    """Returns the run lengths of COCO's compressed RLE, or raises ValueError.

    Each character, less 48, holds five bits of a signed number, the lowest first, and a sixth that
    says whether more follow. From the fourth on, a number is added to the length two before it.
    """
    lengths: list[int] = []
    value = shift = 0
    for character in text:
        if not 0 <= (bits := ord(character) - 48) < 64 or shift > 40:
            raise ValueError(character)
        value, shift = value | (bits & 31) << shift, shift + 5
        if not bits & 32:
            value -= bool(bits & 16) << shift
            lengths.append(value + lengths[-2] if len(lengths) > 2 else value)
            value = shift = 0
    if shift:
        raise ValueError("it ends inside a number")
    return lengths


def _crossings(points: Array, height: int, width: int) -> tuple[Array, Array]:
    """Returns where a polygon's edges cross the centre lines of an image's rows.

    That is each crossing's row, and the first column whose centre is not left of it.
    """
    (x, y), (next_x, next_y) = points.T, np.roll(points, -1, axis=0).T
    first, end = np.sort(np.ceil(np.clip([y, next_y], 0, height) - 0.5), axis=0).astype(int)
    counts = end - first
    edges = np.repeat(np.arange(len(points)), counts)
    rows = np.arange(len(edges)) - (np.cumsum(counts) - counts - first)[edges]
    xs = x[edges] + (rows + 0.5 - y[edges]) / (next_y - y)[edges] * (next_x - x)[edges]
    return rows, np.ceil(np.clip(xs, 0, width) - 0.5).astype(int)
