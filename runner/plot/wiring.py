"""Draws a network as a commit graph is drawn: a row for each layer, with its edges at the left.

The edges run in vertical lanes, so that a skip connection passes beside the layers that it skips.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.report import figures, fonts
from runner.report.tables import cell

# In inches. A character is one of the monospaced font, at 9 points.
_ROW, _LANE, _CHARACTER = 0.24, 0.22, 0.076
_MOST_CHARACTERS = 80


class Box(NamedTuple):
    """A layer, or the network's input."""

    name: str
    kind: str
    shape: Sequence[int]
    inputs: Sequence[str]


def lanes(boxes: Sequence[Box]) -> dict[str, int]:
    """Returns the lane of each box: the first free one, held until its output is last read."""
    last_reader = {name: box.name for box in boxes for name in box.inputs}
    result: dict[str, int] = {}
    held: set[int] = set()
    for box in boxes:
        held -= {result[name] for name in box.inputs if last_reader[name] == box.name}
        result[box.name] = next(lane for lane in itertools.count() if lane not in held)
        held.add(result[box.name])
    return result


def draw(path: Path, boxes: Sequence[Box], *, title: str) -> None:
    """Draws `boxes` from top to bottom. Each must come after those that it reads."""
    from rich.cells import cell_len  # A Chinese character is as wide as two Latin ones.

    x = {name: _LANE * (lane + 1) for name, lane in lanes(boxes).items()}
    y = {box.name: _ROW * (row + 2.5) for row, box in enumerate(boxes)}
    cells = [(fonts.legible(cell(box.name)), box.kind, cell(list(box.shape))) for box in boxes]
    sizes = [
        min(max(map(cell_len, each)), _MOST_CHARACTERS) + 3 for each in zip(*cells, strict=True)
    ]
    *starts, width = itertools.accumulate(
        (size * _CHARACTER for size in sizes), initial=max(x.values()) + _LANE
    )
    height = max(y.values()) + _ROW
    figure = figures.figure(width, height)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    figures.text(axes, _LANE / 2, _ROW, title, va="center", weight="bold")
    kinds = list(dict.fromkeys(box.kind for box in boxes))
    for box, row in zip(boxes, cells, strict=True):
        across, down, colour = x[box.name], y[box.name], f"C{kinds.index(box.kind) % 10}"
        for name in box.inputs:
            axes.plot([x[name], x[name], across], [y[name], down - _ROW, down], "0.6", zorder=1)
        axes.plot(across, down, "o", color=colour)
        for start, words, shade in zip(starts, row, ("black", colour, "0.35"), strict=True):
            style = {"family": "monospace", "size": 9, "va": "center", "color": shade}
            figures.text(axes, start, down, words, most=_MOST_CHARACTERS, **style)
    figures.save(figure, path)
