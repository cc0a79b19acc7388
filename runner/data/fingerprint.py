"""A small summary of the training data, by which a checkpoint recognises it later.

It holds no path, so it survives moving and copying. It reads a few examples, however many there
are, so a change to the content of others goes unseen.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from runner.data.fields import IMAGE
from runner.data.sources import Source
from runner.data.sources.arrays import Arrays
from runner.data.sources.base import BadExample
from runner.data.sources.images import ImageFiles
from runner.data.sources.spans import ImageSpans
from runner.lazy import Array, np

_SAMPLES = 32
_MOST_NAMESAKES = 200
"""How many examples with a sample's key are read, in search of that sample."""


class Sample(NamedTuple):
    """One example: its index, the CRC-32 of its key and of its image, and whether it was learnt."""

    place: int
    key: int
    image: int
    is_learnt: bool


@dataclass(frozen=True)
class Fingerprint:
    """What the files of the training split hold.

    Attributes:
        count: All their examples.
        learnt: Those that `dataset.select`, `hold_out` and `fold` leave to train on.
        targets: A CRC-32 of the samples' targets, and of all labels if they are in memory.
        samples: Evenly spaced examples.
        format: The name of the files' format. Examples can be found again only in the same one.
        fold: `dataset.fold`, if it is set.
    """

    count: int
    learnt: int
    targets: int
    samples: tuple[Sample, ...]
    format: str = ""
    fold: str = ""

    @classmethod
    def of(cls, source: Source, target: str, learnt: Array, format: str) -> Fingerprint:
        """Summarises `source`, in which the field `target` is learnt at the indices `learnt`."""
        has_labels = isinstance(source, Arrays | ImageFiles | ImageSpans)
        targets, samples = _checksum(source.label_sets) if has_labels else 0, []
        places = np.linspace(0, len(source) - 1, min(len(source), _SAMPLES)).round().astype(int)
        for place, is_learnt in zip(places.tolist(), np.isin(places, learnt).tolist(), strict=True):
            example = _read(source, place)
            samples.append(Sample(place, _key(source, place), _checksum(example[IMAGE]), is_learnt))
            targets = _checksum(example.get(target, b""), targets)
        return cls(len(source), len(learnt), targets, tuple(samples), format)

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Fingerprint:
        """Undoes `as_data`."""
        samples = tuple(Sample(*each) for each in data["samples"])
        optional = data.get("format", ""), data.get("fold", "")
        return cls(data["count"], data["learnt"], data["targets"], samples, *optional)

    def as_data(self) -> dict[str, Any]:
        """Returns it as JSON data."""
        return asdict(self) | {"samples": list(map(list, self.samples))}

    @property
    def digest(self) -> int:
        """A CRC-32 that is the same wherever `has_content_of` holds."""
        content = self.count, self.targets, [each.image for each in self.samples]
        return zlib.crc32(repr(content).encode())

    def has_content_of(self, other: Fingerprint) -> bool:
        """Tells whether both are of the same examples, whichever of those are learnt."""
        own, others = ([each.image for each in side.samples] for side in (self, other))
        return (self.count, self.targets, own) == (other.count, other.targets, others)

    def locate(self, source: Source) -> dict[Sample, int]:
        """Returns the index in `source` of each sample that is still there.

        One is looked for as far from the start as it was, as far from the end, and then by its key.
        Rows of arrays have no names, so their pixels are their keys.
        """
        found: dict[Sample, int] = {}
        keys, key_of = None, _pixel_key if isinstance(source, Arrays) else _key
        for sample in self.samples:
            places = {sample.place, sample.place + len(source) - self.count}
            if (place := _first_like(sample, source, sorted(places))) is None:
                if keys is None:
                    keys = np.fromiter((key_of(source, i) for i in range(len(source))), np.uint32)
                namesakes = np.flatnonzero(keys == (sample.key if key_of is _key else sample.image))
                nearest = namesakes[np.argsort(abs(namesakes - sample.place))[:_MOST_NAMESAKES]]
                place = _first_like(sample, source, nearest.tolist())
            if place is not None:
                found[sample] = place
        return found

    def __str__(self) -> str:
        part = f" ({self.learnt:,} to train on)" if self.learnt != self.count else ""
        return f"{self.count:,} examples{part}"


def _first_like(sample: Sample, source: Source, places: list[int]) -> int | None:
    inside = (place for place in places if 0 <= place < len(source))
    return next((at for at in inside if _checksum(_read(source, at)[IMAGE]) == sample.image), None)


def _read(source: Source, index: int) -> dict[str, Array | bytes]:
    """Returns an example's fields, with its image undecoded. A bad one has only an empty image."""
    indices = np.array([index])
    try:
        example = source.read_encoded(indices) or source.read(indices)
    except BadExample:
        return {IMAGE: b""}
    return {name: values[0] for name, values in example.items()}


def _key(source: Source, index: int) -> int:
    return zlib.crc32(os.fsencode(source.key_of(index)))


def _pixel_key(source: Source, index: int) -> int:
    return _checksum(_read(source, index)[IMAGE])


def _checksum(value: Array | bytes, start: int = 0) -> int:
    return zlib.crc32(value if isinstance(value, bytes) else np.asarray(value).tobytes(), start)
