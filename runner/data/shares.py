"""Chooses a subset of a dataset's examples by a hash of each example's name.

The choice does not depend on the seed, and adding or removing examples does not reshuffle the rest.
With `by_folder`, the names of their folders tell apart examples whose own names are the same.
The first of those in sorted order goes by its name alone, as it did before the others were added.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from runner.data.classes import plain
from runner.data.sources import Source
from runner.lazy import Array, np


def fraction(source: Source, share: float, *, by_folder: bool = True) -> Array:
    """Returns a mask of about `share` of the examples, which includes any smaller share's."""
    return _hashes(source, b"fraction", by_folder) < share


def held_out(source: Source, share: float, *, by_folder: bool = True) -> Array:
    """Returns a mask of about `share` of the examples, for validation.

    Each class keeps an example for training and, if it has a second, gives one to validation.
    """
    hashes = _hashes(source, b"held out", by_folder)
    mask = hashes < share
    # In each class, the lowest hash goes to validation and then the highest to training.
    order = np.lexsort((hashes, source.labels))
    ends = np.flatnonzero(np.diff(source.labels[order]))
    mask[order[np.r_[0, ends + 1]]] = True
    mask[order[np.r_[ends, -1]]] = False
    return mask


def _hashes(source: Source, purpose: bytes, by_folder: bool) -> Array:
    """Returns a number in [0, 1) for each example. Each `purpose` gives independent numbers."""
    hashes = _hashed(map(source.key_of, range(len(source))), purpose)
    if by_folder:
        _, groups, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        tied = sorted(np.flatnonzero(counts[groups] > 1).tolist(), key=source.name_of)
        hashes[tied] = _hashed(_distinct_keys(source, tied), purpose)
    return hashes


def _distinct_keys(source: Source, indices: Iterable[int]) -> Iterator[str]:
    """Yields each example's key, with as many of its nearest folders as make it a new one."""
    owners: dict[str, str] = {}
    for index in indices:
        key, path = source.key_of(index), source.name_of(index)
        folders = list(PurePath(path).parent.parts)
        while owners.setdefault(key, path) != path and folders:
            key = f"{plain(folders.pop())}/{key}"
        yield key


def _hashed(keys: Iterable[str], purpose: bytes) -> Array:
    from hashlib import blake2b

    digests = (blake2b(os.fsencode(key), digest_size=4, person=purpose).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u4") / 2**32
