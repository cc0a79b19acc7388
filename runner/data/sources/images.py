"""Image files, decoded by their content into the pixels that a viewer would show."""

from __future__ import annotations

import io
import os
import warnings
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from runner.data import fields
from runner.data.fields import IMAGE, LABELS, NO_CLASS, Label, NamedArrays
from runner.data.jpeg import MAX_PIXELS, UPRIGHT, Header
from runner.data.sources.base import BadExample, Source
from runner.errors import Origin, UserError
from runner.lazy import Array, np

if TYPE_CHECKING:
    from PIL.Image import Image

_MAX_FILE_BYTES = 1_000_000_000
# HEIC cannot be decoded. It is listed so that such photographs are refused, and not overlooked.
SUFFIXES = frozenset(
    f".{each}"
    for each in [
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "png",
        "bmp",
        "gif",
        "webp",
        "tif",
        "tiff",
        "ppm",
        "pgm",
        "avif",
        "heic",
        "heif",
    ]
)
# Pillow knows more, and reads some of those by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")
_TRASH = frozenset({"__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini", "$RECYCLE.BIN"})
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\0", b"MM\0*")
_HEIC = (b"ftypheic", b"ftypheix", b"ftypmif1")

# Pillow warns only above MAX_PIXELS, where `decode` has an error of its own. Threads decode, so
# the filter cannot be a temporary one.
warnings.filterwarnings("ignore", r"Image size \(\d+ pixels\) exceeds limit", module="PIL")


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
    """Returns the pixels of an image file's `data`, as uint8 [height, width, channels].

    Args:
        as_shown: Whether to apply its EXIF rotation, and put transparent parts on white.
        turns: Given the image as stored, returns False to skip that rotation.
    """
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    file = io.BytesIO(data)
    try:
        with Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            if as_shown and turns(image):
                ImageOps.exif_transpose(image, in_place=True)
            return _pixels(image, channels, as_shown)
    except Image.DecompressionBombError:
        cause = f"has more than the limit of {MAX_PIXELS:,} pixels."
    except UnidentifiedImageError:
        cause = f"is empty, or no image in any of {', '.join(_FORMATS)}."
        if data[4:12] in _HEIC:
            cause = "is a HEIC photograph, which must be converted to JPEG first."
    except Exception as error:  # Pillow's decoders raise many kinds of error for a damaged file.
        cause = f"cannot be decoded ({error})."
    raise BadExample(cause, Origin(name))


def _pixels(image: Image, channels: int, on_white: bool) -> Array:
    """Converts a Pillow image of any mode to uint8 [height, width, 1, 3 or 4]."""
    from PIL.Image import alpha_composite, fromarray, new

    if image.mode == "I" and image.format == "TIFF":
        raise ValueError("its signed or 32-bit integers have no known scale")
    if image.mode == "F":  # Converting would take these for 0..255.
        levels = np.rint(np.asarray(image) * 255)
        if not ((levels >= 0) & (levels <= 255)).all():
            raise ValueError("its floating-point pixels do not lie in 0..1")
        image = fromarray(levels.astype(np.uint8))
    if image.mode.startswith("I"):  # Converting would clip 16 bits to 8, rather than scale them.
        image = fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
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


def images_at(place: str, channels: int, origin: Origin) -> ImageFiles:
    """Returns an image, or those directly in a folder, sorted. They have no labels."""
    path = Path(place).expanduser()
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    shown = (str(file) for file in files if file.is_file() and not is_hidden(file.name))
    if not (images := list(filter(is_image, shown))):
        raise UserError(
            f"there are no images to test in {path}. Put some there, or set "
            "system.search_path.run.inputs.",
            origin,
        )
    return ImageFiles(images, [NO_CLASS] * len(images), channels)
