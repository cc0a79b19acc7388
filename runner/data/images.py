"""Image files, decoded by their content into the pixels that a viewer would show."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING

from runner.data.sources import Examples, Source
from runner.errors import Origin, UserError
from runner.lazy import Array, np

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 80_000_000
SUFFIXES = frozenset(
    {
        ".jpg",
        ".jpeg",
        ".jpe",
        ".jfif",
        ".png",
        ".bmp",
        ".gif",
        ".webp",
        ".tif",
        ".tiff",
        ".ppm",
        ".pgm",
        ".avif",
    }
)
# Pillow knows more, and reads some of those by running another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM", "AVIF")


class BadExample(UserError):
    """One example cannot be read. The others may be sound."""


def is_image(name: str) -> bool:
    """Tells the name of an image from that of a stray or hidden file."""
    return not name.startswith(".") and name[name.rfind(".") :].lower() in SUFFIXES


def decode(file: Path | IO[bytes], channels: int, name: str) -> Array:
    """Returns uint8 [height, width, channels], turned upright, with any alpha dropped."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    Image.init()
    try:
        with Image.open(file, formats=[each for each in _FORMATS if each in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            return _pixels(image, channels)
    except Image.DecompressionBombError:
        cause = f"has more than the limit of {MAX_PIXELS:,} pixels. Scale it down."
    except UnidentifiedImageError:
        cause = f"is empty, or no image in any of {', '.join(_FORMATS)}. Convert or remove it."
    except Exception as error:  # Pillow's decoders raise many kinds of error for a damaged file.
        cause = f"cannot be decoded ({error}). Replace or remove it."
    raise BadExample(cause, Origin(name))


def _pixels(image: Image, channels: int) -> Array:
    from PIL.Image import fromarray

    if image.mode.startswith("I"):  # Converting would clip 16 bits to 8, rather than scale them.
        image = fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if "transparency" in image.info:
        image = image.convert("RGBA")
    mode = {1: "L", 4: "RGBA"}.get(channels, "RGB")
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


class ImageFiles(Source):
    """One example for each file."""

    def __init__(self, paths: Sequence[str], labels: Sequence[int], channels: int) -> None:
        self._paths = paths
        self._labels = np.asarray(labels, np.int64)
        self.image_shape = None, None, channels if channels in (1, 4) else 3

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, indices: Array) -> Examples:
        paths = (self._paths[index] for index in indices)
        images = [decode(Path(path), self.image_shape[2], path) for path in paths]
        return Examples(np.stack(images), self._labels[indices])

    def name_of(self, index: int) -> str:
        return self._paths[index]
