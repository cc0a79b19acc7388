"""Tells from its header whether a file is a plain JPEG, which TensorFlow decodes as Pillow does.

Opening a file with Pillow holds Python's lock for longer than the input pipeline may spend on an
image in all, so the few markers that matter are read by hand. See ITU-T T.81, annex B.
"""

from __future__ import annotations

import io
import struct
from typing import NamedTuple

MAX_PIXELS = 80_000_000
"""The most that an image of any format may have."""
ORIENTATION, UPRIGHT = 0x0112, 1
"""The EXIF tag, and its usual value. From 5 to 8, the height and width swap."""

_START_OF_IMAGE, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_START_OF_SCAN, _EXIF_OR_XMP = 0xFFDA, 0xFFE1
_HUFFMAN_FRAMES = (0xFFC0, 0xFFC1, 0xFFC2)  # Baseline, extended and progressive.
_MARKER, _FRAME = struct.Struct(">HH"), struct.Struct(">BHHB")


class Header(NamedTuple):
    """The size of a JPEG image as it is stored, and the EXIF orientation that shows it."""

    height: int
    width: int
    orientation: int

    @property
    def upright_size(self) -> tuple[int, int]:
        """The height and width once the orientation is applied."""
        return (self.width, self.height) if self.orientation >= 5 else (self.height, self.width)


def plain_header(data: bytes, channels: int) -> Header | None:
    """Returns the header of a whole 8-bit JPEG file that is grey or has `channels` channels.

    Returns None for any other `data`, such as PNG, CMYK or a file that was cut short.
    """
    if not data.startswith(_START_OF_IMAGE) or channels not in (1, 3):
        return None
    place, frame, has_tags = 2, (0, 0, 0, 0), False
    try:
        marker, length = _MARKER.unpack_from(data, place)
        while marker != _START_OF_SCAN:
            if not 0xFFC0 <= marker < 0xFFFF:
                return None
            if marker in _HUFFMAN_FRAMES:
                frame = _FRAME.unpack_from(data, place + 4)
            has_tags |= marker == _EXIF_OR_XMP
            place += 2 + length
            marker, length = _MARKER.unpack_from(data, place)
    except struct.error:
        return None
    bits, height, width, components = frame
    if bits != 8 or components not in (1, channels) or not 0 < height * width <= MAX_PIXELS:
        return None
    if data.rfind(_END_OF_IMAGE, place) < 0:
        return None
    orientation = _orientation(data) if has_tags else UPRIGHT
    return None if orientation is None else Header(height, width, orientation)


def _orientation(data: bytes) -> int | None:
    """Returns the orientation that a file's tags give, or None if they cannot be read."""
    from PIL.JpegImagePlugin import JpegImageFile

    try:
        found = JpegImageFile(io.BytesIO(data)).getexif().get(ORIENTATION, UPRIGHT)
    except Exception:  # Decoding the file with Pillow then reports the cause.
        return None
    return int(found) if found in range(1, 9) else UPRIGHT
