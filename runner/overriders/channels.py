"""Overriders that switch off whole channels of an activation."""

from __future__ import annotations

import math
from typing import Annotated, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import AnyCase, Fraction, NonNegative
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round
from runner.overriders.pruners import Density, Pruner, kept
from runner.overriders.site import Site
from runner.roles import Role


@OVERRIDERS.register("network_slimmer")
class NetworkSlimmer(Pruner):
    """Drops the channels whose normalizer's scale is smallest. Liu et al. 2017."""

    fits_input: ClassVar[bool] = False

    target: Density = setting(..., "The share of the channels to keep.", key="density")
    weight: NonNegative = setting(0.01, "The weight of an L1 penalty on the scales.")
    global_threshold: bool = setting(True, "Meet that share over all slimmers together.")
    incremental: bool = setting(False, "Count only channels that are on, and bring none back.")

    @property
    def updates_needed(self) -> float:
        return math.inf if self.incremental and self.target < 1 else 1

    def apply(self, x: Tensor, site: Site) -> Tensor:
        if (gamma := site.find(Role.NORM_SCALE)) is None or site.kind != "activation":
            raise self.refusal(site, "the activation of a layer whose normalizer has 'scale: true'")
        self.penalize(site, self.weight * tf.reduce_sum(tf.abs(site.store.peek(gamma))))
        is_on = self.state(site, "mask", x.shape[-1:], True)
        return x * tf.cast(is_on, tf.float32)

    def scores(self, x: Array, site: Site) -> Array | None:
        return self._candidates(site) if self.global_threshold else None

    def update(self, x: Array, site: Site, round: Round) -> None:
        pool = round.pool(type(self)) if self.global_threshold else self._candidates(site)
        best = np.sort(pool)[::-1][: kept(pool.size, round.ramped(self.target))]
        scales = self._scales(site)
        # Ties are kept, or an update before any training would switch every channel off.
        is_on = (scales >= best.min(initial=np.inf)) & (scales > 0)
        self.put(site, "mask", is_on & self.get(site, "mask") if self.incremental else is_on)

    def _candidates(self, site: Site) -> Array:
        """Returns the |gamma| of the channels that compete: if `incremental`, those still on."""
        scales = self._scales(site)
        return scales[self.get(site, "mask")] if self.incremental else scales

    def _scales(self, site: Site) -> Array:
        gamma = site.find(Role.NORM_SCALE)
        assert gamma is not None  # `apply` has refused a layer without one.
        return abs(site.values[gamma])


class Gater(Overrider):
    """Chooses channels anew for each example. Subclasses write `choose`."""

    def choose(self, x: Tensor, site: Site) -> Tensor:
        """Returns which channels of `x` stay on, as bool [N, channels]."""
        raise NotImplementedError

    def apply(self, x: Tensor, site: Site) -> Tensor:
        if x.shape.rank != 4:
            raise self.refusal(site, "feature maps")
        is_on = self.choose(x, site)
        site.store.note_channels(tf.cast(is_on | ~self.state(site, "enable"), tf.float32))
        return x * tf.cast(is_on, tf.float32)[:, None, None]


@OVERRIDERS.register("channel_gater")
class ChannelGater(Gater):
    """Keeps the channels whose rectified values, pooled, reach a threshold."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"threshold": ("float32", 1)}

    threshold: float | None = setting(None, "By default, 1.")
    policy: Annotated[Literal["avg", "max", "mix"] | None, AnyCase] = setting(
        "avg", "The pool. mix is the maximum less the mean."
    )

    def choose(self, x: Tensor, site: Site) -> Tensor:
        mean, most = (pool(tf.nn.relu(x), [1, 2]) for pool in (tf.reduce_mean, tf.reduce_max))
        pooled = {"max": most, "mix": most - mean}.get(self.policy or "", mean)
        return pooled >= self.state(site, "threshold")


@OVERRIDERS.register("random_channel_gater")
class RandomChannelGater(Gater):
    """Keeps channels at random, in evaluation too. It is a baseline for other gates."""

    ratio: Fraction = setting(..., "The chance that a channel is kept.")

    def choose(self, x: Tensor, site: Site) -> Tensor:
        shape = [tf.shape(x)[0], x.shape[3]]
        draws = site.store.uniform(self.name_at(site), shape)
        return tf.ones(shape, tf.bool) if draws is None else draws < self.ratio
