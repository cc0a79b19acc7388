"""Image files, decoded by their content into the pixels that a viewer would show."""

from __future__ import annotations

import io
import logging
import os
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, TYPE_CHECKING

from runner.data import fields
from runner.data.fields import IMAGE, LABELS, Label, NamedArrays
from runner.data.jpeg import MAX_PIXELS, ORIENTATION, UPRIGHT, Header
from runner.data.sources.base import BadExample, Source, Span
from runner.errors import Origin
from runner.lazy import Array, np

if TYPE_CHECKING:
    from PIL.Image import Image

log = logging.getLogger(__name__)

_MAX_FILE_BYTES = 1_000_000_000
# HEIC cannot be decoded. It is listed so that such photographs are refused, and not overlooked.
_SUFFIXES = ".jpg .jpeg .jpe .jfif .png .bmp .gif .webp .tif .tiff .ppm .pgm .avif .heic .heif"
SUFFIXES = frozenset(_SUFFIXES.split())
# Pillow knows more, and reads some of those by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_TRASH = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN"})
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_TURNS = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}
"""Pillow's name for what each EXIF orientation asks."""
_HEIC = (b"ftypheic", b"ftypheix", b"ftypmif1")

# Pillow warns only above MAX_PIXELS, where `decode` has an error of its own. Threads decode, so
# the filter cannot be a temporary one.
warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds limit", module="PIL")
# Its remarks on odd tags name no file, and the pixels are sound.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


def is_hidden(name: str) -> bool:
    """Tells whether a file or folder is one that a file manager would not show."""
    return name.startswith(".") or name in _TRASH


def is_image(path: str) -> bool:
    """Tells an image from a stray file: by its suffix, or failing that by its first bytes."""
    if os.path.splitext(path)[1].lower() in SUFFIXES:
        return True
    if not os.path.isfile(path):
        return False
    with suppress(OSError), open(path, "rb") as file:
        head = file.read(12)
        return head.startswith(_SIGNATURES) or head[8:] == b"WEBP"
    return False


def decoded_field(channels: int) -> fields.Image:
    """Describes the images that `decode` gives when it is asked for so many `channels`."""
    return fields.Image((None, None, channels if channels in (1, 4) else 3))


def decode(
    data: bytes,
    channels: int,
    name: str,
    *,
    as_shown: bool = True,
    turns: Callable[[Image], bool] = lambda image: True,
) -> Array:
    """Returns the pixels of an image file's `data`, as [height, width, channels].

    They are uint8, or float32 on the scale 0..1 for a grey image of 16 bits or of floats.

    Args:
        as_shown: Whether to apply its EXIF rotation, and put transparent parts on white.
        turns: Given the image as stored, returns False to skip that rotation.
    """
    with opened_image(io.BytesIO(data), name) as image:
        if image.mode == "I" and image.format == "TIFF":
            raise ValueError("its signed or 32-bit integers have no known scale")
        _warn_of_losses(image)
        is_turned = as_shown and turns(image)
        return _pixels(upright(image) if is_turned else image, channels, as_shown)


@contextmanager
def opened_image(file: IO[bytes], name: str) -> Iterator[Image]:
    """Opens an image without decoding it. Any failure while it is open becomes a BadExample."""
    from PIL import Image, UnidentifiedImageError

    Image.init()
    try:
        with Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
        return
    except BadExample:
        raise
    except Image.DecompressionBombError:
        cause = f"has more than the limit of {MAX_PIXELS:,} pixels."
    except UnidentifiedImageError:
        cause = f"is empty, or no image in any of {', '.join(_FORMATS)}."
        file.seek(4)
        if file.read(8) in _HEIC:
            cause = "is a HEIC photograph, which must be converted to JPEG first."
    except Exception as error:  # Pillow's decoders raise many kinds of error for a damaged file.
        cause = f"cannot be decoded ({error})."
    raise BadExample(cause, Origin(name))


def header_of(path: str) -> Header:
    """Returns the size and the orientation of an image file, or raises BadExample."""
    from PIL.Image import Image

    try:
        with open(path, "rb") as file, opened_image(file, path) as image:
            # The method of PNG's own class would decode the pixels, in search of a later tag.
            if image.format == "TIFF" and Image.getexif(image).get(ORIENTATION, UPRIGHT) != UPRIGHT:
                image.load()  # That turns it, and removes its tag.
            elif image.format == "PNG" and _ends_with_exif(file):
                image.load()
            tag = Image.getexif(image).get(ORIENTATION, UPRIGHT)
            return Header(image.height, image.width, int(tag) if tag in _TURNS else UPRIGHT)
    except OSError as error:
        raise BadExample(f"cannot be read: {error.strerror}.", path) from None


def turned(values: Array, orientation: int) -> Array:
    """Applies an EXIF orientation to int32 `values` of [height, width]."""
    from PIL.Image import Transpose, fromarray

    if orientation == UPRIGHT:
        return values
    return np.asarray(fromarray(values.astype(np.int32)).transpose(Transpose[_TURNS[orientation]]))


