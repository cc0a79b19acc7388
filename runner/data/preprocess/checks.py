"""Checks on a list of steps as a whole: their order, their sizes, and normalising only once."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Sequence

from runner.data.preprocess.base import ImageShape, Moment, Step
from runner.data.preprocess.colour import DistortColor, LinearMap, NormalizeChannels
from runner.data.preprocess.crops import Crop, RandomErasing
from runner.data.preprocess.geometry import ResizeShort, Sized, TakesSize
from runner.errors import Origin, UserError

log = logging.getLogger(__name__)

_USUAL_SHARE, _LEAST_SHARE = 0.875, 0.75
"""How much of the short side a crop keeps: as a rule, and at the least without a warning."""


def normalising_once(steps: Sequence[Step], moment: Moment) -> tuple[Step, ...]:
    """Returns `steps` without one that repeats PyTorch's `Normalize`, as a model's file may.

    Raises:
        UserError: Another step normalises as well, and differently.
    """
    if (own := _pytorchs_normalize(steps)) is None:
        return tuple(steps)
    at = steps.index(own)
    others = [each for each in steps[:at] if each.normalises]
    others += [each for each in steps[at + 1 :] if each.normalises or isinstance(each, LinearMap)]
    for other in others:
        if not (isinstance(other, NormalizeChannels) and other.agrees_with(own, moment)):
            reads_moment = isinstance(other, NormalizeChannels) and not other.mean
            values = (
                f", with the mean {list(moment.mean)} and std {list(moment.std)}" * reads_moment
            )
            raise UserError(
                f"the images would be normalised twice: by {own.type}, and differently by "
                f"{other.type} ({other.origin()}){values}. Remove one: "
                "dataset.task.preprocess.final_gpu=null removes the final steps of a model's file. "
                "Pretrained weights expect their own.",
                own.origin(),
            )
    if not others:
        return tuple(steps)
    first = next(index for index, each in enumerate(steps) if each.normalises)
    return (*steps[: first + 1], *(each for each in steps[first + 1 :] if not each.normalises))


def check_normalised_alike(train: Sequence[Step], validate: Sequence[Step]) -> None:
    """Warns if PyTorch's `Normalize` is in training, and nothing like it is in evaluation."""
    if (own := _pytorchs_normalize(train)) and not any(each.normalises for each in validate):
        log.warning(
            "%s: images are normalised in training, and not in evaluation. Add %s to "
            "dataset.task.preprocess.validate too.",
            *(own.origin(), own.type),
        )


def _pytorchs_normalize(steps: Sequence[Step]) -> NormalizeChannels | None:
    found = (each for each in steps if isinstance(each, NormalizeChannels) and each.is_pytorchs)
    return next(found, None)


def check_values(steps: Sequence[Step]) -> None:
    """Compares the values that each step is meant for with those that it gets."""
    at = next((index for index, each in enumerate(steps) if each.normalises), len(steps))
    for step in (each for each in steps[at:] if each.needs_unit_range):
        problem = (
            f"{step.type} needs values in 0..1, and comes after {steps[at].type} "
            f"({steps[at].origin()}), which gives others. Put it before that step."
        )
        if not isinstance(step, DistortColor | ResizeShort):  # Stored runs may have these there.
            raise UserError(problem, step.origin())
        log.warning("%s: %s", step.origin(), problem)
    for step in steps[:at] if at < len(steps) else ():
        if isinstance(step, RandomErasing) and not step.fills_with_a_colour:
            log.warning(
                "%s: %s writes values outside 0..1, and %s then scales them further. To write "
                "them into normalised images, put `normalize` before it.",
                *(step.origin("value"), step.type, steps[at].type),
            )


def check_unwarped(steps: Sequence[Step]) -> None:
    """Refuses a step after which `Stage.window` cannot lead predictions back to the file."""
    for step in (each for each in steps if each.warps):
        raise UserError(
            f"{step.type} turns or shears images, and what is found in them could not be "
            "placed in the original. Keep it to dataset.task.preprocess.train.",
            step.origin(),
        )


def check_last_size(steps: Sequence[Step], target: ImageShape) -> None:
    """Warns if the last of PyTorch's steps with a `size` leaves another than the input's."""
    sizing = [each for each in steps if each.resizes or isinstance(each, Sized)]
    if not sizing or not isinstance(last := sizing[-1], TakesSize) or last.sides is None:
        return
    wanted = target.height, target.width
    if wanted != (last.sides if isinstance(last.sides, tuple) else (last.sides, last.sides)):
        log.warning(
            "%s: %s does not give the %d x %d pixels of the network's input, so images are resized "
            "once more. Set its 'size' or dataset.task.preprocess.shape.",
            *(last.origin("size"), last.type, *wanted),
        )


def check_crops(steps: Sequence[Step], target: ImageShape, shape: Origin) -> None:
    """Compares each `resize_short` with the crop after it. `shape` is where `target` is set."""
    for resize, crop in itertools.pairwise(steps):
        if not (isinstance(resize, ResizeShort) and isinstance(crop, Crop)):
            continue
        side = min(crop.height or target.height, crop.width or target.width)
        remedy = f"Set its 'size' to about {round(side / _USUAL_SHARE)}."
        if side > resize.size + 2 * getattr(crop, "padding", 0):
            raise UserError(
                f"resize_short leaves {resize.size} pixels, and the crop after it needs {side}. "
                + remedy,
                resize.origin("size"),
            )
        # Where one file gives both sizes, its author meant them.
        is_apart = not crop.height and shape.source != resize.origin().source
        if is_apart and side < _LEAST_SHARE * resize.size:
            log.warning(
                "%s: resize_short leaves %d pixels, of which the input takes only %d. %s",
                *(resize.origin("size"), resize.size, side, remedy),
            )
