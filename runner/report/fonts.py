"""Finds a font for each character of a name, among matplotlib's own and those installed."""

from __future__ import annotations

import itertools
import logging
import os
from contextlib import suppress
from functools import cache

from runner.lazy import Array, np

log = logging.getLogger(__name__)


def legible(text: str, label: int | None = None) -> str:
    """Returns `text` without the characters that no font has.

    In their place stands the class's `label`, as `#3`, or else their code points, as `\\u732b`.
    """
    parts = []
    for font, run in runs(text):
        if font is None:
            log.info(
                "No installed font has all the characters of these names, so the pictures show "
                "numbers for them. Install one, such as Noto Sans CJK.",
                extra={"once": True},
            )
            run = ascii(run)[1:-1] if label is None else f"#{label}"
        parts.append(run)
    return "".join(parts)


def runs(text: str) -> list[tuple[str | None, str]]:
    """Splits `text` into stretches of one font. Each comes with that font's file, or None."""
    return [(font, "".join(run)) for font, run in itertools.groupby(text, _font_with)]


def families(text: str) -> list[str]:
    """Returns the font families that matplotlib should fall back on to draw `text`."""
    return list(dict.fromkeys(_family(font) for font, _ in runs(text) if font))


def default() -> str:
    """Returns the file of the font that comes with matplotlib. Pillow's has only Latin letters."""
    import matplotlib

    return os.path.join(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")


@cache
def _font_with(character: str) -> str | None:
    if ord(character) in _code_points(default()):
        return default()
    return next((font for font in _installed() if ord(character) in _code_points(font)), None)


@cache
def _installed() -> list[str]:
    """Returns the system's font files, with upright sans-serif ones of normal weight first."""
    from matplotlib import font_manager

    def rank(path: str) -> tuple[bool, bool, str]:
        name = os.path.basename(path).lower()
        styles = ("bold", "black", "light", "thin", "medium", "italic", "oblique")
        return any(style in name for style in styles), "sans" not in name, name

    # matplotlib's own list is stored, and lacks what was installed since. Last Resort has a box
    # for every character.
    return sorted((x for x in font_manager.findSystemFonts() if "LastResort" not in x), key=rank)


@cache
def _code_points(font: str) -> Array:
    """Returns the characters of a font. One that is damaged or made of bitmaps counts as empty."""
    from matplotlib.ft2font import FT2Font

    with suppress(OSError, RuntimeError):
        if (face := FT2Font(font)).scalable:
            return np.fromiter(face.get_charmap(), np.uint32)
    return np.zeros(0, np.uint32)


@cache
def _family(font: str) -> str:
    """Registers a file with matplotlib as a family of its own, and returns that family's name."""
    from matplotlib.font_manager import FontEntry, fontManager

    for weight in (400, 700):  # matplotlib warns of a family that lacks the weight asked for.
        fontManager.ttflist.append(FontEntry(font, name=font, weight=weight, size="scalable"))
    return font
