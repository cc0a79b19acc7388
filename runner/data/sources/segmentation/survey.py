"""Looks at every mask of a set once, and keeps what it saw in the cache."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runner.data.jpeg import UPRIGHT
from runner.data.sources.base import BadExample
from runner.data.sources.cache import cached
from runner.data.sources.images import header_of
from runner.data.sources.segmentation.files import MaskFile, distinct
from runner.data.sources.segmentation.pairs import Pair
from runner.report.progress import meter

_FEWEST_TO_CACHE = 100
_MOST_KEYS = 4096
"""A photograph in a mask's place has far more, which need not all be kept to refuse it."""
_CHUNK = 256


class Seen(NamedTuple):
    """What one mask holds, and how it fits its image.

    Attributes:
        keys: Its different keys, as in `MaskFile`.
        colours: The same, but with a palette's colours in place of its indices.
        size: Its height and width.
        header: The `Header` of its image.
        flaw: The cause and the place, if either file cannot be read.
    """

    keys: Sequence[int] = ()
    colours: Sequence[int] = ()
    is_noisy: bool = False
    size: Sequence[int] = (0, 0)
    header: Sequence[int] = (0, 0, UPRIGHT)
    flaw: Sequence[str] = ()


def survey(pairs: Sequence[Pair]) -> list[Seen]:
    """Returns what each pair holds. A large set is read again only once a file has changed."""
    if len(pairs) < _FEWEST_TO_CACHE:
        return list(map(_look_at, pairs))

    def write(file: Path) -> None:
        file.write_text(json.dumps(_look_at_all(pairs)))

    files = (Path(file) for pair in pairs for file in pair if os.path.exists(file))
    seen = [Seen(*each) for each in json.loads(cached(files, ".masks-1", write).read_text())]
    # A flaw may have passed, as a lack of permission does, and its place is as this run names it.
    return [_look_at(pair) if each.flaw else each for pair, each in zip(pairs, seen, strict=True)]


def _look_at_all(pairs: Sequence[Pair]) -> list[Seen]:
    from concurrent.futures import ThreadPoolExecutor

    seen: list[Seen] = []
    with meter("checking masks", len(pairs)) as shown, ThreadPoolExecutor(4) as pool:
        for start in range(0, len(pairs), _CHUNK):
            seen += pool.map(_look_at, pairs[start : start + _CHUNK])
            shown.advance(len(seen) - start)
    return seen


def _look_at(pair: Pair) -> Seen:
    try:
        header, mask = header_of(pair.image), MaskFile.read(pair.mask)
    except BadExample as error:
        return Seen(flaw=(error.cause, str(error.origin)))
    keys, is_noisy = distinct(mask.keys)
    keys = keys[-_MOST_KEYS:]
    colours = keys if mask.palette is None else mask.palette[keys]
    return Seen(keys.tolist(), colours.tolist(), is_noisy, mask.keys.shape, header)
