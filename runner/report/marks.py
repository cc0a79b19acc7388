"""Draws labelled bounding boxes on an image."""

from __future__ import annotations

import colorsys
import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from runner.lazy import Array, np
from runner.report import fonts


class Mark(NamedTuple):
    """A box, whose `corners` are top, left, bottom and right as shares of the image's sides."""

    corners: Sequence[float]
    label: int
    text: str


def colour(mark: Mark) -> str:
    """Returns the colour of a mark's label. The golden ratio keeps nearby labels' hues apart."""
    parts = colorsys.hsv_to_rgb(mark.label * 0.618034 % 1, 0.65, 1)
    return "#" + bytes(round(255 * part) for part in parts).hex()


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
    for mark in reversed(marks):
        top, left, bottom, right = np.multiply(mark.corners, image.size[::-1] * 2).tolist()
        pen.rectangle((left, top, right, bottom), outline=colour(mark), width=max(2, size // 6))
        runs = [(font_of(file), run) for file, run in fonts.runs(legible(mark))]
        width, height = sum(font.getlength(run) for font, run in runs) + 4, size + 4
        x, y = max(0, min(left, image.width - width)), max(0, top - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour(mark))
        for font, run in runs:
            pen.text((x + 2, y + size), run, "black", font, anchor="ls")
            x += font.getlength(run)
    return np.asarray(image)


def enlarged(pixels: Array, side: int) -> Array:
    """Enlarges an image by a whole factor, until its longer side is at least `side` pixels."""
    factor = math.ceil(side / max(pixels.shape[:2]))
    return pixels.repeat(factor, axis=0).repeat(factor, axis=1)
