"""Steps that keep a part of each image, or hide one."""

from __future__ import annotations

from typing import Annotated, ClassVar

from runner.config.settings import setting
from runner.config.types import Count, Index, Limits, Positive
from runner.data import boxes
from runner.data.fields import (
    BOXES,
)
from runner.data.preprocess.base import STEPS, ImageShape, Stage, Step, height_and_width
from runner.data.preprocess.geometry import Sized, resized, rounded
from runner.data.preprocess.stored import StoredImages
from runner.lazy import Tensor, tf

Share = Annotated[float, Limits(gt=0, le=1)]


@STEPS.register("central_crop")
class CentralCrop(Step):
    """Keeps a share of each side, cutting the same number of pixels from both ends."""

    takes_uint8: ClassVar[bool] = True

    fraction: Share = setting(0.875, "The share to keep.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        height, width = height_and_width(images)
        top, left = self._margin(height), self._margin(width)
        stage.move(images, top, left, height - 2 * top, width - 2 * left)
        return images[:, top : height - top, left : width - left]

    def _margin(self, side: Tensor) -> Tensor:
        length = tf.cast(side, tf.float64)  # In single precision, some sides come out a pixel off.
        return tf.cast((length - length * self.fraction) / 2, tf.int32)


@STEPS.register("crop_or_pad")
class CropOrPad(Sized):
    """Crops each side centrally, or pads it with zeros. An odd pixel is at the bottom or right."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size = self.size(stage)
        top, left = (
            tf.maximum(old - new, 0) // 2 - tf.maximum(new - old, 0) // 2
            for old, new in zip(height_and_width(images), size, strict=True)
        )
        stage.move(images, top, left, *size)
        return tf.image.resize_with_crop_or_pad(images, *size)


class Crop(Sized):
    """Keeps a window of one size. Subclasses write `cut`."""

    def cut(self, images: Tensor, stage: Stage, spare: tuple[Tensor, Tensor]) -> Tensor:
        """Returns the crops. `spare` is the images' height and width less those of the crop."""
        raise NotImplementedError

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        (height, width), size = height_and_width(images), self.size(stage)
        images = stage.require(
            (height >= size[0]) & (width >= size[1]),
            images,
            f"an image is too small for a crop of {size[0]} x {size[1]} pixels. "
            "Crop less, or put resize_short or crop_or_pad first.",
            self.origin(),
        )
        windows = self.cut(images, stage, (height - size[0], width - size[1]))
        return tf.ensure_shape(windows, [None, *size, images.shape[3]])


@STEPS.register("center_crop")
class CenterCrop(Crop):
    """Keeps the middle. As in torchvision, an offset that ends in a half is rounded to even."""

    def cut(self, images: Tensor, stage: Stage, spare: tuple[Tensor, Tensor]) -> Tensor:
        top, left = (rounded(pixels / 2) for pixels in spare)
        stage.move(images, top, left, *self.size(stage))
        return tf.slice(images, [0, top, left, 0], [-1, *self.size(stage), -1])


@STEPS.register("random_crop")
class RandomCrop(Crop):
    """Keeps a window, with every place equally likely."""

    padding: Index = setting(0, "Pixels of zeros to add on every side first.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if self.padding:
            border, grown = (
                (self.padding,) * 2,
                (side + 2 * self.padding for side in height_and_width(images)),
            )
            stage.move(images, -self.padding, -self.padding, *grown)
            images = tf.pad(images, [(0, 0), border, border, (0, 0)])
        return super().apply(images, stage)

    def cut(self, images: Tensor, stage: Stage, spare: tuple[Tensor, Tensor]) -> Tensor:
        # A small image must fail in `require`, and not by a division by zero beside it.
        top, left = (stage.draws.below(tf.maximum(pixels, 0) + 1) for pixels in spare)
        size = self.size(stage)
        stage.move(images, top, left, *size)
        for axis, starts, length in zip((1, 2), (top, left), size, strict=True):
            images = tf.gather(images, starts[:, None] + tf.range(length), axis=axis, batch_dims=1)
        return images


@STEPS.register("distort_bbox")
class DistortBbox(Step):
    """Stretches a random window to the network's size. Szegedy et al. 2015.

    The window covers a tenth of one of the image's boxes. If 100 tries find none that does,
    the whole image is used, or without boxes as much of its middle as `aspect_ratio` allows.
    """

    takes_uint8: ClassVar[bool] = True
    resizes: ClassVar[bool] = True
    decodes_part: ClassVar[bool] = True

    area: tuple[Share, Share] = setting((0.05, 1), "The least and greatest share of the image.")
    aspect_ratio: tuple[Positive, Positive] = setting(
        (0.75, 1.33), "The least and greatest width over height. The default is for a square input."
    )

    def check_together(self) -> None:
        for key, (least, greatest) in (("area", self.area), ("aspect_ratio", self.aspect_ratio)):
            if least > greatest:
                raise ValueError(f"{key!r} starts with its least value: [{greatest}, {least}].")

    def for_cropped_input(self, target: ImageShape) -> Step:
        scale = 1 if self.gives("aspect_ratio") else target.width / target.height
        return self.changed(aspect_ratio=tuple(each * scale for each in self.aspect_ratio))

    def start(self, stored: StoredImages, stage: Stage) -> Tensor:
        if stored.orientation is None:
            return super().start(stored, stage)
        size = stage.target.height, stage.target.width
        window = self._window(
            stored.shown_size, _corners(stage, 1)[0], stage.draws.seeds()[0], stage
        )
        stage.move(stored, *tf.unstack(window))
        return resized(stored.window(window[:2], window[2:], size), size)

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        size = stage.target.height, stage.target.width

        @tf.autograph.experimental.do_not_convert  # type: ignore[untyped-decorator]
        def stretch(example: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            image, corners, seed = example
            window = self._window(tf.shape(image)[:2], corners, seed, stage)
            top, left, height, width = tf.unstack(window)
            return resized(image[None, top : top + height, left : left + width], size)[0], window

        # The windows differ in size, so they are taken one by one.
        stretched, windows = tf.map_fn(
            stretch,
            (images, _corners(stage, tf.shape(images)[0]), stage.draws.seeds()),
            fn_output_signature=(
                tf.TensorSpec([*size, images.shape[3]]),
                tf.TensorSpec([4], tf.int32),
            ),
        )
        stage.move(images, *tf.unstack(windows, axis=1))
        return stretched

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
            least, greatest = self.aspect_ratio
            longest = rounded(tf.cast(size[::-1], tf.float32) * [1 / least, greatest])
            middle = tf.clip_by_value(longest, 1, size)
            is_whole = tf.reduce_all(tf.equal(extent, size))
            start, extent = tf.unstack(
                tf.where(is_whole, [(size - middle) // 2, middle], [start, extent])
            )
        return tf.concat([start, extent], axis=0)


def _corners(stage: Stage, count: Tensor) -> Tensor:
    """Returns the corners of the boxes in `count` images, [count, B, 4]. Zeros stand for none."""
    rows = stage.field(BOXES)
    return tf.zeros([count, 1, 4]) if rows is None else tf.clip_by_value(rows[..., :4], 0, 1)


@STEPS.register("cutout")
class Cutout(Step):
    """Hides a square around a random pixel. It may overhang the edge. DeVries and Taylor 2017."""

    size: Count = setting(16, "The square's side, in pixels.")
    value: float = setting(0, "What fills it. After normalize_channels, 0 is the mean colour.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        rows, columns = (self._span(side, stage) for side in height_and_width(images))
        is_hidden = rows[:, :, None, None] & columns[:, None, :, None]
        return tf.ensure_shape(tf.where(is_hidden, float(self.value), images), images.shape)

    def _span(self, side: Tensor, stage: Stage) -> Tensor:
        """Returns bool [N, side]: the square's extent along one side."""
        offsets = tf.range(side) - stage.draws.below(side)[:, None] + self.size // 2
        return (offsets >= 0) & (offsets < self.size)
