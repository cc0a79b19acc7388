"""Steps that stretch a random window of each image to one size."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar

from runner.config.settings import setting
from runner.config.types import Limits, Positive
from runner.data import boxes
from runner.data.fields import BOXES
from runner.data.preprocess.base import STEPS, ImageShape, Stage, Step, as_floats
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.geometry import Filter, TakesSize, resampled, resized, rounded
from runner.data.preprocess.stored import StoredImages
from runner.lazy import Tensor, tf

Share = Annotated[float, Limits(gt=0, le=1)]
Span = tuple[float, float]
"""A least and a greatest value."""

_TRIES = 10


class ResizedCrop(Step):
    """Stretches a window of each image. Subclasses say which, how, and to what size."""

    takes_uint8: ClassVar[bool] = True
    resizes: ClassVar[bool] = True
    decodes_part: ClassVar[bool] = True

    def size(self, stage: Stage) -> tuple[int, int]:
        """Returns the height and width to stretch to."""
        return stage.target.height, stage.target.width

    def windows(self, size: Tensor, count: Tensor, stage: Stage) -> Tensor:
        """Returns int32 [count, 4]: a top, left, height and width in each image of `size`."""
        raise NotImplementedError

    def stretched(self, window: Tensor, size: tuple[int, int]) -> Tensor:
        """Brings one image's window, [1, height, width, channels], to `size` and to float32."""
        raise NotImplementedError

    def start(self, stored: StoredImages, stage: Stage) -> Tensor:
        if stored.orientation is None:
            return super().start(stored, stage)
        size, window = self.size(stage), self.windows(stored.shown_size, 1, stage)[0]
        stage.move(stored, *tf.unstack(window))
        return self.stretched(stored.window(window[:2], window[2:], size), size)

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size, windows = self.size(stage), self.windows(tf.shape(images)[1:3], stage.count, stage)
        stage.move(images, *tf.unstack(windows, axis=1))

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def stretch(example: tuple[Tensor, Tensor]) -> Tensor:
            image, (top, left, height, width) = example[0], tf.unstack(example[1])
            return self.stretched(image[None, top : top + height, left : left + width], size)[0]

        # The windows differ in size, so they are taken one by one.
        each = tf.TensorSpec([*size, images.shape[3]])
        return tf.map_fn(stretch, (images, windows), fn_output_signature=each)


@STEPS.register("distort_bbox")
class DistortBbox(ResizedCrop):
    """Stretches a random window to the network's size. Szegedy et al. 2015.

    The window covers a tenth of one of the image's boxes. If 100 tries find none that does,
    the whole image is used, or without boxes as much of its middle as `aspect_ratio` allows.
    """

    area: tuple[Share, Share] = setting((0.05, 1), "The least and greatest share of the image.")
    aspect_ratio: tuple[Positive, Positive] = setting(
        (0.75, 1.33), "The least and greatest width over height. The default is for a square input."
    )

    def check_together(self) -> None:
        self.check_ranges("area", "aspect_ratio")

    def for_cropped_input(self, target: ImageShape) -> Step:
        scale = 1 if self.gives("aspect_ratio") else target.width / target.height
        return self.changed(aspect_ratio=tuple(each * scale for each in self.aspect_ratio))

    def stretched(self, window: Tensor, size: tuple[int, int]) -> Tensor:
        return resized(window, size)

    def windows(self, size: Tensor, count: Tensor, stage: Stage) -> Tensor:
        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def sample(example: tuple[Tensor, Tensor]) -> Tensor:
            return self._window(size, *example, stage)

        corners, seeds = _corners(stage, count), stage.draws.seeds()
        if tf.get_static_value(count) == 1:
            return sample((corners[0], seeds[0]))[None]
        return tf.map_fn(sample, (corners, seeds), fn_output_signature=tf.TensorSpec([4], tf.int32))

    def _window(self, size: Tensor, corners: Tensor, seed: Tensor, stage: Stage) -> Tensor:
        """Samples the crop of an image of `size`. Returns its top, left, height and width."""
        start, extent, _ = tf.image.stateless_sample_distorted_bounding_box(
            tf.concat([size, [1]], axis=0),
            tf.boolean_mask(corners, boxes.is_real(corners))[None],
            seed,
            min_object_covered=0.1,
            aspect_ratio_range=self.aspect_ratio,
            area_range=self.area,
            max_attempts=100,
            use_image_if_no_bounding_boxes=True,
        )
        start, extent = start[:2], extent[:2]
        if stage.field(BOXES) is None:
            # A panorama may have no such window, and stretched whole it would look like no other.
            is_whole = tf.reduce_all(tf.equal(extent, size))
            middle = _middle(size, self.aspect_ratio)
            return tf.where(is_whole, middle, tf.concat([start, extent], axis=0))
        return tf.concat([start, extent], axis=0)


