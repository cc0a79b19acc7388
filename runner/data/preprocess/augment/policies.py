"""Steps that choose, for each image, which changes it gets or in which order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, ClassVar, NamedTuple

from runner.config.settings import setting
from runner.config.types import Count, Index, Limits, NonNegative
from runner.data.preprocess.augment import adjustments
from runner.data.preprocess.augment.warps import Warping, affine, middle, rotations
from runner.data.preprocess.base import STEPS, Stage, Step, height_and_width
from runner.errors import UserError
from runner.lazy import Tensor, np, tf

Change = Callable[[Tensor, Tensor], Tensor]
"""A function of `adjustments`, or one that takes the same arguments."""
Factors = NonNegative | tuple[NonNegative, NonNegative]
Turn = Annotated[float, Limits(ge=-0.5, le=0.5)]

_NO_CHANGE = -1
_SLACK = 0.01
"""How far a value may stray from 0..1, by rounding, in an image whose colours are changed."""


@STEPS.register("color_jitter")
class ColorJitter(Step):
    """Changes brightness, contrast, saturation and hue by random amounts, in a random order."""

    brightness: Factors = setting(0, "The factor is within this of 1, or between these two.")
    contrast: Factors = setting(0, "Likewise.")
    saturation: Factors = setting(0, "Likewise.")
    hue: Annotated[float, Limits(ge=0, le=0.5)] | tuple[Turn, Turn] = setting(
        0, "The share of the colour circle to turn by is within this of 0, or between these two."
    )

    @property
    def needs_unit_range(self) -> bool:
        return True

    def check_together(self) -> None:
        self.check_ranges("brightness", "contrast", "saturation", "hue")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        if not (ranges := self._ranges()):
            return images
        low, high = np.array(list(ranges.values()), np.float32).T
        amounts = low + (high - low) * stage.draws.several(len(ranges))
        order = tf.argsort(stage.draws.several(len(ranges)))
        images = _checked(images, stage, self)
        return _in_turn(images, list(ranges), order, tf.gather(amounts, order, batch_dims=1))

    def _ranges(self) -> dict[Change, tuple[float, float]]:
        """Returns the least and greatest amount of each change that is asked for."""
        factors: dict[Change, Factors] = {
            adjustments.brightness: self.brightness,
            adjustments.contrast: self.contrast,
            adjustments.saturation: self.saturation,
        }
        ranges = {
            change: given if isinstance(given, tuple) else (max(0, 1 - given), 1 + given)
            for change, given in factors.items()
            if given
        }
        if hue := self.hue:
            ranges[adjustments.hue] = hue if isinstance(hue, tuple) else (-hue, hue)
        return ranges


class Strongest(NamedTuple):
    """What a policy's operations do at the greatest magnitude.

    Attributes:
        shear: The pixels by which a row or column moves against its neighbour.
        shift: In pixels, along x and along y.
        factor: How far from 1 the factor of brightness and its like is.
        bits: How many of 8 are dropped.
    """

    shear: float
    shift: tuple[Tensor, Tensor]
    degrees: float
    factor: float
    bits: int


class Policy(Warping):
    """Gives each image some of the 14 operations of RandAugment, all equally likely."""

    OPERATIONS: ClassVar[tuple[str, ...]] = (
        *("identity", "shear_x", "shear_y", "translate_x", "translate_y", "rotate"),
        *("brightness", "saturation", "contrast", "sharpness"),
        *("posterize", "solarize", "autocontrast", "equalize"),
    )

    num_magnitude_bins: int = setting(31, "How many magnitudes there are, from none up.", ge=2)

    @property
    def needs_unit_range(self) -> bool:
        return True

    def strongest(self, images: Tensor) -> Strongest:
        """Returns the limits of the operations on `images`."""
        raise NotImplementedError

    def magnitudes(self, stage: Stage) -> Tensor:
        """Returns int32 [N, rounds]: the magnitude of each operation that an image gets."""
        raise NotImplementedError

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        magnitudes = self.magnitudes(stage)
        rounds = magnitudes.shape[1]
        operations = tf.cast(stage.draws.several(rounds) * len(self.OPERATIONS), tf.int32)
        signs = tf.where(stage.draws.several(rounds) < 0.5, -1.0, 1.0)
        return self.operate(_checked(images, stage, self), stage, operations, magnitudes, signs)

    def operate(
        self, images: Tensor, stage: Stage, operations: Tensor, magnitudes: Tensor, signs: Tensor
    ) -> Tensor:
        """Applies `operations`, which index OPERATIONS. The last three are [N, rounds]."""
        levels = tf.cast(magnitudes, tf.float32) / (self.num_magnitude_bins - 1)
        most = self.strongest(images)
        moves = tf.one_hot(operations - 1, 5) * (signs * levels)[..., None]
        matrices = _matrices(moves, most, middle(images))
        for each in tf.unstack(matrices, axis=1):
            stage.warp(images, each)

        def by_factor(change: Change) -> Change:
            return lambda x, level: change(x, 1 + most.factor * level)

        def recolouring(change: Change) -> Callable[..., Tensor]:
            return lambda x, level, _: change(x, level)

        colours: list[Change] = [
            by_factor(adjustments.brightness),
            by_factor(adjustments.saturation),
            by_factor(adjustments.contrast),
            by_factor(adjustments.sharpness),
            lambda x, level: adjustments.posterize(x, 8 - tf.round(abs(level) * most.bits)),
            lambda x, level: adjustments.solarize(x, 255 - abs(level) * 255),
            adjustments.autocontrast,
            adjustments.equalize,
        ]
        changes = [lambda x, _, matrix: self.warped(x, matrix), *map(recolouring, colours)]
        # The five operations that move pixels are one change, with different matrices.
        choices = tf.gather([_NO_CHANGE, *[0] * 5, *range(1, len(changes))], operations)
        return _in_turn(images, changes, choices, signs * levels, matrices)


@STEPS.register("rand_augment")
class RandAugment(Policy):
    """Applies some random operations, at one magnitude. Cubuk et al. 2020."""

    num_ops: Count = setting(2, "How many operations each image gets.")
    magnitude: Index = setting(9, "How strong they are, below `num_magnitude_bins`.")

    def check_together(self) -> None:
        if self.magnitude >= self.num_magnitude_bins:
            raise ValueError(
                f"'magnitude' is {self.magnitude}, and {self.num_magnitude_bins} bins allow "
                f"0 to {self.num_magnitude_bins - 1}."
            )

    def strongest(self, images: Tensor) -> Strongest:
        height, width = (tf.cast(x, tf.float32) * (150 / 331) for x in height_and_width(images))
        return Strongest(shear=0.3, shift=(width, height), degrees=30, factor=0.9, bits=4)

    def magnitudes(self, stage: Stage) -> Tensor:
        return tf.fill([stage.count, self.num_ops], self.magnitude)


@STEPS.register("trivial_augment")
class TrivialAugment(Policy):
    """Applies one random operation, at a random magnitude. Müller and Hutter 2021, wide ranges."""

    def strongest(self, images: Tensor) -> Strongest:
        return Strongest(shear=0.99, shift=(32, 32), degrees=135, factor=0.99, bits=6)

    def magnitudes(self, stage: Stage) -> Tensor:
        return stage.draws.below(self.num_magnitude_bins)[:, None]


def _matrices(moves: Tensor, most: Strongest, pivot: tuple[Tensor, Tensor]) -> Tensor:
    """Returns the matrices for `moves`, [..., 5]: signed levels, of which at most one is not 0."""
    shear_x, shear_y, shift_x, shift_y, turn = tf.unstack(moves, axis=-1)
    right, down = (
        tf.cast(tf.cast(level * pixels, tf.int32), tf.float32)
        for level, pixels in zip((shift_x, shift_y), most.shift, strict=True)
    )
    zero = tf.zeros_like(turn)
    # As in torchvision, a shear leaves the top left corner in its place.
    others = affine(zero, shear_x * most.shear, -right, shear_y * most.shear, zero, -down)
    return rotations(turn * most.degrees, pivot) + others


def _checked(images: Tensor, stage: Stage, step: Step) -> Tensor:
    """Returns `images`, with checks that they hold grey or RGB in 0..1."""
    if images.shape[3] not in (1, 3):
        raise UserError(
            f"{step.type} changes grey or RGB images, and these have {images.shape[3]} channels. "
            "Remove it.",
            step.origin(),
        )
    return stage.require(
        (tf.reduce_min(images) >= -_SLACK) & (tf.reduce_max(images) <= 1 + _SLACK),
        images,
        f"{step.type} needs values in 0..1, and an image, or one in its batch, has others. Put it "
        "before the step that scales them, or bring the data to 0..1 with linear_map.",
        step.origin(),
    )


def _in_turn(
    images: Tensor, changes: Sequence[Callable[..., Tensor]], choices: Tensor, *arguments: Tensor
) -> Tensor:
    """Gives each image its own sequence of `changes`.

    In each round, the images that chose the same change get it together. The graph holds each
    change once, and runs only those that are chosen.

    Args:
        changes: Each takes some images, and their rows of each of the `arguments`.
        choices: int32 [N, rounds], each an index of `changes` or _NO_CHANGE.
        arguments: Each is [N, rounds, ...].
    """
    shape = tf.TensorShape([None, *images.shape[1:]])
    # A job is one change in one round. They are numbered so that earlier rounds come first.
    numbers = tf.transpose(choices + tf.range(tf.shape(choices)[1]) * len(changes))
    jobs = tf.unique(tf.gather_nd(numbers, tf.where(tf.transpose(choices) > _NO_CHANGE))).y

    def do_job(index: Tensor, current: Tensor) -> tuple[Tensor, Tensor]:
        turn, choice = jobs[index] // len(changes), jobs[index] % len(changes)
        members = tf.where(tf.equal(choices[:, turn], choice))
        given = [tf.gather_nd(x, members) for x in (current, *(x[:, turn] for x in arguments))]
        changed = tf.switch_case(choice, [partial(change, *given) for change in changes])
        current = tf.tensor_scatter_nd_update(current, members, changed)
        return index + 1, tf.ensure_shape(current, shape)

    _, result = tf.while_loop(
        lambda index, _: index < tf.size(jobs),
        do_job,
        (0, images),
        shape_invariants=(tf.TensorShape([]), shape),
    )
    return tf.ensure_shape(result, images.shape)
