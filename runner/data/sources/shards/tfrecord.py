"""Random access to the records of TFRecord files, which TensorFlow's own reader does not give.

A record is its length (8 bytes), a checksum of that (4), its data, and a checksum of the data (4).
"""

from __future__ import annotations

import bisect
import functools
import itertools
import logging
import os
import shutil
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import google_crc32c

from runner.data.sources.base import BadExample, opened
from runner.data.sources.cache import cached
from runner.lazy import Array, np, tf
from runner.report.progress import meter

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
_MAX_PEEK_BYTES = 1 << 28


def length_in(header: bytes) -> int | None:
    """Returns the length of a record's data from its `header`, or None if that is invalid."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return length if checksum == _checksum(header[:8]) else None


def first_record(path: Path) -> bytes | None:
    """Returns the data of a file's first record, unchecked, or None if it is no TFRecord file."""
    with opened(path) as file:
        length = length_in(file.read(_HEADER.size))
        return None if length is None else file.read(min(length, _MAX_PEEK_BYTES))


class Records:
    """The `tf.train.Example`s of some shards, numbered through.

    A shard ends at a record that is cut short or has a damaged header. That is an error, unless
    `skip_bad`.
    """

    def __init__(self, paths: Sequence[Path], *, skip_bad: bool) -> None:
        self._paths, self._plain = paths, [str(_unpacked(path)) for path in paths]
        index = np.fromfile(cached(paths, ".index", self._write_index), "<i8")
        counts, offsets = np.split(index, [len(paths)])
        self._firsts = [0, *itertools.accumulate(counts.tolist())]
        self._offsets = np.split(offsets, np.cumsum(counts + 1)[:-1])
        for path, plain, own in zip(paths, self._plain, self._offsets, strict=True):
            if own[-1] != os.path.getsize(plain):
                cause = "is cut short or damaged, and so is all after it."
                damage = BadExample(cause, f"{path}, record {len(own) - 1}")
                if not skip_bad:
                    raise damage
                log.warning("skipped %s", damage.summary)

    def __len__(self) -> int:
        return self._firsts[-1]

    def features(self, index: int) -> Any:
        """Returns the map of a record's features, or raises BadExample."""
        shard = bisect.bisect(self._firsts, index) - 1
        offsets, place = self._offsets[shard], index - self._firsts[shard]
        start, stop = offsets.item(place) + _HEADER.size, offsets.item(place + 1) - _FOOTER.size
        try:
            # No file stays open, since there may be more than a process is allowed.
            descriptor = os.open(self._plain[shard], os.O_RDONLY)
            try:  # Two reads cost less than cutting the footer off a copy.
                data = os.pread(descriptor, stop - start, start)
                footer = os.pread(descriptor, _FOOTER.size, stop)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise self.error(index, f"cannot be read: {error.strerror}.") from None
        if footer != _FOOTER.pack(_checksum(data)):
            raise self.error(index, "is damaged: its checksum is wrong.")
        try:
            return self._example.FromString(data).features.feature
        except self._decode_error:
            raise self.error(index, "is no tf.train.Example.") from None

    def features_or_empty(self, index: int) -> Any:
        """Like `features`, but a bad record has none. Reading its example reports it."""
        try:
            return self.features(index)
        except BadExample:
            return self._example().features.feature

    def image_in(self, features: Any, key: str, index: int) -> bytes:
        """Returns the image file that record `index` has under `key`, or raises BadExample."""
        if key not in features or not (values := features[key].bytes_list.value):
            raise self.error(index, f"has no {key!r}, only {sorted(features)}.")
        return values[0]

    def scan(self, suffix: str, pick: Callable[[Any], list[int]]) -> Array:
        """Returns `pick(features)` of all records, joined. It is cached on disk under `suffix`."""

        def write(shard: int, target: Path) -> None:
            indices = range(self._firsts[shard], self._firsts[shard + 1])
            np.array([pick(self.features_or_empty(each)) for each in indices], "<i8").tofile(target)

        parts = []
        with meter("reading labels", len(self._paths), unit="shards") as shown:
            for shard, path in enumerate(self._paths):
                file = cached([path], suffix, functools.partial(write, shard))
                parts.append(np.fromfile(file, "<i8"))
                shown.advance(1)
        return np.concatenate(parts)

    def name_of(self, index: int) -> str:
        """Returns the file and number of a record, for messages."""
        shard = bisect.bisect(self._firsts, index) - 1
        return f"{self._paths[shard]}, record {index - self._firsts[shard]}"

    def error(self, index: int, cause: str) -> BadExample:
        """Returns the error for a record that cannot be used."""
        return BadExample(cause, self.name_of(index))

    @functools.cached_property
    def _example(self) -> Any:
        return tf.train.Example

    @functools.cached_property
    def _decode_error(self) -> type[Exception]:
        from google.protobuf.message import DecodeError

        return DecodeError

    def _write_index(self, target: Path) -> None:
        """Writes the number of records in each shard, and then each shard's offsets."""
        offsets = []
        with meter("indexing records", len(self._plain), unit="shards") as shown:
            for path in self._plain:
                offsets.append(_offsets_in(path))
                shown.advance(1)
        np.concatenate([[len(each) - 1 for each in offsets], *offsets], dtype="<i8").tofile(target)


def _unpacked(path: Path) -> Path:
    """Returns `path`, or an unpacked copy if it is gzipped, since gzip cannot seek."""

    def unpack(target: Path) -> None:
        log.info("Unpacking %s into %s.", path, target.parent)
        with target.open("wb") as plain, opened(path) as packed:
            shutil.copyfileobj(packed, plain)

    with opened(path) as file:
        is_gzip = hasattr(file, "mtime")
    return cached([path], ".tfrecord", unpack) if is_gzip else path


def _offsets_in(path: str) -> Array:
    """Returns the byte offset of each whole record, and of the end of the last one."""
    offsets, size = [0], os.path.getsize(path)
    with open(path, "rb", buffering=0) as file:
        descriptor = file.fileno()
        while (length := length_in(os.pread(descriptor, _HEADER.size, offsets[-1]))) is not None:
            if (end := offsets[-1] + _HEADER.size + length + _FOOTER.size) > size:
                break
            offsets.append(end)
    return np.array(offsets, "<i8")


def _checksum(data: bytes) -> int:
    crc: int = google_crc32c.value(data)  # type: ignore[no-untyped-call,unused-ignore]
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF  # TensorFlow's mask.
