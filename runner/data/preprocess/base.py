"""What a preprocessing step is, and what it may look at."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

from runner.config.audit import Extras
from runner.config.registry import Registry
from runner.config.settings import Component, Settings, setting
from runner.config.types import Count, Many, Positive
from runner.data.fields import (
    Field,
)
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.framing import Framing
from runner.errors import Origin, UserError
from runner.lazy import Array, Tensor, tf

REFUSAL = "example refused"
"""Starts the text of a failed `Stage.require`, so that the example can be named afterwards."""


class ImageShape(Settings):
    """The shape of the network's input."""

    height: Count = setting(..., "In pixels.")
    width: Count = setting(..., "In pixels.")
    channels: Count = setting(..., "1 for grey, 3 for RGB.")


class Moment(Settings):
    """`dataset.task.moment`: the data's statistics, on the scale 0..1."""

    mean: Many[float] = setting((), "The mean of each channel.")
    std: Many[Positive] = setting((), "The standard deviation of each channel.")


class Stage:
    """What the steps on one batch share: the goal, random numbers, and what has moved so far.

    Args:
        target: The shape that the images must end in.
        indices: Each example's index in its source.
        fields: The examples' other fields by name, each with its values as they were read.
    """

    def __init__(
        self,
        target: ImageShape,
        moment: Moment,
        draws: Draws,
        indices: Tensor,
        fields: Mapping[str, tuple[Field, Tensor]] | None = None,
    ) -> None:
        self.target, self.moment, self.draws = target, moment, draws
        self._indices, self._fields = indices, fields or {}
        self._framing = Framing.whole(tf.size(indices))

    def field(self, name: str) -> Tensor | None:
        """Returns a field's values as they lie in the current images, if the data has it."""
        if name not in self._fields:
            return None
        field, values = self._fields[name]
        return field.follow(values, self._framing)

    @property
    def window(self) -> Tensor:
        """The part of each original image that the current one spans, as `Framing` gives it."""
        return self._framing.window

    def move(
        self, images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor
    ) -> None:
        """Has the other fields follow a step that keeps this window of `images`.

        Each number is in pixels, for all images or for each. The window may overhang, and a
        negative height or width mirrors it.
        """
        corners = zip(
            (top, left, top + height, left + width), height_and_width(images) * 2, strict=True
        )
        shares = (
            tf.cast(pixels, tf.float32) / tf.cast(side, tf.float32) for pixels, side in corners
        )
        count = tf.shape(self._indices)
        part = tf.stack([tf.broadcast_to(each, count) for each in shares], axis=1)
        self._framing = self._framing.narrowed(part)

    def require(self, condition: Tensor, images: Tensor, problem: str, origin: Origin) -> Tensor:
        """Returns `images`, or refuses them: at once if `condition` is known, else when it is."""
        known = tf.get_static_value(condition)
        if known is None:
            data = [f"{REFUSAL}: {origin}: {problem}", self._indices[0]]
            with tf.control_dependencies([tf.debugging.Assert(condition, data)]):
                return tf.identity(images)
        if not known:
            raise UserError(problem, origin)
        return images


class Step(Component):
    """One change to a batch of images."""

    extras: ClassVar[Extras] = "refuse"

    def anticipate(self, pixels: Array) -> Array:
        """May do a first step's work on one decoded uint8 image, where that is much quicker.

        `apply` still follows, and must find nothing left to do.
        """
        return pixels

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        """Maps float32 [N, height, width, channels] to the like.

        The channels are static. Where the source's images differ in size, the sides are dynamic.
        Randomness must come from `stage.draws`, so that it follows from each example's position.
        A step that crops, pads or mirrors must tell `stage.move`.
        """
        raise NotImplementedError


STEPS = Registry("preprocessing step", Step)


def height_and_width(images: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the height and width of `images`, as Python integers where they are static."""
    height, width = (images.shape[axis] or tf.shape(images)[axis] for axis in (1, 2))
    return height, width