def in_eight_bits(pixels: Array) -> Array:
    """Returns what `decode` gave as uint8. Of 16 bits, that is the high byte."""
    if pixels.dtype == np.uint8:
        return pixels
    levels = np.rint(pixels * 65535)
    had_16_bits = np.allclose(levels, pixels * 65535, rtol=0, atol=0.01)
    return (levels // 256 if had_16_bits else np.rint(pixels * 255)).astype(np.uint8)


def is_deep_colour(image: Image) -> bool:
    """Tells whether a file, before it is loaded, has 16-bit colour. Pillow has no such mode."""
    layouts = str([each[3] for each in getattr(image, "tile", ())])
    return ";16" in layouts and image.mode.startswith("RGB") and image.format != "BMP"


def upright(image: Image) -> Image:
    """Applies the EXIF orientation. Pillow's function rewrites all tags, and fails on odd ones."""
    from PIL.Image import Transpose

    image.load()  # That turns a TIFF file, and removes its tag.
    method = _TURNS.get(image.getexif().get(ORIENTATION, UPRIGHT))
    return image if method is None else image.transpose(Transpose[method])


def _ends_with_exif(png: IO[bytes]) -> bool:
    """Tells whether a PNG file may have EXIF data after its pixels, where some tools put it."""
    png.seek(max(0, png.seek(0, os.SEEK_END) - (1 << 17)))
    return b"exif" in png.read().lower()


def _warn_of_losses(image: Image) -> None:
    """Warns if the file holds more than Pillow is about to give."""
    if is_deep_colour(image):
        log.warning(
            "16-bit colour images are read in 8 bits. To keep the low bits, store them as grey "
            "images, or as floats in an .npz file."
        )
    if image.format != "MPO" and getattr(image, "is_animated", False):
        log.warning("Of files with several frames or pages, only the first is read.")


def _deep_pixels(image: Image, channels: int) -> Array:
    """Converts a grey image of 16 bits or floats to float32 [height, width, 1, 3 or 4]."""
    grey = np.asarray(image, np.float32) / np.float32(1 if image.mode == "F" else 65535)
    if not (abs(grey - 0.5) <= 0.5 + 0.5 / 255).all():
        raise ValueError("its floating-point pixels do not lie in 0..1")
    colours = [grey.clip(0, 1)] * (1 if channels == 1 else 3)
    return np.dstack([*colours, np.ones_like(grey)] if channels == 4 else colours)


def _pixels(image: Image, channels: int, on_white: bool) -> Array:
    """Converts a Pillow image of any mode to [height, width, 1, 3 or 4]."""
    from PIL.Image import alpha_composite, new

    if image.mode.startswith(("I", "F")):
        return _deep_pixels(image, channels)
    if "transparency" in image.info:
        image = image.convert("RGBA")
    if on_white and channels != 4 and image.mode in ("RGBA", "LA", "PA"):
        image = alpha_composite(new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = {1: "L", 4: "RGBA"}.get(channels, "RGB")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


class EncodedImages(Source):
    """A source that stores each image as a file's bytes. Subclasses write `read_encoded`.

    The input pipeline calls that for every example while it holds Python's lock, so it should do
    little besides reading.
    """

    as_shown = True
    """Whether images are decoded as a viewer would show them. See `decode`."""

    @abstractmethod
    def read_encoded(self, indices: Array) -> NamedArrays: ...

    def read(self, indices: Array) -> NamedArrays:
        examples, channels = self.read_encoded(indices), self.image.shape[2]
        images = [
            decode(data, channels, self.name_of(index), as_shown=self.as_shown)
            for index, data in zip(indices, examples[IMAGE], strict=True)
        ]
        return examples | {IMAGE: np.stack(images)}

    def orientation_of(self, index: int, header: Header) -> int:
        return header.orientation if self.as_shown else UPRIGHT


def read_file(path: str) -> bytes:
    """Returns the bytes of an image file, or raises BadExample."""
    try:
        with open(path, "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) <= _MAX_FILE_BYTES:
                return file.read(size)
        cause = f"has {size:,} bytes, past the limit of {_MAX_FILE_BYTES:,}."
    except OSError as error:
        cause = f"cannot be read: {error.strerror}."
    raise BadExample(cause, Origin(path))


class ImageFiles(EncodedImages):
    """One example for each file."""

    def __init__(self, paths: Sequence[str], labels: Sequence[int] | Array, channels: int) -> None:
        self._paths = paths
        self.labels = np.asarray(labels, np.int64)
        self.fields = {IMAGE: decoded_field(channels), LABELS: Label()}

    def __len__(self) -> int:
        return len(self._paths)

    def read_encoded(self, indices: Array) -> NamedArrays:
        files = [read_file(self._paths[index]) for index in indices]
        return {IMAGE: np.array(files, object), LABELS: self.labels[indices]}

    def name_of(self, index: int) -> str:
        return self._paths[index]

    def span_of(self, index: int) -> Span:
        path = self._paths[index]
        return Span(path, 0, os.stat(path).st_size)
