"""Images as the pipeline hands them to the first step: bytes that have yet to be decoded."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from runner.data.fields import Image
from runner.data.jpeg import UPRIGHT
from runner.lazy import Tensor, tf

RAW = 0
"""In place of an orientation: the bytes are upright pixels, and no JPEG file."""

_REDUCTIONS = (1, 2, 4, 8)  # The factors by which libjpeg can shrink an image as it decodes it.
_DCT = "INTEGER_ACCURATE"  # As in Pillow, so that both give the same pixels.


@dataclass(frozen=True)
class StoredImages:
    """Some images of one size in a string tensor: their pixels, or one JPEG file.

    Attributes:
        count: The number of images, which is 1 for a JPEG file.
        size: The height and width as stored, int32 [2].
        orientation: A JPEG file's EXIF orientation, or RAW. None if it is always RAW.
    """

    field: Image
    data: Tensor
    count: Tensor
    size: Tensor
    orientation: Tensor | None = None

    @property
    def shown_size(self) -> Tensor:
        """The height and width of the upright images, int32 [2]."""
        return self._swapped_if_transposed(self.size)

    def pixels(self) -> Tensor:
        """Returns the upright images, [count, height, width, channels]."""
        if self.orientation is None:
            return self._raw()
        decode = partial(tf.io.decode_jpeg, self.data, self.field.shape[2], dct_method=_DCT)
        return self._by_kind(self._raw, decode)

    def window(self, start: Tensor, extent: Tensor, least: tuple[int, int]) -> Tensor:
        """Returns a part of one upright image, as [1, height, width, channels].

        A JPEG file is decoded only there, and at up to an eighth of the scale.

        Args:
            start: The part's top and left, in pixels, as int32 [2].
            extent: Its height and width.
            least: The height and width below which the scale must not take it.
        """

        def cut() -> Tensor:
            stop = start + extent
            return self._raw()[:, start[0] : stop[0], start[1] : stop[1]]

        def decode() -> Tensor:
            spare = tf.reduce_min(extent // least)
            choice = tf.reduce_sum(tf.cast(spare >= _REDUCTIONS[1:], tf.int32))
            first, sides = map(self._swapped_if_transposed, (start, extent))
            first = tf.where(self._mirrored_axes(), self.size - first - sides, first)
            window = tf.concat([first, sides], axis=0)
            return tf.switch_case(choice, [partial(self._crop, window, by) for by in _REDUCTIONS])

        return cut() if self.orientation is None else self._by_kind(cut, decode)

    def _raw(self) -> Tensor:
        values = tf.io.decode_raw(self.data, self.field.dtype)
        images = tf.reshape(values, [self.count, self.size[0], self.size[1], self.field.shape[2]])
        return tf.ensure_shape(images, [None, *self.field.shape])

    def _crop(self, window: Tensor, reduction: int) -> Tensor:
        return tf.io.decode_and_crop_jpeg(
            self.data, window // reduction, self.field.shape[2], reduction, dct_method=_DCT
        )

    def _by_kind(self, raw: Callable[[], Tensor], decode: Callable[[], Tensor]) -> Tensor:
        """Returns `raw()`, or for a JPEG file the image that `decode` gives, turned upright."""

        def upright() -> Tensor:
            image = decode()
            is_upright = tf.equal(self.orientation, UPRIGHT)
            return tf.cond(is_upright, lambda: image, lambda: self._turned(image))[None]

        images = tf.cond(tf.equal(self.orientation, RAW), raw, upright)
        return tf.ensure_shape(images, [1, *self.field.shape])

    def _turned(self, image: Tensor) -> Tensor:
        """Applies the orientation, which is to mirror some axes and then perhaps to transpose."""
        image = tf.reverse(image, tf.where(self._mirrored_axes())[:, 0])
        return tf.transpose(image, tf.concat([self._swapped_if_transposed([0, 1]), [2]], axis=0))

    def _mirrored_axes(self) -> Tensor:
        """Returns bool [2]: whether the orientation mirrors the stored rows, and the columns."""
        table = [(each in (3, 4, 6, 7), each in (2, 3, 7, 8)) for each in range(9)]
        return tf.gather(table, self.orientation)

    def _swapped_if_transposed(self, pair: Tensor) -> Tensor:
        if self.orientation is None:
            return pair
        return tf.where(self.orientation >= 5, pair[::-1], pair)
