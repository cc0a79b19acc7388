"""Reads a mask's file into keys: what its pixels hold, before anything says which class that is.

The key of a grey pixel is its value. That of any other colour is what `colour_keys` gives.
"""

from __future__ import annotations

import io
from typing import TYPE_CHECKING, NamedTuple

from runner.data.sources.base import BadExample
from runner.data.sources.images import is_deep_colour, opened_image, read_file, upright
from runner.lazy import Array, np

if TYPE_CHECKING:
    from PIL.Image import Image

COLOURED = 1 << 24
"""The lowest key of a colour that is not grey."""
_FEWEST_SPECKS = 8


class MaskFile(NamedTuple):
    """The pixels of a mask.

    Attributes:
        keys: int32 [height, width]. In a file with a palette, they are its indices.
        palette: The key of each index's colour, if the file has a palette.
    """

    keys: Array
    palette: Array | None = None

    @classmethod
    def read(cls, path: str) -> MaskFile:
        """Reads a grey, palette or colour file of any depth, or raises BadExample."""
        with opened_image(io.BytesIO(read_file(path)), path) as image:
            if image.format in ("JPEG", "MPO"):
                raise BadExample(
                    "is a JPEG file, whose noise changes the classes of pixels. Export the masks "
                    "again as PNG.",
                    path,
                )
            if image.mode == "F" or is_deep_colour(image):
                raise BadExample("has floats or 16-bit colours, and a mask needs integers.", path)
            image = upright(image)
            if image.mode in ("P", "PA"):
                colours = np.zeros((256, 3), np.uint8)
                given = np.reshape(image.getpalette() or [], (-1, 3))
                colours[: len(given)] = given
                return cls(np.asarray(image.getchannel(0), np.int32), colour_keys(colours))
            if image.mode == "1":
                return cls(np.asarray(image.convert("L"), np.int32) // 255, np.array([0, 255]))
            if len(image.getbands()) == 1:
                return cls(np.asarray(image).astype(np.int32))
            return cls(_keys_of_colours(image, path))


def colour_keys(colours: Array) -> Array:
    """Returns the int32 keys of `colours`, whose last axis is red, green and blue."""
    red, green, blue = np.moveaxis(np.asarray(colours, np.int32), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOURED | red << 16 | green << 8 | blue)


def described(key: int) -> str:
    """Names a key in a message."""
    if key < COLOURED:
        return f"the value {key}"
    return f"the colour {[key >> shift & 255 for shift in (16, 8, 0)]}"


def distinct(keys: Array) -> tuple[Array, bool]:
    """Returns the different `keys` of a mask, and whether they look like noise.

    They do if most of them lie in specks, as they do once a mask has been a JPEG or was blurred.
    """
    flat = keys.ravel()
    starts = np.flatnonzero(np.r_[True, flat[1:] != flat[:-1]])
    found, places, runs = np.unique(flat[starts], return_inverse=True, return_counts=True)
    specks = int((np.bincount(places, np.diff(starts, append=flat.size)) < 2 * runs).sum())
    return found, specks >= _FEWEST_SPECKS and 2 * specks > len(found)


def _keys_of_colours(image: Image, path: str) -> Array:
    pixels = np.asarray(image.convert("RGBA"))
    keys, alpha = colour_keys(pixels[..., :3]), pixels[..., 3]
    if alpha.min() < alpha.max() and keys.min() == keys.max():
        raise BadExample("has one colour, and shows its regions only by transparency.", path)
    return keys
