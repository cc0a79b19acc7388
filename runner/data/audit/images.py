"""Checks for images whose size or depth is unlike that of the rest."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress

from runner.data.audit.findings import Finding
from runner.data.audit.samples import Samples
from runner.data.fields import IMAGE
from runner.data.sources.base import Source, Split
from runner.data.sources.images import is_deep_colour
from runner.lazy import Array, np

UNKNOWN = 0
"""The depth of an image that is stored as no file, and the height of one that is unreadable."""
_DEPTHS = (
    *("unknown", "8-bit colour", "8-bit grey", "16-bit colour", "16-bit grey", "floating-point"),
    *("1-bit", "palette", "CMYK", "colour with alpha", "grey with alpha"),
)
_BY_MODE = {
    "L": "8-bit grey",
    "I": "16-bit grey",
    "F": "floating-point",
    "1": "1-bit",
    "P": "palette",
    "PA": "palette",
    "CMYK": "CMYK",
    "RGBA": "colour with alpha",
    "LA": "grey with alpha",
}
"""The depth that goes with each of Pillow's modes. Any other is colour."""

_NEARLY_ALL = 0.9
_FACTOR = 4


def depth_of(source: Source, index: int) -> int:
    """Returns a code for the bits and channels in the file of an image that can be decoded."""
    from PIL import Image

    if stored := source.read_encoded(np.array([index])):
        with suppress(OSError), Image.open(io.BytesIO(stored[IMAGE][0])) as image:
            if is_deep_colour(image):
                return _DEPTHS.index("16-bit colour")
            return _DEPTHS.index(_BY_MODE.get(image.mode.split(";")[0], "8-bit colour"))
    return UNKNOWN


def odd_depths(samples: Samples, depths: Mapping[Split, Array]) -> Iterator[Finding]:
    """Yields the images of each depth other than the commonest."""
    counts = np.bincount(np.concatenate(list(depths.values())), minlength=len(_DEPTHS))
    counts[UNKNOWN] = 0
    usual, *others = np.argsort(-counts, kind="stable")
    for depth in filter(counts.item, others):
        rows = {split: np.flatnonzero(own == depth) for split, own in depths.items()}
        places = (
            samples[split].name_of(row) for split, own in rows.items() for row in map(int, own)
        )
        flaw = f"Images that are {_DEPTHS[depth]}, where the usual is {_DEPTHS[usual]}"
        yield Finding(flaw, int(counts[depth]), places)


def dark(samples: Samples, peaks: Mapping[Split, Array]) -> Iterator[Finding]:
    """Yields the deep images, if they are most and all are dark, as 12 bits in 16 are."""
    rows = {split: np.flatnonzero(~np.isnan(own)) for split, own in peaks.items()}
    known = np.concatenate([peaks[split][own] for split, own in rows.items()])
    if 2 * len(known) > sum(map(len, peaks.values())) and known.max() <= 1 / _FACTOR:
        places = (samples[split].name_of(int(row)) for split, own in rows.items() for row in own)
        flaw = f"Images of over 8 bits that reach at most {known.max():.1%} of their range"
        yield Finding(flaw, len(known), places, remark="set dataset.task.moment to suit them")


def odd_sizes(samples: Samples, sizes: Mapping[Split, Array]) -> Iterator[Finding]:
    """Yields the images of an odd size, given each one's height and width as [N, 2].

    If nearly all images have one size, any other is odd. Otherwise a size is odd if its height,
    its width or their ratio is over 4 times the median, or under a quarter of it.
    """
    known = np.concatenate([own[own[:, 0] != UNKNOWN] for own in sizes.values()])
    if not len(known):
        return
    median = np.median(known, axis=0)
    is_uniform = (known == median).all(axis=1).mean() >= _NEARLY_ALL

    def odd_rows(own: Array) -> Array:
        scales = np.log(np.maximum(own, 1) / median, dtype=np.float32)
        distance = np.maximum(abs(scales).max(axis=1), abs(scales[:, 0] - scales[:, 1]))
        is_odd = (own != median).any(axis=1) if is_uniform else distance > np.log(_FACTOR)
        rows = np.flatnonzero(is_odd & (own[:, 0] != UNKNOWN))
        return rows[np.argsort(-distance[rows], kind="stable")]

    rows = {split: odd_rows(own) for split, own in sizes.items()}
    places = (
        f"{samples[split].name_of(row)} ({sizes[split][row, 0]} x {sizes[split][row, 1]})"
        for split, own in rows.items()
        for row in own
    )
    flaw = f"Images of an odd size, where the median is {median[0]:.0f} x {median[1]:.0f}"
    yield Finding(flaw, sum(map(len, rows.values())), places)
