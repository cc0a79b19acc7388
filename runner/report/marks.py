"""Draws labelled bounding boxes, or the regions of a mask, on an image."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

from runner.lazy import Array, np
from runner.report import fonts

_MOST_NAMED = 16
_SHADES = ((0.65, 1), (1, 0.8), (0.3, 1))


class Mark(NamedTuple):
    """A box, whose `corners` are top, left, bottom and right as shares of the image's sides."""

    corners: Sequence[float]
    label: int
    text: str


class Overlay(NamedTuple):
    """What shows one field of an example on its image: text below it, and boxes or tints on it.

    Attributes:
        regions: The label of each pixel, [height, width]. One below 0 gets no tint.
    """

    caption: str = ""
    marks: tuple[Mark, ...] = ()
    regions: Array | None = None

    @classmethod
    def of_regions(cls, regions: Array, names: Mapping[int, str]) -> Overlay:
        """Tints `regions`, and writes on the largest their `names`."""
        areas = np.bincount(regions[regions >= 0])
        largest = (k for k in np.argsort(-areas)[:_MOST_NAMED].tolist() if areas[k])
        tags = (Mark(_inmost(regions == k) * 2, k, names.get(k, str(k))) for k in largest)
        return cls(marks=tuple(tags), regions=regions)

    def tinted(self, pixels: Array) -> Array:
        """Blends uint8 `pixels`, RGB or with no axis of channels, with their regions' colours."""
        if self.regions is None:
            return pixels
        colours = np.array(list(map(_colour_of, range(max(self.regions.max(), 0) + 1))), np.uint8)
        pixels = np.atleast_3d(pixels)
        blends = pixels // 2 + colours[self.regions] // 2
        return np.where(self.regions[..., None] < 0, pixels, blends)


def colour(mark: Mark) -> str:
    """Returns the colour of a mark's label."""
    return "#" + bytes(_colour_of(mark.label)).hex()


def ink(mark: Mark) -> str:
    """Returns the colour of text that stands out on that of a mark."""
    luma = colorsys.rgb_to_yiq(*_colour_of(mark.label))[0]
    return "black" if luma > 110 else "white"


def _colour_of(label: int) -> list[int]:
    """Returns red, green and blue. The golden ratio keeps the hues of nearby labels apart."""
    saturation, value = _SHADES[label // 5 % len(_SHADES)]  # Hues five labels apart are close.
    return [round(255 * x) for x in colorsys.hsv_to_rgb(label * 0.618034 % 1, saturation, value)]


def legible(mark: Mark) -> str:
    """Returns a mark's text on one line, with its label in place of what no font can draw."""
    return fonts.legible(" ".join(mark.text.split()), mark.label)


def drawn(pixels: Array, marks: Sequence[Mark], side: int = 400) -> Array:
    """Returns the RGB image `pixels` with `marks` drawn on it, the first one on top.

    The image is first enlarged to at least `side` pixels on its longer side, so that text fits.
    """
    from PIL import Image, ImageDraw, ImageFont

    image = Image.fromarray(enlarged(pixels, side))
    size, pen = max(10, max(image.size) // 40), ImageDraw.Draw(image)
    font_of = cache(lambda file: ImageFont.truetype(file, size))
    placed = [(x, np.multiply(x.corners, image.size[::-1] * 2).tolist()) for x in reversed(marks)]
    for mark, (top, left, bottom, right) in placed:
        pen.rectangle((left, top, right, bottom), outline=colour(mark), width=max(2, size // 6))
    for mark, (top, left, *_) in placed:
        runs = [(font_of(file), run) for file, run in fonts.runs(legible(mark))]
        width, height = sum(font.getlength(run) for font, run in runs) + 4, size + 4
        x, y = max(0, min(left, image.width - width)), max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour(mark))
        for font, run in runs:
            pen.text((x + 2, y + size), run, ink(mark), font, anchor="ls")
            x += font.getlength(run)
    return np.asarray(image)


def _inmost(region: Array) -> tuple[float, float]:
    """Returns the y and x, as shares, of a pixel of a `region` that has much of it all around."""
    step = max(region.shape) // 256 + 1
    sample = region[::step, ::step] if region[::step, ::step].any() else region
    inner = sample
    while inner.any():  # Each round peels off the outermost pixels.
        places, padded = np.argwhere(inner), np.pad(inner, 1)
        inner = inner & padded[2:, 1:-1] & padded[:-2, 1:-1] & padded[1:-1, 2:] & padded[1:-1, :-2]
    y, x = (places[len(places) // 2] + 0.5) / sample.shape
    return y, x


def enlarged(pixels: Array, side: int) -> Array:
    """Enlarges an image by a whole factor, until its longer side is at least `side` pixels."""
    factor = math.ceil(side / max(pixels.shape[:2]))
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)
