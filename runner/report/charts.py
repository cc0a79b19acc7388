"""Charts as inline SVG. All text is escaped here."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from html import escape
from statistics import fmean

Points = Sequence[tuple[float, float]]

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#777777")
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 440, 250, 56, 26, 12, 36
_MOST_POINTS = 300


def lines(title: str, series: Mapping[str, Points]) -> str:
    """Returns an SVG line chart, or "" if there is nothing to draw.

    `series` maps each run's name to its (epoch, value) points. Runs take `COLOURS` in order.
    """
    thinned = {name: _thinned(points) for name, points in series.items()}
    if not (everything := [point for points in thinned.values() for point in points]):
        return ""
    xs, ys = (_ticks(min(each), max(each)) for each in zip(*everything, strict=True))

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (x - xs[0]) / (xs[-1] - xs[0]), (y - ys[0]) / (ys[-1] - ys[0])
        right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
        return round(_LEFT + across * (right - _LEFT), 1), round(bottom - up * (bottom - _TOP), 1)

    parts = [f'<text x="{_LEFT}" y="14" class="title">{escape(title)}</text>']
    for tick in ys:
        y = place(xs[0], tick)[1]
        parts += [f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}" class="grid"/>']
        parts += [f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{tick:.4g}</text>']
    labels = [(place(tick, ys[0])[0], _HEIGHT - 20, f"{tick:.4g}") for tick in xs]
    for x, y, text in (*labels, ((_WIDTH + _LEFT) / 2, _HEIGHT - 4, "epoch")):
        parts += [f'<text x="{x}" y="{y}" text-anchor="middle">{text}</text>']
    for index, (name, points) in enumerate(thinned.items()):
        if points:  # A line of no length still shows, as a dot.
            path = " ".join("{},{}".format(*place(*each)) for each in (points[0], *points))
            style = (
                f'stroke="{COLOURS[index % len(COLOURS)]}" stroke-width="{2 if points[1:] else 7}"'
            )
            parts += [f'<polyline points="{path}" {style}><title>{escape(name)}</title></polyline>']
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" class="chart">{"".join(parts)}</svg>'


def _thinned(points: Points) -> Points:
    """Drops non-finite points, and averages neighbours until at most `_MOST_POINTS` are left."""
    finite = [(x, y) for x, y in points if math.isfinite(y)]
    size = math.ceil(len(finite) / _MOST_POINTS) or 1
    groups = (finite[start : start + size] for start in range(0, len(finite), size))
    return [(group[-1][0], fmean(y for _, y in group)) for group in groups]


def _ticks(low: float, high: float) -> list[float]:
    """Returns round numbers that span the range."""
    span = max(high - low, abs(high) / 100) or 1
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span <= 5.001 * unit * factor)
    first = math.floor(low / step)
    return [step * each for each in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
