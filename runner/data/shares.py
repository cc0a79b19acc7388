"""Chooses a subset of a dataset's examples by a hash of each example's name.

The choice does not depend on the seed, and adding or removing examples does not reshuffle the rest.
"""

from __future__ import annotations

import os

from runner.data.sources import Source
from runner.lazy import Array, np


def fraction(source: Source, share: float) -> Array:
    """Returns a mask of about `share` of the examples, which includes any smaller share's."""
    return _hashes(source, b"fraction") < share


def held_out(source: Source, share: float) -> Array:
    """Returns a mask of about `share` of the examples, for validation.

    Each class keeps an example for training and, if it has a second, gives one to validation.
    """
    hashes = _hashes(source, b"held out")
    mask = hashes < share
    # In each class, the lowest hash goes to validation and then the highest to training.
    order = np.lexsort((hashes, source.labels))
    ends = np.flatnonzero(np.diff(source.labels[order]))
    mask[order[np.r_[0, ends + 1]]] = True
    mask[order[np.r_[ends, -1]]] = False
    return mask


def _hashes(source: Source, purpose: bytes) -> Array:
    """Returns a number in [0, 1) for each example. Each `purpose` gives independent numbers."""
    from hashlib import blake2b

    keys = (os.fsencode(source.key_of(index)) for index in range(len(source)))
    digests = b"".join(blake2b(key, digest_size=4, person=purpose).digest() for key in keys)
    return np.frombuffer(digests, "<u4") / 2**32
