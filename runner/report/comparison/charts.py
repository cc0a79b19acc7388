"""Charts as inline SVG. All text is escaped here."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from runner.report.comparison.curves import Bin

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#777777")
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 440, 250, 56, 26, 12, 36
_OVERSHOOT = 0.025
"""The share of its epochs by which a run's last step may pass the axis, into the margin."""
_MOST_DOTS = 40
"""A validation curve of more points is only a line."""


Courses = Mapping[str, Sequence[Bin]]
"""The bins of one metric in each run, by the name of their line."""


class _Series(NamedTuple):
    name: str
    bins: Sequence[Bin]
    colour: str
    is_validation: bool


def lines(
    title: str, training: Courses, validation: Courses | None = None, *, percentage: bool = False
) -> str:
    """Returns an SVG line chart, or "" if there is nothing to draw.

    Runs take `COLOURS` in order, and a single run has a second for its validation. A line joins the
    means, and a pale stroke spans each bin's values. With `percentage`, they are fractions.
    """
    series = [
        _Series(name, bins, COLOURS[n % len(COLOURS) if len(runs) > 1 else is_second], is_second)
        for is_second, runs in ((False, training), (True, validation or {}))
        for n, (name, bins) in enumerate(runs.items())
        if bins
    ]
    if not (everything := [each for line in series for each in line.bins]):
        return ""
    epochs, _, lows, highs = zip(*everything, strict=True)
    first, last = min(epochs), max(epochs)
    low = min(*lows, 0.99) if percentage else min(lows)  # A flat 100% belongs at the top.
    xs, ys = _ticks(first, last - _OVERSHOOT * (last - first)), _ticks(low, max(highs))

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = (x - xs[0]) / (xs[-1] - xs[0]), (y - ys[0]) / (ys[-1] - ys[0])
        right, bottom = _WIDTH - _RIGHT, _HEIGHT - _BOTTOM
        return round(_LEFT + across * (right - _LEFT), 1), round(bottom - up * (bottom - _TOP), 1)

    parts = [f'<text x="{_LEFT}" y="14" class="title">{escape(title)}</text>']
    for tick in ys:
        y = place(xs[0], tick)[1]
        parts += [f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}" class="grid"/>']
        text = f"{100 * tick:.4g}%" if percentage else f"{tick:.4g}"
        parts += [f'<text x="{_LEFT - 6}" y="{y + 4}" text-anchor="end">{text}</text>']
    labels = [(place(tick, ys[0])[0], _HEIGHT - 20, f"{tick:.4g}") for tick in xs]
    for x, y, text in (*labels, ((_WIDTH + _LEFT) / 2, _HEIGHT - 4, "epoch")):
        parts += [f'<text x="{x}" y="{y}" text-anchor="middle">{text}</text>']
    is_paired = len({each.is_validation for each in series}) > 1
    for each in series:
        parts += _line(each, place, is_thin=is_paired and not each.is_validation)
    parts += _legend(series) if is_paired else ()
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" class="chart">{"".join(parts)}</svg>'


def _line(
    series: _Series, place: Callable[[float, float], tuple[float, float]], *, is_thin: bool
) -> Iterator[str]:
    name, bins, colour, is_validation = series
    if spans := "".join(
        "M{} {}V{}".format(*place(each.epoch, each.low), place(each.epoch, each.high)[1])
        for each in bins
        if each.low < each.high
    ):
        yield f'<path d="{spans}" class="span{" thin" * is_thin}" stroke="{colour}"/>'
    points = [place(each.epoch, each.mean) for each in bins]
    path = " ".join(f"{x},{y}" for x, y in (points[0], *points))  # One point shows as a dot.
    kind = "dot" if len(points) == 1 else "thin" if is_thin else "bold"
    style = f'class="{kind}" stroke="{colour}"'
    yield f'<polyline points="{path}" {style}><title>{escape(name)}</title></polyline>'
    if is_validation and len(points) <= _MOST_DOTS:
        yield from (f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in points)


def _legend(series: Sequence[_Series]) -> Iterator[str]:
    """Yields a sample of training's line and of validation's, in their colour if they have one."""
    for x, is_validation in ((_WIDTH - 178, False), (_WIDTH - 92, True)):
        colour, *others = {each.colour for each in series if each.is_validation == is_validation}
        colour = "currentColor" if others else colour
        kind, text = ("bold", "validation") if is_validation else ("thin", "training")
        yield f'<path d="M{x} 10h20" class="{kind}" stroke="{colour}"/>'
        yield f'<circle cx="{x + 10}" cy="10" r="3" fill="{colour}"/>' * is_validation
        yield f'<text x="{x + 25}" y="14">{text}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """Returns round numbers that span the range."""
    span = max(high - low, abs(high) / 100) or 1
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span <= 5.001 * unit * factor)
    first = math.floor(low / step)
    return [step * each for each in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
