import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

from runner import UserError
from runner.data.sources.images import decode, in_eight_bits, read_file
from runner.lazy import tf

ORANGE = (255, 128, 0)


def decoded(image, kind, channels=3, **options):
    image.save("photo.jpg", kind, **options)
    return in_eight_bits(decode(read_file("photo.jpg"), channels, "photo.jpg"))


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("RGB", (4, 2), ORANGE), "PNG", ORANGE),
        (Image.new("RGBA", (4, 2), (*ORANGE, 255)), "WEBP", ORANGE),
        (Image.new("RGB", (4, 2), ORANGE).quantize(), "GIF", ORANGE),
        (Image.new("RGB", (4, 2), ORANGE), "TIFF", ORANGE),
        (Image.new("CMYK", (4, 2), (0, 127, 255, 0)), "JPEG", ORANGE),
        (Image.new("L", (4, 2), 90), "JPEG", (90,) * 3),
        (Image.new("LA", (4, 2), (0, 51)), "PNG", (204,) * 3),
        (Image.new("RGBA", (4, 2), (*ORANGE, 0)), "PNG", (255,) * 3),
        (Image.new("F", (4, 2), 0.4), "TIFF", (102,) * 3),
        (Image.new("1", (4, 2), 1), "BMP", (255,) * 3),
        (Image.fromarray(np.full((2, 4), 90 * 257, np.uint16)), "PNG", (90,) * 3),
    ],
)
def test_any_kind_of_image_gives_its_colours_whatever_its_suffix(image, kind, colour):
    assert_allclose(decoded(image, kind), np.full((2, 4, 3), colour), atol=3)
    assert_allclose(
        decoded(image, kind, 1), np.full((2, 4, 1), np.dot(colour, [0.299, 0.587, 0.114])), atol=3
    )


def test_a_phones_rotation_is_applied():
    pixels, exif = np.arange(6, dtype=np.uint8).reshape(2, 3), Image.Exif()
    exif[0x0112] = 6
    assert_array_equal(
        decoded(Image.fromarray(pixels), "PNG", 1, exif=exif)[..., 0], np.rot90(pixels, -1)
    )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("orientation", range(9))
def test_every_orientation_is_shown_as_pillow_shows_it(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    found = decoded(Image.effect_noise((5, 3), 60), kind, 1, exif=exif)
    with open("photo.jpg", "rb") as file:
        assert_array_equal(found[..., 0], ImageOps.exif_transpose(Image.open(file)))


def test_an_odd_tag_beside_the_orientation_does_no_harm():
    entries = 274, 3, 1, b"\6", 282, 2, 4, b"odd"  # A resolution that is text.
    tags = struct.pack("<4sIH" + "HHI4s" * 2 + "I", b"II*\0", 8, 2, *entries, 0)
    assert decoded(Image.new("RGB", (4, 2)), "JPEG", exif=b"Exif\0\0" + tags).shape == (4, 2, 3)


def test_what_a_file_holds_beyond_its_pixels_is_named(caplog):
    decode(tf.io.encode_png(np.ones((2, 2, 1), np.uint16)).numpy(), 3, "grey.png")
    assert not caplog.text
    decode(tf.io.encode_png(np.ones((2, 2, 3), np.uint16)).numpy(), 3, "colour.png")
    assert "16-bit colour images are read in 8 bits" in caplog.text
    pages = [Image.new("L", (2, 2), level) for level in (1, 2)]
    assert decoded(pages[0], "TIFF", save_all=True, append_images=pages[1:]).max() == 1
    assert "only the first is read" in caplog.text


def test_a_truncated_image_is_named():
    Image.effect_noise((64, 64), 50).save("photo.jpg")
    Path("photo.jpg").write_bytes(Path("photo.jpg").read_bytes()[:900])
    with pytest.raises(UserError, match=r"photo.jpg: cannot be decoded .*truncated"):
        decode(read_file("photo.jpg"), 3, "photo.jpg")


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_vast_image_is_refused_by_its_header(side):
    Image.new("L", (1, 1)).save("vast.png")
    data = Path("vast.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + data[24:29]
    Path("vast.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    with pytest.raises(UserError, match="limit of 80,000,000 pixels"):
        decode(read_file("vast.png"), 3, "vast.png")


def test_pillows_own_warning_of_a_vast_image_is_hidden():
    Image.new("1", (10_000, 10_000)).save("vast.png")
    code = "from runner.data.sources.images import *; decode(read_file('vast.png'), 3, 'vast.png')"
    error = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=False
    ).stderr
    assert "limit of 80,000,000 pixels" in error
    assert "Warning" not in error


def test_a_records_image_drops_its_alpha_as_in_mayo():
    Image.new("RGBA", (1, 1), (*ORANGE, 0)).save("a.png")
    assert_array_equal(decode(read_file("a.png"), 3, "a.png", as_shown=False), [[ORANGE]])


@pytest.mark.parametrize(("mode", "cause"), [("F", "do not lie in 0..1"), ("I", "no known scale")])
def test_pixels_on_an_unknown_scale_are_refused(mode, cause):
    with pytest.raises(UserError, match=f"photo.jpg: .*{cause}"):
        decoded(Image.new(mode, (2, 2), 200), "TIFF")


def test_heic_is_called_by_its_name():
    Path("photo.jpg").write_bytes(b"\0\0\0\x18ftypheic" + bytes(40))
    with pytest.raises(UserError, match=r"photo.jpg: is a HEIC photograph"):
        decode(read_file("photo.jpg"), 3, "photo.jpg")
