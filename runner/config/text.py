"""Reads text files whatever their line ends and Unicode encoding."""

from __future__ import annotations

import codecs
from pathlib import Path

from runner.errors import Origin, UserError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, *, max_bytes: int) -> str:
    """Returns a file's text with `\\n` line ends. A byte order mark may override UTF-8."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"cannot be read: {error.strerror}.", Origin(str(path))) from None
    if len(data) > max_bytes:
        raise UserError(
            f"is larger than the limit of {max_bytes:,} bytes. Is it the right file?",
            Origin(str(path)),
        )
    return decode_text(data, path)


def decode_text(data: bytes, path: Path) -> str:
    """Like `read_text`, for the `data` of a file that has been read already."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise UserError(
            f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}. "
            "Save the file as UTF-8.",
            Origin(str(path), data.count(b"\n", 0, error.start) + 1),
        ) from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
