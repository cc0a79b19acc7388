"""Finds where the files in a tar archive lie, without reading them.

`tarfile` makes an object of every header, which takes about a minute for ImageNet's training set.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from runner.data.sources.images import is_hidden
from runner.errors import Origin, UserError

Member = tuple[str, int, int]
"""A file's name without its folders, its offset in the archive, and its size in bytes."""

_BLOCK = 512
_END = bytes(_BLOCK)
_NAME, _SIZE, _KIND, _MAGIC = slice(100), slice(124, 136), slice(156, 157), slice(257, 262)
_FILES, _LINKS, _LONG_NAME, _ATTRIBUTES = (b"0", b"\0"), (b"1", b"2"), b"L", b"x"
_PATH_ATTRIBUTE = re.compile(rb"\d+ path=(.*)\n")
_MAX_NAME_BYTES = 1 << 16


def is_tar(head: bytes) -> bool:
    """Tells whether a file that starts with `head` is a tar archive."""
    return head[_MAGIC] == b"ustar"


def members(path: Path, start: int = 0, size: int | None = None) -> Iterator[Member]:
    """Yields the files of an archive, or of one that lies in it at `start`. None is hidden."""
    try:
        with path.open("rb", buffering=0) as file:
            stop = os.fstat(file.fileno()).st_size if size is None else start + size
            yield from _members(file.fileno(), start, stop)
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.", Origin(str(path))) from None
    except ValueError as error:
        raise UserError(str(error), Origin(str(path))) from None


def _members(descriptor: int, offset: int, stop: int) -> Iterator[Member]:
    long_name = None
    while (header := os.pread(descriptor, _BLOCK, offset)) != _END:
        if not offset and header.startswith(b"\x1f\x8b"):
            raise ValueError("is compressed, so it cannot be read in place. Run gunzip on it.")
        digits = header[_SIZE].strip(b"\0 ")
        is_sound = is_tar(header) and digits.isdigit()
        if not is_sound or offset + _BLOCK + (size := int(digits, 8)) > stop:
            raise ValueError(f"is cut short or damaged at byte {offset:,}. Fetch it again.")
        kind, offset = header[_KIND], offset + _BLOCK
        if kind in (_LONG_NAME, _ATTRIBUTES):  # These describe the member that follows.
            long_name = os.pread(descriptor, min(size, _MAX_NAME_BYTES), offset)
            if kind == _ATTRIBUTES:
                long_name = found[1] if (found := _PATH_ATTRIBUTE.search(long_name)) else None
        else:
            whole = (long_name or header[_NAME]).partition(b"\0")[0]
            name, long_name = whole.rpartition(b"/")[2].decode(errors="replace"), None
            if kind in _FILES and not is_hidden(name):
                yield name, offset, size
            elif kind in _LINKS:
                raise ValueError(f"holds {name} as a link. Pack it with tar -h --hard-dereference.")
        offset += -(-size // _BLOCK) * _BLOCK
