"""Encodes an example's image so that TensorFlow decodes it to the pixels that runner reads."""

from __future__ import annotations

import io
import logging

from runner.data.fields import IMAGE
from runner.data.jpeg import ORIENTATION
from runner.data.sources import Source
from runner.data.sources.images import decode
from runner.errors import Origin, UserError
from runner.lazy import Array, np, tf

log = logging.getLogger(__name__)

_PNG_DEPTH = 24  # Where a PNG's header gives the bits of one sample.


def portable(source: Source, index: int, pixels: Array) -> bytes:
    """Returns the example's image file if TensorFlow decodes it the same way, or else a PNG.

    Args:
        pixels: The example's image, as `source` has read it.
    """
    encoded = source.read_encoded(np.array([index]))
    stored = encoded[IMAGE][0] if encoded else None
    if stored is not None and _is_plain(stored):
        return stored
    if stored is not None and pixels.dtype != np.uint8:  # A grey file of more than 8 bits.
        return _encoded(np.rint(pixels[..., 0] * 65535).astype(np.uint16))
    if stored is not None and pixels.shape[2] == 1:
        # Keep any colour: this network takes grey, but the next to read the records may not.
        name = source.name_of(index)
        as_shown = np.array_equal(decode(stored, 1, name), pixels)  # False for TFRecords.
        colour = decode(stored, 3, name, as_shown=as_shown)
        pixels = pixels if (colour == pixels).all() else colour
    return _png(pixels, Origin(source.name_of(index)))


def _is_plain(data: bytes) -> bool:
    """Tells whether `data` is an upright, opaque, 8-bit RGB or grey file that TensorFlow reads."""
    from PIL import Image

    try:
        with Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]) as image:
            if (
                image.mode not in ("RGB", "L")
                or (image.format == "PNG" and (data[_PNG_DEPTH] != 8 or "loop" in image.info))
                or "transparency" in image.info
                or image.getexif().get(ORIENTATION, 1) != 1
            ):
                return False
        tf.io.decode_image(data)  # It refuses some damage that Pillow overlooks.
    except (OSError, tf.errors.InvalidArgumentError):
        return False
    return True


def _png(pixels: Array, origin: Origin) -> bytes:
    if pixels.shape[2] not in (1, 3, 4):
        raise UserError(
            f"has {pixels.shape[2]} channels, and a record's image has 1, 3 or 4. Use the data "
            "as it is.",
            origin,
        )
    if pixels.dtype != np.uint8:
        levels = np.rint(pixels * 255)
        if levels.min() < 0 or levels.max() > 255:
            raise UserError(
                f"its pixels run from {pixels.min():g} to {pixels.max():g}, which an image file "
                "cannot hold. Scale them to 0..1.",
                origin,
            )
        log.warning("Records hold 8-bit images, so these pixels are rounded to 256 levels.")
        pixels = levels.astype(np.uint8)
    return _encoded(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _encoded(pixels: Array) -> bytes:
    from PIL import Image

    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
