"""Floating-point quantizers.

Each is an overrider: `apply` replaces a tensor, and `update` refits the overrider's state to that
tensor's values. A `Site` says where the overrider is attached, and holds its state.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, ClassVar

from runner.config.language.reader import Section
from runner.config.language.tree import from_python
from runner.config.settings import setting
from runner.config.types import Fraction, Index
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Round, select, straight_through
from runner.overriders.rounding import Rounding, power_of_two
from runner.overriders.site import Site


class Floating(Rounding):
    """A sign, and `width` bits of exponent and mantissa. There are no subnormals."""

    fits_input: ClassVar[bool] = True

    width: int | None = setting(None, "The bits, without the sign. By default, 32.", ge=1, le=64)
    exponent_bias: int | None = setting(None, "The least exponent, negated. By default, -127.")
    overflow_rate: Fraction = setting(0, "The share of the values that may overflow.")

    def apply(self, x: Tensor, site: Site) -> Tensor:
        names = ("width", "mantissa_width", "exponent_bias")
        return straight_through(self._quantized(x, site, *(self.state(site, n) for n in names)), x)

    def update(self, x: Array, site: Site, round: Round) -> None:
        """Sets the exponent bias so that at most `overflow_rate` of the values overflow."""
        magnitudes = np.sort(abs(x), axis=None)[::-1]
        allowed = math.floor(self.overflow_rate * x.size + 1e-9)
        largest = float(magnitudes[allowed]) if allowed < x.size else 0
        top = math.ceil(math.log2(largest)) - 1 if 0 < largest < math.inf else None
        self.put(site, "exponent_bias", self._bias(top, self._mantissa(site), site))

    def suggest(self, x: Array, magnitude: float, site: Site) -> dict[str, Any]:
        return {"exponent_bias": self._bias_holding(magnitude, self._mantissa(site), site)}

    def bits(self, site: Site) -> float:
        return float(self.get(site, "width")) + 1

    def _quantized(
        self, x: Tensor, site: Site, width: Tensor, mantissa: Tensor, bias: Tensor
    ) -> Tensor:
        """Rounds `x` to a float of `width` bits, `mantissa` of them in the mantissa.

        Exponents start at `-bias`. Large values saturate, and those up to half of the smallest
        magnitude become 0.
        """
        highest = power_of_two(width - mantissa) - 1 - bias
        largest = power_of_two(highest) * (2 - power_of_two(-tf.minimum(mantissa, 23)))
        size = tf.minimum(tf.maximum(tf.abs(x), power_of_two(-bias)), largest)
        exponent = tf.floor(tf.math.log(size) / np.log(2))  # Near a power, this may be one off.
        exponent += tf.cast(2 * power_of_two(exponent) <= size, tf.float32)
        exponent -= tf.cast(power_of_two(exponent) > size, tf.float32)
        step = power_of_two(exponent - mantissa)
        y = tf.sign(x) * self.rounded(size / step, site) * step
        return select(tf.abs(x) > power_of_two(-bias - 1), y, 0)

    def _mantissa(self, site: Site) -> int:
        return int(self.get(site, "mantissa_width"))

    def _bias_holding(self, magnitude: float, mantissa: int, site: Site) -> int:
        """Returns the bias that makes the exponent of `magnitude` the greatest one."""
        return self._bias(math.frexp(magnitude)[1] - 1 if magnitude else None, mantissa, site)

    def _bias(self, top: int | None, mantissa: int, site: Site) -> int:
        """Returns the bias that makes `top` the greatest exponent.

        `top` is clipped to a range that depends on the exponent's bits. None means its lower end.
        """
        exponents = 2 ** max(0, int(self.get(site, "width")) - mantissa)
        least, greatest = min(-exponents, -4), max(exponents, 10) - 1
        return exponents - 1 - (least if top is None else min(max(top, least), greatest))


def _scalars(mantissa: int) -> dict[str, tuple[str, float]]:
    defaults = {"width": 32, "mantissa_width": mantissa, "exponent_bias": -127}
    return {name: ("float32", value) for name, value in defaults.items()}


@OVERRIDERS.register("floating_point")
class FloatingPointQuantizer(Floating):
    """A small float, whose updates fit its exponents to the values. Gysel et al. 2016."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = _scalars(23)

    mantissa_width: Index | None = setting(None, "The bits of the mantissa. By default, 23.")

    def check_together(self) -> None:
        given = {key: value for key, value in self.as_dict().items() if value is not None}
        width, mantissa = (given.get(n, self.scalars[n][1]) for n in ("width", "mantissa_width"))
        if mantissa > width:
            raise ValueError(f"'mantissa_width' is {mantissa}, and cannot pass 'width', {width}.")

    def suggest(self, x: Array, magnitude: float, site: Site) -> dict[str, Any]:
        """Tries every mantissa width, and returns the format of least squared error on `x`."""
        width = int(self.get(site, "width"))

        def error(choice: tuple[int, int]) -> float:
            y = self._quantized(tf.constant(x, tf.float32), site, *np.array([width, *choice], "f4"))
            return float(np.square(y - x).sum())

        choices = [(each, self._bias_holding(magnitude, each, site)) for each in range(width + 1)]
        return dict(zip(("mantissa_width", "exponent_bias"), min(choices, key=error), strict=True))


@OVERRIDERS.register("shift")
class ShiftQuantizer(Floating):
    """Powers of two, so that multiplying is shifting. Zhou et al. 2017."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = _scalars(0)

    bias: int | None = setting(None, "Another spelling of `exponent_bias`.")

    @classmethod
    def read(cls, section: Section) -> Any:
        if section.get("bias") is not None and section.get("exponent_bias") is None:
            renamed = from_python({"exponent_bias": section["bias"]}, section.origin_of("bias"))
            section = section.overlaid(replace(section, table=renamed))
        return super().read(section)
