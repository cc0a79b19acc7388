"""Random access to the records of one TFRecord file, without TensorFlow.

A record is its length (8 bytes), a checksum of that (4), its data, and a checksum of the data (4).
"""

from __future__ import annotations

import logging
import shutil
import struct
from pathlib import Path

from runner.data.sources.base import BadExample, opened
from runner.data.sources.cache import cached
from runner.errors import Origin
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def length_in(header: bytes) -> int | None:
    """Returns the length of a record's data from its `header`, or None if that is invalid."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack_from(header)
    return length if checksum == _checksum(header[:8]) else None


class Shard:
    """The records of a file, up to the first one that is truncated or has a damaged header.

    Attributes:
        damage: The error that describes that record, or None if the file is whole.
    """

    def __init__(self, path: Path) -> None:
        self.path = self._plain = path
        with opened(path) as file:
            if hasattr(file, "mtime"):  # Gzip cannot seek, so it is unpacked once.
                self._plain = cached(path, ".tfrecord", self._unpack)
        self._offsets: Array = np.fromfile(cached(path, ".offsets", self._scan), "<i8")
        self.damage = None
        if self._offsets[-1] != self._plain.stat().st_size:
            self.damage = self.error(len(self), "is cut short or damaged, and so is all after it.")

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def read(self, index: int) -> bytes:
        """Returns the data of a record, or raises BadExample."""
        start, stop = self._offsets[index : index + 2].tolist()
        try:
            with self._plain.open("rb", buffering=0) as file:
                file.seek(start)
                record = file.read(stop - start)
        except OSError as error:
            raise self.error(index, f"cannot be read: {error.strerror}.") from None
        data = record[_HEADER.size : -_FOOTER.size]
        if record[-_FOOTER.size :] != _FOOTER.pack(_checksum(data)):
            raise self.error(index, "is damaged: its checksum is wrong.")
        return data

    def name_of(self, index: int) -> str:
        """Returns the file and number of a record, for messages."""
        return f"{self.path}, record {index}"

    def error(self, index: int, cause: str) -> BadExample:
        """Returns the error for a record that cannot be used."""
        return BadExample(cause, Origin(self.name_of(index)))

    def _unpack(self, target: Path) -> None:
        log.info("Unpacking %s into %s.", self.path, target.parent)
        with target.open("wb") as plain, opened(self.path) as file:
            shutil.copyfileobj(file, plain)

    def _scan(self, target: Path) -> None:
        """Writes to `target` the byte offset of each record, and of the end of the last one."""
        offsets, size = [0], self._plain.stat().st_size
        with self._plain.open("rb", buffering=0) as file:
            while (length := length_in(file.read(_HEADER.size))) is not None:
                if (end := offsets[-1] + _HEADER.size + length + _FOOTER.size) > size:
                    break
                offsets.append(file.seek(end))
        np.array(offsets, "<i8").tofile(target)


def _checksum(data: bytes) -> int:
    import google_crc32c

    crc: int = google_crc32c.value(data)  # type: ignore[no-untyped-call,unused-ignore]
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF  # TensorFlow's mask.