@STEPS.register("random_resized_crop")
class RandomResizedCrop(TakesSize, ResizedCrop):
    """Stretches a random window as torchvision does: antialiased, and regardless of boxes."""

    scale: tuple[Share, Share] = setting((0.08, 1), "The least and greatest share of the image.")
    ratio: tuple[Positive, Positive] = setting(
        (3 / 4, 4 / 3), "The least and greatest width over height."
    )
    interpolation: Filter = setting("bilinear", "The filter.")
    antialias: bool = setting(True, "It must be true.")

    @property
    def needs_unit_range(self) -> bool:
        return True

    def check_together(self) -> None:
        super().check_together()
        self.check_ranges("scale", "ratio")
        if not self.antialias:
            raise ValueError("it always antialiases. Remove 'antialias', or use distort_bbox.")

    def stretched(self, window: Tensor, size: tuple[int, int]) -> Tensor:
        scaled = resampled(as_floats(window), size, self.interpolation)
        return tf.ensure_shape(scaled, [1, *size, window.shape[3]])

    def windows(self, size: Tensor, count: Tensor, stage: Stage) -> Tensor:
        extents, is_found = random_extents(size, size, self.scale, self.ratio, stage.draws)
        windows = tf.concat([random_starts(size - extents, stage.draws), extents], axis=1)
        return tf.where(is_found[:, None], windows, _middle(size, self.ratio))


def random_extents(
    size: Tensor, most: Tensor, scale: Span, ratio: Span, draws: Draws
) -> tuple[Tensor, Tensor]:
    """Draws a rectangle's height and width for each image, in ten tries as torchvision does.

    Args:
        size: The images' height and width, int32 [2].
        most: The greatest height and width that will do.
        scale: Of the share of an image's area, which is uniform.
        ratio: Of width over height, whose logarithm is uniform.

    Returns:
        int32 [N, 2], and bool [N]: whether any try would do. Where none would, the sides are 0.
    """

    def between(low: float, high: float) -> Tensor:
        return low + (high - low) * draws.several(_TRIES)

    areas = between(*scale) * tf.cast(tf.reduce_prod(size), tf.float32)
    ratios = tf.exp(between(*map(math.log, ratio)))
    tries = rounded(tf.sqrt(tf.stack([areas / ratios, areas * ratios], axis=2)))
    fits = tf.reduce_all((tries > 0) & (tries <= most), axis=2)
    counts = tf.cumsum(tf.cast(fits, tf.int32), axis=1)
    is_first = fits & tf.equal(counts, 1)
    return tf.reduce_sum(tf.where(is_first[..., None], tries, 0), axis=1), counts[:, -1] > 0


def random_starts(spare: Tensor, draws: Draws) -> Tensor:
    """Returns int32 [N, 2]: a top and a left, each from 0 to the `spare` pixels, [N, 2]."""
    return tf.stack([draws.below(pixels + 1) for pixels in tf.unstack(spare, 2, axis=1)], axis=1)


def _middle(size: Tensor, ratio: Span) -> Tensor:
    """Returns the largest central window whose width over height is within `ratio`."""
    longest = rounded(tf.cast(size[::-1], tf.float32) * [1 / ratio[0], ratio[1]])
    extent = tf.clip_by_value(longest, 1, size)
    return tf.concat([(size - extent) // 2, extent], axis=0)


def _corners(stage: Stage, count: Tensor) -> Tensor:
    """Returns the corners of the boxes in `count` images, [count, B, 4]. Zeros stand for none."""
    rows = stage.field(BOXES)
    return tf.zeros([count, 1, 4]) if rows is None else tf.clip_by_value(rows[..., :4], 0, 1)
