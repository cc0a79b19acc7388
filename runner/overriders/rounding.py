"""The base class of the fixed-point and floating-point quantizers."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Before
from runner.lazy import Array, Tensor, tf
from runner.overriders.base import Overrider, select, straight_through
from runner.overriders.site import Site

LEAST_EXPONENT, GREATEST_EXPONENT = -126.0, 127.0
"""The range of exponents of float32's normal numbers."""


class Rounding(Overrider):
    """A quantizer that rounds to the nearest value or, if `stochastic` is set, at random."""

    stochastic: Annotated[
        Literal["ulp", "naive"] | None, AnyCase, Before(lambda value: value or None)
    ] = setting(None, "ulp rounds up by the chance of the fraction, naive by a chance of a half.")

    def rounded(self, x: Tensor, site: Site) -> Tensor:
        """Rounds `x` to whole numbers, with a straight-through gradient.

        Where the `site` offers no randomness, as in updates, it rounds to nearest, halves to even.
        """
        draws = site.store.uniform(self.name_at(site), tf.shape(x)) if self.stochastic else None
        if draws is None:
            return straight_through(tf.round(x), x)
        chance = x - tf.floor(x) if self.stochastic == "ulp" else 0.5
        return straight_through(select(draws < chance, tf.math.ceil(x), tf.floor(x)), x)

    def suggest(self, x: Array, magnitude: float, site: Site) -> dict[str, Any]:
        """Returns values for its state, by name, that let it represent up to `magnitude`.

        `x` is the mean of the measured inputs, on which candidate formats may be compared.
        """
        raise NotImplementedError


def power_of_two(exponent: Tensor) -> Tensor:
    """Returns 2 ** exponent, kept within float32's range."""
    return tf.pow(2.0, tf.clip_by_value(exponent, LEAST_EXPONENT, GREATEST_EXPONENT))
