"""Quantizers that wrap other quantizers, and choose which values those get or how they are centred.

Each is an overrider: `apply` replaces a tensor, and `update` refits the overrider's state to that
tensor's values. A `Site` holds that state, and each inner quantizer gets a nested one.
"""

from __future__ import annotations

import math
from typing import Annotated, Any, ClassVar

from runner.config.language.reader import Section
from runner.config.settings import setting
from runner.config.types import Before, Fraction, Index, NonNegative
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round, select
from runner.overriders.pruners import kept
from runner.overriders.site import Site

_MEANS = {"positives_mean": 1, "negatives_mean": -1}
"""The names of Recentralizer's two means, each with its sign, which is also its first value."""


class Wrapper(Overrider):
    """An overrider with one quantizer inside."""

    fits_input: ClassVar[bool] = True

    quantizer: Annotated[Overrider, OVERRIDERS.field] = setting(..., "Its type and parameters.")

    def inside(self, site: Site) -> Site:
        """Returns the site of `quantizer`."""
        return site.below(type(self).__name__)

    def describe(self, site: Site) -> dict[str, Any]:
        return self.quantizer.describe(self.inside(site))

    def bits(self, site: Site) -> float | None:
        return self.quantizer.bits(self.inside(site))


@OVERRIDERS.register("incremental")
class IncrementalQuantizer(Wrapper):
    """Quantizes a growing share of the values, least error first. Zhou et al. 2017."""

    is_gradual: ClassVar[bool] = True

    interval: NonNegative = setting(..., "The share to have quantized after the next update.")
    count_zero: bool = setting(True, "Whether zeros count towards that share.")

    def apply(self, x: Tensor, site: Site) -> Tensor:
        mask = self.state(site, "mask", x.shape, False)
        return select(mask, self.quantizer(x, self.inside(site)), x)

    def update(self, x: Array, site: Site, round: Round) -> None:
        self.quantizer.refresh(x, self.inside(site), round)
        mask, errors = self.get(site, "mask"), abs(x - self.quantizer.output(x, self.inside(site)))
        listed = np.sort(np.where(mask, 0, errors)[(x != 0) | self.count_zero])
        if self.interval >= 1:
            self.put(site, "mask", True)
        elif listed.size:
            self.put(
                site, "mask", mask | (errors < listed[math.floor(listed.size * self.interval)])
            )

    def describe(self, site: Site) -> dict[str, Any]:
        return {"name": self.quantizer.name_at(self.inside(site)), **super().describe(site)}


@OVERRIDERS.register("recentralizer")
class Recentralizer(Wrapper):
    """Quantizes around the mean of the positive and of the negative values. Zhao et al. 2019."""

    mean_quantizer: Annotated[Overrider | None, OVERRIDERS.field] = setting(None, "For the means.")
    reg: NonNegative = setting(0, "The weight of an L1 penalty on the quantization error.")

    def apply(self, x: Tensor, site: Site) -> Tensor:
        centres, is_nonzero = self._centres(x, site), tf.cast(tf.not_equal(x, 0), tf.float32)
        y = is_nonzero * (self.quantizer(is_nonzero * (x - centres), self.inside(site)) + centres)
        if self.reg:
            self.penalize(site, self.reg * tf.reduce_sum(tf.abs(x - y)))
        return y

    def update(self, x: Array, site: Site, round: Round) -> None:
        self.put(site, "positives", x > 0)
        for name, sign in _MEANS.items():
            if (side := x[sign * x > 0]).size:
                self.put(site, name, side.mean())
        residual = (x != 0) * (x - np.asarray(self._centres(x, site)))
        self.quantizer.refresh(residual, self.inside(site), round)
        if quantizer := self.mean_quantizer:
            for name in _MEANS:
                quantizer.refresh(self.get(site, name), self.inside(site).below(name), round)

    def describe(self, site: Site) -> dict[str, Any]:
        row = super().describe(site)
        for name in _MEANS:
            if self.mean_quantizer is not None:
                own = self.mean_quantizer.describe(self.inside(site).below(name))
                row |= {f"{name}_{key}": value for key, value in own.items()}
        return row

    def _centres(self, x: Tensor, site: Site) -> Tensor:
        """Returns, for each value of `x`, the mean of the group that the last update put it in."""
        means = {name: self.state(site, name, (), first) for name, first in _MEANS.items()}
        if (quantizer := self.mean_quantizer) is not None:
            means = {name: quantizer(means[name], self.inside(site).below(name)) for name in means}
        return select(self.state(site, "positives", x.shape, True), *means.values())


def _by_key(value: Any) -> Any:
    if not isinstance(value, Section) or not value:
        raise ValueError("it should map keys to quantizers")
    return {str(key): OVERRIDERS.read(value.child(key)) for key in value}


@OVERRIDERS.register("mixed")
class MixedQuantizer(Overrider):
    """Gives channels one of several quantizers. Each update deals out the next one."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"interval": ("float32", 0.1)}
    fits_input: ClassVar[bool] = True

    quantizers: Annotated[Any, Before(_by_key)] = setting(..., "Quantizers by key, in order.")
    index: Index = setting(0, "The quantizer to start with, from 0.")
    reg_factor: NonNegative = setting(0, "The weight of an L1 penalty on that one's error.")
    interval: Fraction | None = setting(None, "The share of the channels that an update deals.")

    def check_together(self) -> None:
        if self.index >= len(self.quantizers):
            raise ValueError(f"'index' must be below the {len(self.quantizers)} quantizers.")

    @property
    def updates_needed(self) -> float:
        share = self.scalars["interval"][1] if self.interval is None else self.interval
        return math.ceil(1 / share) if share else 0

    def apply(self, x: Tensor, site: Site) -> Tensor:
        y, labels = x, self.state(site, "channel_mask", x.shape[-1:], 0, "int32")
        for index, (quantizer, inner) in enumerate(self._members(site)):
            quantized = quantizer(x, inner)
            y = select(tf.equal(labels, index + 1), quantized, y)
            if self.reg_factor and index == self.index:
                self.penalize(site, self.reg_factor * tf.reduce_sum(tf.abs(x - quantized)))
        return y

    def update(self, x: Array, site: Site, round: Round) -> None:
        """Assigns the next quantizer to the unassigned channels on which it errs least.

        In `channel_mask`, 0 marks an unquantized channel and i + 1 a channel of quantizer i.
        """
        labels = self.get(site, "channel_mask").copy()
        index = min(max(self.index, labels.max()), len(self.quantizers) - 1)
        quantizer, inner = self._members(site)[index]
        quantizer.refresh(x, inner, round)
        errors = abs(x - quantizer.output(x, inner)).reshape(-1, len(labels)).mean(0)
        free = [each for each in np.argsort(errors, kind="stable") if not labels[each]]
        labels[free[: kept(len(labels), float(self.get(site, "interval")))]] = index + 1
        self.put(site, "channel_mask", labels)

    def bits(self, site: Site) -> float:
        widths = [32, *(quantizer.bits(inner) or 32 for quantizer, inner in self._members(site))]
        return float(np.take(widths, self.get(site, "channel_mask")).mean())

    def _members(self, site: Site) -> list[tuple[Overrider, Site]]:
        """Returns each inner quantizer with its site."""
        name = type(self).__name__
        return [(each, site.below(name + key)) for key, each in self.quantizers.items()]
