"""Steps that change the values of pixels."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from runner.config.settings import setting
from runner.data.preprocess.base import STEPS, Stage, Step
from runner.errors import Origin, UserError
from runner.lazy import Tensor

log = logging.getLogger(__name__)


@STEPS.register("linear_map")
class LinearMap(Step):
    """x * scale + shift."""

    scale: float = setting(1, "The factor.")
    shift: float = setting(0, "Added afterwards.")

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        return images * float(self.scale) + float(self.shift)


@STEPS.register("normalize_channels")
class NormalizeChannels(Step):
    """Subtracts `dataset.task.moment.mean` and divides by its `std`."""

    def apply(self, images: Tensor, stage: Stage) -> Tensor:
        mean = _moment(stage, "mean", 0.5, images, self.origin())
        return (images - mean) / _moment(stage, "std", 1.0, images, self.origin())


def _moment(stage: Stage, key: str, fallback: float, images: Tensor, step: Origin) -> list[float]:
    if values := getattr(stage.moment, key):
        return _per_channel(values, images, stage, stage.moment.origin(key))
    log.warning("%s: dataset.task.moment.%s is not set, so %g is used.", step, key, fallback)
    return [fallback]


def _per_channel(
    values: Sequence[float], images: Tensor, stage: Stage, origin: Origin
) -> list[float]:
    # Grey images for a colour network may meet its three values, and so turn RGB before the fit.
    if len(values) not in (1, images.shape[3] if images.shape[3] > 1 else stage.target.channels):
        raise UserError(
            f"{len(values)} values are given for images of {images.shape[3]} channels. "
            "Give one for each.",
            origin,
        )
    return list(values)
