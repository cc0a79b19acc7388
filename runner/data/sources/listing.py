"""The images in class folders, listed in little memory and remembered while nothing changes."""

from __future__ import annotations

import bisect
import itertools
import json
import os
import time
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from runner import atomic
from runner.data.sources import cache
from runner.data.sources.images import SUFFIXES, is_image
from runner.data.sources.walking import entries
from runner.errors import RunError
from runner.report.progress import meter

SEPARATOR = "\0"
"""Joins the names of files. It is the one character that no path has."""
_FEWEST_TO_CACHE = 10_000
_CLOCK_TICK_NS = 2_000_000_000
"""The coarsest step in which file systems count time."""
_SUFFIXES = tuple(SUFFIXES)


class PackedPaths(Sequence[str]):
    """Many paths, in a third of the memory that a list of them takes.

    Args:
        groups: Pairs of a prefix, and of the names that follow it joined by SEPARATOR.

    Attributes:
        counts: The number of paths in each group.
    """

    def __init__(self, groups: Iterable[tuple[str, str]]) -> None:
        self._groups = [(prefix, names, _starts_in(names)) for prefix, names in groups]
        self.counts = [len(starts) - 1 for _, _, starts in self._groups]
        self._firsts = [0, *itertools.accumulate(self.counts)]

    def __len__(self) -> int:
        return self._firsts[-1]

    def __getitem__(self, index: Any) -> Any:
        index = int(index)
        group = bisect.bisect(self._firsts, index) - 1
        (prefix, names, starts), place = self._groups[group], index - self._firsts[group]
        return prefix + names[starts[place] : starts[place + 1] - 1]


def _starts_in(names: str) -> Sequence[int]:
    lengths = (len(name) + 1 for name in names.split(SEPARATOR))
    return array("I", itertools.accumulate(lengths, initial=0))


@dataclass
class Listing:
    """What lies below one folder. All paths are relative.

    Attributes:
        images: For each folder directly in it, the images at any depth, joined by SEPARATOR.
        strays: Everything else.
        stamps: The state of each folder and dead link. Adding, removing or renaming a file changes
            that of its folder.
    """

    images: dict[str, str] = field(default_factory=dict)
    strays: list[str] = field(default_factory=list)
    stamps: dict[str, list[int]] = field(default_factory=dict)


def list_classes(root: Path) -> Listing:
    """Lists the class folders in `root`, or recalls the listing if no folder has changed since."""
    with suppress(OSError, ValueError, RunError):  # Listing needs no cache.
        if recalled := _recall(root):
            return recalled
    started, found = time.time_ns(), _list(root)
    count = sum(names.count(SEPARATOR) + 1 for names in found.images.values())
    # A folder that has only just changed may change again within the same tick, unnoticed.
    times = (stamp[0] for stamp in found.stamps.values() if stamp)
    if count >= _FEWEST_TO_CACHE and all(abs(started - each) > _CLOCK_TICK_NS for each in times):
        with suppress(RunError):
            _remember(root, found)
    return found


def _list(root: Path) -> Listing:
    found = Listing(stamps={"": _stamp(str(root))})
    inside = entries(str(root))
    with meter(f"listing {root}", len(inside), unit="folders") as shown:
        for entry in inside:
            names = []
            if entry.is_dir():
                names = list(_images(root, entry.name, "", found, set()))
            elif not entry.is_file():
                found.stamps[entry.name] = _stamp(entry.path)
            if names:
                found.images[entry.name] = SEPARATOR.join(names)
            else:
                found.strays.append(entry.name)
            shown.advance(1)
    return found


def _images(root: Path, top: str, inner: str, found: Listing, seen: set[str]) -> Iterator[str]:
    """Yields the images below `root/top/inner`, relative to `top`, and notes the rest in `found`.

    `seen` holds the visited folders, since links may loop.
    """
    relative = os.path.join(top, inner)
    folder = os.path.join(root, relative)
    if (real := os.path.realpath(folder)) in seen:
        return
    seen.add(real)
    found.stamps[relative] = _stamp(folder)
    for entry in entries(folder):
        # A link that is named like an image is not followed, which would cost a look at the disk.
        if entry.name.lower().endswith(_SUFFIXES) and not entry.is_dir(follow_symlinks=False):
            yield inner + entry.name
        elif entry.is_dir():
            yield from _images(root, top, inner + entry.name + os.sep, found, seen)
        elif is_image(entry.path):
            yield inner + entry.name
        else:
            found.strays.append(relative + entry.name)
            if not entry.is_file():
                found.stamps[relative + entry.name] = _stamp(entry.path)


def _stamp(path: str) -> list[int]:
    """Returns when `path` last changed and what it is, or nothing if it leads nowhere."""
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_ino]


def _place(root: Path) -> Path:
    return cache.place_named(os.path.realpath(root), ".listing")


def _remember(root: Path, found: Listing) -> None:
    """Stores a listing as lines of JSON, so that it is never in memory twice."""
    with atomic.replacing(_place(root)) as temporary, temporary.open("w") as file:
        for line in (found.stamps, found.strays, *found.images.items()):
            print(json.dumps(line), file=file)


def _recall(root: Path) -> Listing | None:
    with _place(root).open() as file:
        stamps = json.loads(file.readline())
        if any(_stamp(os.path.join(root, path)) != stamp for path, stamp in stamps.items()):
            return None
        strays = json.loads(file.readline())
        return Listing(dict(map(json.loads, file)), strays, stamps)
