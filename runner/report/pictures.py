"""Pictures of arrays, as PNG: images, feature maps and histograms."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from runner import outputs
from runner.lazy import Array, np
from runner.report import figures, marks
from runner.report.marks import Overlay, enlarged
from runner.report.metrics import Scale

_COLUMNS = 8
_CELL_INCHES = 1.6
_BINS = 64
_SMALLEST_IMAGE, _SMALLEST_MAP = 128, 48
"""The least size in pixels of an image and of a feature map. Smaller ones are enlarged."""


def image(path: Path, pixels: Array) -> None:
    """Draws one image of [height, width, channels], with its values rescaled to 0..255."""
    save(path, enlarged(_viewable(_levels(pixels)), _SMALLEST_IMAGE))


def thumbnail(pixels: Array, overlay: Overlay) -> bytes:
    """Returns a small PNG of one image of [height, width, channels], with its `overlay`."""
    from PIL import Image

    picture, file = Image.fromarray(overlay.tinted(_viewable(_levels(pixels)))), io.BytesIO()
    picture.thumbnail((192, 192) if overlay.marks else (96, 96))
    if overlay.marks:
        colours = np.asarray(picture.convert("RGB"))
        picture = Image.fromarray(marks.drawn(colours, overlay.marks, 192))
    picture.save(file, "PNG")
    return file.getvalue()


def curves(
    path: Path,
    epochs: Sequence[float],
    metrics: Mapping[str, Sequence[float]],
    scales: Mapping[str, Scale],
) -> None:
    """Draws the `metrics` against epochs: percentages together, and each other one apart."""
    fractions = [name for name in metrics if scales[name].percentage]
    panels = [fractions] * bool(fractions) + [[name] for name in metrics if name not in fractions]
    figure = figures.figure(5.6 * len(panels), 4)
    figure.set_layout_engine("tight")
    for index, names in enumerate(panels, 1):
        unit, factor = ("%", 100) if names is fractions else ("", 1)
        axes = figure.add_subplot(1, len(panels), index, xlabel="epoch", ylabel=unit)
        for name in names:
            axes.plot(epochs, np.multiply(metrics[name], factor), ".-", label=name)
        axes.locator_params("x", integer=True)
        axes.grid(alpha=0.3)
        axes.legend()
    figures.save(figure, path)


def channels(path: Path, maps: Array) -> None:
    """Draws the channels of [height, width, channels] as a grey grid, all on one scale."""
    count = maps.shape[2]
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    tiles = enlarged(_levels(maps), _SMALLEST_MAP)
    tiles = np.pad(tiles, [(1, 1), (1, 1), (0, rows * columns - count)], constant_values=255)
    height, width, _ = tiles.shape
    grid = tiles.reshape(height, width, rows, columns).transpose(2, 0, 3, 1)
    save(path, grid.reshape(rows * height, columns * width))


def batch(path: Path, images: Array, overlays: Sequence[Overlay], *, title: str) -> None:
    """Draws [N, height, width, channels] on one scale, which the title states."""
    columns = _COLUMNS if len(images) > _COLUMNS else _COLUMNS // 2  # A few can be larger.
    rows = math.ceil(len(images) / columns)
    height = rows * (_CELL_INCHES * _COLUMNS / columns + 0.2) + 0.5
    figure = figures.figure(_COLUMNS * _CELL_INCHES, height)
    title += f": {' x '.join(map(str, images.shape[1:]))}"
    title += f", values from {images.min():.3g} to {images.max():.3g}"
    figures.text(figure, 0.5, 1 - 0.25 / height, title, ha="center", va="center")
    grid = figure.add_gridspec(
        rows, columns, left=0.01, right=0.99, bottom=0.3 / height, top=1 - 0.5 / height, wspace=0.1
    )
    for index, (pixels, overlay) in enumerate(zip(_levels(images), overlays, strict=True)):
        axes = figure.add_subplot(grid[index])
        shown = overlay.tinted(_viewable(pixels))
        axes.imshow(shown, cmap="gray", vmin=0, vmax=255, extent=(0, 1, 1, 0))
        axes.set_aspect(pixels.shape[0] / pixels.shape[1])
        for mark in overlay.marks:
            top, left, bottom, right = mark.corners
            xs, ys = (left, right, right, left, left), (top, top, bottom, bottom, top)
            axes.plot(xs, ys, color=marks.colour(mark), lw=1, scalex=False, scaley=False)
            tag = {"facecolor": marks.colour(mark), "edgecolor": "none", "pad": 0.5}
            style = {"size": 6, "va": "bottom", "bbox": tag, "color": marks.ink(mark)}
            figures.text(axes, left, top, marks.legible(mark), most=16, **style)
        axes.set_axis_off()
        style = {"ha": "center", "va": "top", "size": 8, "transform": axes.transAxes}
        figures.text(axes, 0.5, -0.03, overlay.caption, most=24, **style)
    figures.save(figure, path)


def usage(path: Path, shares: Array, *, title: str) -> None:
    """Draws [labels, channels] of shares from 0 to 1, with the most used channels first."""
    figure = figures.figure(8, 4)
    axes = figure.add_axes((0.08, 0.14, 0.9, 0.74))
    ranked = shares[:, np.argsort(-shares.mean(0), kind="stable")]
    drawn = axes.imshow(ranked, vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    axes.set(xlabel="channels, most used first", ylabel="label")
    axes.locator_params(integer=True)
    figure.colorbar(drawn, label="share of the examples with the channel on")
    figures.text(figure, 0.5, 0.93, title, most=80, ha="center")
    figures.save(figure, path)


class Histogram:
    """Draws histograms on one figure, which is much faster than making one for each."""

    def __init__(self) -> None:
        self._figure = figures.figure(6, 3.6)
        self._axes = self._figure.add_axes((0.13, 0.1, 0.83, 0.72))
        self._axes.locator_params(nbins=5)

    def draw(self, path: Path, values: Array, *, title: str) -> None:
        """Draws the distribution of `values`, with their count, mean and deviation."""
        finite = values[np.isfinite(values)].astype(np.float64)
        facts = f"{values.size:,} values"
        if finite.size:
            facts += f", mean {finite.mean():.3g}, deviation {finite.std():.3g}"
        if finite.size < values.size:
            facts += f", {values.size - finite.size:,} NaN or infinite"
        low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
        margin = 0 if high > low else max(abs(low), 1) / 2
        counts, edges = np.histogram(finite, _BINS, (low - margin, high + margin))
        artists = [
            self._axes.stairs(counts, edges, fill=True, color="C0"),
            figures.text(self._figure, 0.5, 0.94, title, most=66, ha="center"),
            figures.text(self._figure, 0.5, 0.88, facts, ha="center", size=8),
        ]
        self._axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.05 * max(counts.max(), 1)))
        figures.save(self._figure, path)
        for artist in artists:
            artist.remove()


def _levels(values: Array) -> Array:
    """Maps the range of `values` to uint8. What is not finite is black."""
    is_finite = np.isfinite(values)
    if not is_finite.any():
        return np.zeros(values.shape, np.uint8)
    low, high = float(values[is_finite].min()), float(values[is_finite].max())
    shares = (np.where(is_finite, values.astype(np.float64), low) - low) / (high - low or 1)
    return np.rint(255 * shares).astype(np.uint8)


def _viewable(pixels: Array) -> Array:
    """Returns the first three channels as RGB, or with fewer, the first as grey."""
    return pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0]


def save(path: Path, pixels: Array) -> None:
    """Writes uint8 pixels as they are."""
    from PIL import Image

    with outputs.replacing(path) as temporary:
        Image.fromarray(pixels).save(temporary, "PNG", compress_level=1)
