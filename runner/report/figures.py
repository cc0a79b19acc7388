"""Helpers for matplotlib figures that do without pyplot and never treat text as TeX."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

from runner import outputs
from runner.report import fonts
from runner.report.tables import cell

DPI = 100
_MOST_PIXELS = 32_000
"""The longest side of a picture. Viewers refuse more, so larger figures get a lower DPI."""


def figure(width: float, height: float) -> Any:
    """Returns an empty figure. Its sides are in inches."""
    from matplotlib.figure import Figure

    return Figure((width, height), DPI)


def text(axes: Any, x: float, y: float, words: str, *, most: int = 100, **style: Any) -> Any:
    """Writes `words` on axes or a figure. Past `most` characters, their middle is left out."""
    words = fonts.legible(cell(words))
    if len(words) > most:
        words = f"{words[: most // 2]}…{words[-(most // 2 - 1) :]}"
    if not words.isascii():
        style["family"] = [style.get("family", "sans-serif"), *fonts.families(words)]
    return axes.text(x, y, words, parse_math=False, usetex=False, **style)


def save(drawn: Any, path: Path) -> None:
    """Writes a figure as PNG."""
    dpi = min(DPI, _MOST_PIXELS / max(drawn.get_size_inches()))
    with outputs.replacing(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        drawn.savefig(temporary, format="png", dpi=dpi)
