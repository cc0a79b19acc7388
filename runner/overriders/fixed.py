"""Fixed-point quantizers.

Each is an overrider: `apply` replaces a tensor, and `update` refits the overrider's state to that
tensor's values. A `Site` says where the overrider is attached, and holds its state.
"""

from __future__ import annotations

import logging
from functools import cached_property
from typing import Annotated, Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Fraction, Limits
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round, select, straight_through
from runner.overriders.rounding import Rounding, power_of_two
from runner.overriders.site import Site

log = logging.getLogger(__name__)

Width = Annotated[int, Limits(ge=1, le=64)]


class Fixed(Rounding):
    """Signed fixed point of `width` bits, of which `point` hold the integer part and the sign.

    Values are multiples of 2 ** (point - width), clipped to about +-2 ** (point - 1).
    """

    scalars: ClassVar[dict[str, tuple[str, float]]] = {
        "width": ("int32", 64),
        "point": ("int32", 8),
    }

    width: Width | None = setting(
        None, "The bits, with the sign. By default 64, or 16 if they learn."
    )

    def apply(self, x: Tensor, site: Site) -> Tensor:
        width, point = (tf.cast(self.state(site, name), tf.float32) for name in ("width", "point"))
        width = tf.maximum(straight_through(tf.round(width), width), 1)
        step, half = power_of_two(point - width), power_of_two(width - 1)
        steps = self.rounded(tf.clip_by_value(x / step, -(2.0**100), 2.0**100), site)
        return step * tf.clip_by_value(steps, -half, half - 1)

    def bits(self, site: Site) -> float:
        return max(1, round(self.get(site, "width").item()))

    def suggest(self, x: Array, magnitude: float, site: Site) -> dict[str, Any]:
        width = int(self.bits(site))
        points = range(-width, 2 * width + 1)
        return {"point": next((each for each in points if magnitude <= 2.0 ** (each - 1)), width)}


@OVERRIDERS.register("fixed_point")
class FixedPointQuantizer(Fixed):
    """Fixed point, with a range that is given. Gysel et al. 2016."""

    point: int | None = setting(
        None, "The integer bits, with the sign. By default, 8.", ge=-126, le=127
    )


@OVERRIDERS.register("dynamic_fixed_point")
class DGQuantizer(Fixed):
    """Fixed point, whose updates find the smallest range that seldom overflows."""

    fits_input: ClassVar[bool] = True

    overflow_rate: Fraction = setting(0, "The share of non-zero values that may overflow.")

    def update(self, x: Array, site: Site, round: Round) -> None:
        width = int(self.bits(site))
        rates = ((point, overflows(x, width, point)) for point in range(-width, width + 1))
        fitting = (
            point for point, rate in rates if rate is not None and rate <= self.overflow_rate
        )
        if (point := next(fitting, None)) is None:
            log.warning("%s: no point suits the values, so it is %d.", self.name_at(site), width)
        self.put(site, "point", width if point is None else point)


@OVERRIDERS.register("courbariaux")
class CourbariauxQuantizer(DGQuantizer):
    """Fixed point, whose updates move the point by one bit. Courbariaux et al. 2014."""

    def update(self, x: Array, site: Site, round: Round) -> None:
        width, point = int(self.bits(site)), int(self.get(site, "point"))
        if (overflows(x, width, point) or 0) > self.overflow_rate:
            self.put(site, "point", point + 1)
        elif (overflows(2 * x, width, point) or 0) <= self.overflow_rate:
            self.put(site, "point", point - 1)


@OVERRIDERS.register("trainable_fixed_point")
class DGTrainableQuantizer(DGQuantizer):
    """dynamic_fixed_point with a width that learns, from 16 unless it is given."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = DGQuantizer.scalars | {
        "width": ("float32", 16)
    }
    learnt: ClassVar[tuple[str, ...]] = ("width",)


@OVERRIDERS.register("logarithmic")
class LogQuantizer(Overrider):
    """Keeps the sign, and the base-2 logarithm in dynamic fixed point. Miyashita et al. 2016."""

    fits_input: ClassVar[bool] = True

    width: Width | None = setting(None, "The bits of the logarithm.")
    overflow_rate: Fraction = setting(0, "The share of the logarithms that may overflow.")
    stochastic: Any = setting(None, "As for dynamic_fixed_point.")

    def check_together(self) -> None:
        _ = self._inner

    def apply(self, x: Tensor, site: Site) -> Tensor:
        logarithms = tf.math.log(select(tf.equal(x, 0), 1.0, tf.abs(x))) / np.log(2)
        powers = power_of_two(self._inner(tf.stop_gradient(logarithms), self._below(site)))
        return straight_through(tf.sign(x) * powers, x)

    def update(self, x: Array, site: Site, round: Round) -> None:
        self._inner.update(np.log2(abs(x[x != 0])), self._below(site), round)

    def describe(self, site: Site) -> dict[str, Any]:
        return self._inner.describe(self._below(site))

    def bits(self, site: Site) -> float:
        return self._inner.bits(self._below(site)) + 1

    @cached_property
    def _inner(self) -> DGQuantizer:
        """The fixed-point quantizer of the logarithms."""
        # Reading the same section keeps each setting's origin, which shows if an argument set it.
        return DGQuantizer.read(self._section) if self._section else DGQuantizer(**self.as_dict())

    def _below(self, site: Site) -> Site:
        return site.below(type(self).__name__)


def overflows(x: Array, width: int, point: int) -> float | None:
    """Returns the fraction of the values that round to non-zero which overflow this format.

    Returns None if every value rounds to zero.
    """
    steps, half = np.round(x.astype(np.float64) * 2.0 ** (width - point)), 2.0 ** (width - 1)
    count = np.count_nonzero(steps)
    return np.count_nonzero((steps < -half) | (steps > half - 1)) / count if count else None
