"""Charts as inline SVG. All text is escaped here."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from html import escape

from runner.report.comparison.curves import Bin

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#8c6d31", "#777777")
_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 440, 250, 56, 26, 12, 36
_OVERSHOOT = 0.025
"""The share of its epochs by which a run's last step may pass the axis, into the margin."""


def lines(title: str, series: Mapping[str, Sequence[Bin]], *, percentage: bool = False) -> str:
    """Returns an SVG line chart, or "" if there is nothing to draw.

    `series` maps each run's name to its bins, and runs take `COLOURS` in order. A line joins the
    means, and a pale stroke spans each bin's values. With `percentage`, they are fractions.
    """
    if not (everything := [each for bins in series.values() for each in bins]):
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
    for (name, bins), colour in zip(series.items(), itertools.cycle(COLOURS)):
        if spans := "".join(
            "M{} {}V{}".format(*place(each.epoch, each.low), place(each.epoch, each.high)[1])
            for each in bins
            if each.low < each.high
        ):
            parts += [f'<path d="{spans}" class="span" stroke="{colour}"/>']
        if bins:  # A line of no length still shows, as a dot.
            path = " ".join("{},{}".format(*place(b.epoch, b.mean)) for b in (bins[0], *bins))
            style = f'stroke="{colour}" stroke-width="{2 if bins[1:] else 7}"'
            parts += [f'<polyline points="{path}" {style}><title>{escape(name)}</title></polyline>']
    return f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" class="chart">{"".join(parts)}</svg>'


def _ticks(low: float, high: float) -> list[float]:
    """Returns round numbers that span the range."""
    span = max(high - low, abs(high) / 100) or 1
    unit = 10.0 ** math.floor(math.log10(span / 5))
    step = next(unit * factor for factor in (1, 2, 5, 10) if span <= 5.001 * unit * factor)
    first = math.floor(low / step)
    return [step * each for each in range(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)]
