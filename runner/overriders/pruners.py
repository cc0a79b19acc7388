"""Pruners, which multiply weights by a mask. Density is the fraction of the weights kept.

Each is an overrider: `apply` replaces a tensor, and `update` recomputes the mask from that tensor's
values. A `Site` says where the overrider is attached, and holds its state.
"""

from __future__ import annotations

import logging
import math
from typing import Annotated, Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Limits, Positive
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round, straight_through
from runner.overriders.site import Site

log = logging.getLogger(__name__)

Density = Annotated[float, Limits(gt=0, le=1)]


def kept(count: int, density: float) -> int:
    """Returns ceil(count * density), ignoring the rounding error of a float32 density."""
    return min(count, max(0, math.ceil(count * density * (1 - 1e-7))))


class Pruner(Overrider):
    """Multiplies by a mask, which is all true at first."""

    fits_input: ClassVar[bool] = True
    is_gradual: ClassVar[bool] = True

    def mask_shape(self, x: Tensor, site: Site) -> tuple[int, ...]:
        """Returns the shape of the mask, which is broadcast over any leading axes of `x`."""
        return tuple(x.shape)

    def apply(self, x: Tensor, site: Site) -> Tensor:
        return x * tf.cast(self.state(site, "mask", self.mask_shape(x, site), True), tf.float32)

    def density(self, site: Site) -> float:
        return float(self.get(site, "mask").mean())

    def describe(self, site: Site) -> dict[str, Any]:
        own = {"density": self.density(site), "count_": self.get(site, "mask").size}
        return {"mask": f"{self.name_at(site, 'mask')}:0", **super().describe(site), **own}


@OVERRIDERS.register("mean_std_pruner")
class MeanStdPruner(Pruner):
    """Keeps magnitudes above their mean plus `alpha` deviations. Han et al. 2015."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"alpha": ("float32", -2)}

    alpha: float | None = setting(None, "The threshold, in deviations. By default, -2.")

    def update(self, x: Array, site: Site, round: Round) -> None:
        self.put(site, "mask", abs(x) > self._threshold(x, site))

    def _threshold(self, x: Array, site: Site) -> Array:
        return abs(x).mean() + self.get(site, "alpha") * abs(x).std()


@OVERRIDERS.register("surgery_pruner")
class DynamicNetworkSurgeryPruner(MeanStdPruner):
    """Like mean_std_pruner, but pruned weights keep learning and can return. Guo et al. 2016."""

    on_factor: Positive = setting(1.1, "A weight returns above this times the threshold.")
    off_factor: Positive = setting(0.9, "A weight goes at or below this times the threshold.")

    def apply(self, x: Tensor, site: Site) -> Tensor:
        return straight_through(super().apply(x, site), x)

    def update(self, x: Array, site: Site, round: Round) -> None:
        threshold = self._threshold(x, site)
        is_on = self.get(site, "mask") | (abs(x) > self.on_factor * threshold)
        self.put(site, "mask", is_on & (abs(x) > self.off_factor * threshold))


@OVERRIDERS.register("magnitude_pruner")
class MagnitudePruner(Pruner):
    """Keeps the share `density` of largest magnitude. Zhu and Gupta 2017."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"density": ("float32", 1)}

    target: Density = setting(..., "The share to keep, once any ramp is done.", key="density")
    global_threshold: bool = setting(False, "Meet that share over all such pruners together.")

    def scores(self, x: Array, site: Site) -> Array | None:
        return abs(x).ravel() if self.global_threshold else None

    def update(self, x: Array, site: Site, round: Round) -> None:
        density = round.ramped(float(self.get(site, "density")))
        if self.global_threshold:
            pool = round.pool(type(self))
            place = min(pool.size - kept(pool.size, density), pool.size - 1)
            self.put(site, "mask", abs(x) >= np.partition(pool, place)[place])
            if not self.get(site, "mask").any():
                log.warning(
                    "the global threshold prunes all of %s, so nothing passes through it. Raise "
                    "the pruner's density, or set its global_threshold to false.",
                    site.scope,
                )
        else:
            self.put(site, "mask", _largest(abs(x).ravel(), density).reshape(x.shape))


@OVERRIDERS.register("filter_pruner")
class FilterPruner(Pruner):
    """Keeps the output filters of largest L1 norm. Li et al. 2017."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"density": ("float32", 1)}

    target: Density | None = setting(None, "The share of the filters to keep.", key="density")

    def mask_shape(self, x: Tensor, site: Site) -> tuple[int, ...]:
        if x.shape.rank != 4 or site.kind != "variable":
            raise self.refusal(site, "the weights of a convolution")
        return tuple(x.shape[2:])

    def update(self, x: Array, site: Site, round: Round) -> None:
        density = round.ramped(float(self.get(site, "density")))
        self.put(site, "mask", _largest(abs(x).sum((0, 1, 2)), density))


def _largest(scores: Array, density: float) -> Array:
    """Returns a mask of the highest `density` of the 1-D `scores`. Earlier ones win ties."""
    mask = np.zeros(scores.shape, bool)
    mask[np.argsort(-scores, kind="stable")[: kept(scores.size, density)]] = True
    return mask
