"""Chooses a subset of a dataset's examples by a hash of each example's name.

The choice does not depend on the seed, and adding or removing examples does not reshuffle the rest.
With `by_folder`, the names of their folders tell apart examples whose own names are the same.
The first of those in sorted order goes by its name alone, as it did before the others were added.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from typing import NamedTuple

from runner.data.classes import plain
from runner.data.fields import IMAGE, NO_CLASS
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.lazy import Array, np
from runner.report.progress import meter


class Fold(NamedTuple):
    """The `part` to validate on, from 1, of so many `parts` of the training data."""

    part: int
    parts: int

    @classmethod
    def parse(cls, text: str) -> Fold:
        """Reads `2/5`, or raises ValueError."""
        if not (found := re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)):
            raise ValueError(
                "it should be a part and the number of parts, as in 2/5 (for a share, set "
                "dataset.hold_out)"
            )
        part, parts = map(int, found.groups())
        if parts < 2:
            raise ValueError("there must be at least two parts, as in 2/5 for the second of five")
        if not 1 <= part <= parts:
            raise ValueError(f"the folds run from 1/{parts} to {parts}/{parts}")
        return cls(part, parts)

    def __str__(self) -> str:
        return f"{self.part}/{self.parts}"


def fraction(source: Source, share: float, *, by_folder: bool = True) -> Array:
    """Returns a mask of about `share` of the examples, which includes any smaller share's."""
    return _hashes(source, b"fraction", by_folder) < share


def held_out(source: Source, share: float, *, by_folder: bool = True) -> Array:
    """Returns a mask of about `share` of the examples, for validation.

    Each class keeps an example for training and, if it has a second, gives one to validation.
    An example with several labels counts as of its rarest.
    """
    hashes = _hashes(source, b"held out", by_folder)
    mask = hashes < share
    # In each class, the lowest hash goes to validation and then the highest to training.
    classes = _by_rarity(source.label_sets)[:, 0]
    order = np.lexsort((hashes, classes))
    ends = np.flatnonzero(np.diff(classes[order]))
    mask[order[np.r_[0, ends + 1]]] = True
    mask[order[np.r_[ends, -1]]] = False
    return mask


def in_fold(source: Source, fold: Fold) -> Array:
    """Returns a mask of one of the parts, which differ by one example at most in each class.

    With several labels, that holds for each set of labels. The parts take runs of neighbouring
    hashes, so a new example moves few others.
    """
    has_names = type(source).key_of is not Source.key_of or not source.fetches_cheaply
    hashes = _hashes(source, b"fold", True) if has_names else _hashed(_contents(source), b"fold")
    sets = _by_rarity(source.label_sets)
    order = np.lexsort((hashes, *sets.T[::-1]))
    starts = np.flatnonzero(np.r_[True, np.diff(sets[order], axis=0).any(axis=1)])
    dealt = _deal(sets[order[starts]], np.diff(starts, append=len(source)), fold.parts)
    mask = np.zeros(len(source), bool)
    for start, sizes in zip(starts.tolist(), dealt, strict=True):
        end = start + sizes[: fold.part].sum()
        mask[order[end - sizes[fold.part - 1] : end]] = True
    return mask


def _deal(sets: Array, counts: Array, parts: int) -> Iterator[Array]:
    """Yields how many examples each part gets, for each of the `sets` of `_by_rarity` in turn.

    What remains of a set's count goes to the parts that have least of its rarest label, then of
    all its labels, and then of all examples, much as in iterative stratification.
    """
    held, totals = np.zeros((sets.max() + 1, parts), np.int64), np.zeros(parts, np.int64)
    for ranks, count in zip(sets, counts.tolist(), strict=True):
        labels = ranks[ranks < len(held) - 1]
        neediest = np.lexsort((totals, held[labels].sum(axis=0), held[ranks[0]]))
        sizes = np.full(parts, count // parts)
        sizes[neediest[: count % parts]] += 1
        held[labels] += sizes
        totals += sizes
        yield sizes


def _by_rarity(label_sets: Array) -> Array:
    """Replaces labels [N, most] by their ranks, from the rarest, and sorts each example's.

    The result is one column wider, so each row ends in padding, which has the last rank.
    """
    padded = np.pad(label_sets, ((0, 0), (0, 1)), constant_values=NO_CLASS)
    labels, places, counts = np.unique(padded, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.lexsort((counts, labels == NO_CLASS)))
    return np.sort(ranks[places].reshape(padded.shape), axis=1)


def _contents(source: Source) -> Iterator[bytes]:
    """Yields each image as it is stored. It stands for the name that a row or a record lacks."""
    with meter("dividing into folds", len(source)) as shown:
        for indices in np.arange(len(source))[:, None]:
            image = b""
            with suppress(BadExample):  # Whatever reads it for use reports it.
                image = (source.read_encoded(indices) or source.read(indices))[IMAGE][0]
            yield image if isinstance(image, bytes) else image.tobytes()
            shown.advance(1)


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


def _hashed(keys: Iterable[str | bytes], purpose: bytes) -> Array:
    from hashlib import blake2b

    digests = (blake2b(os.fsencode(key), digest_size=4, person=purpose).digest() for key in keys)
    return np.frombuffer(b"".join(digests), "<u4") / 2**32
