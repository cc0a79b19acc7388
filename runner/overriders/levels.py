"""Quantizers onto a few levels, which are learnt or follow from the values."""

from __future__ import annotations

from typing import Any, ClassVar

from runner.config.settings import setting
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round, select, straight_through
from runner.overriders.site import Site

_KMEANS_ROUNDS = 100


@OVERRIDERS.register("ternary")
class TernaryQuantizer(Overrider):
    """The sign, times a learnt scale. After Zhu et al. 2017. Chain a pruner first for zeros."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"base": ("int32", 1)}
    learnt: ClassVar[tuple[str, ...]] = ("scale",)

    base: int | None = setting(
        None, "The scale counts 2 ** base times. By default, 1.", ge=0, le=64
    )
    stochastic: Any = setting(None, "Must be false.")

    def check_together(self) -> None:
        if self.stochastic:
            raise ValueError("a ternary quantizer cannot be 'stochastic'.")

    def scale_shape(self, x: Tensor) -> tuple[int, ...]:
        """Returns the last axes of `x` that have scales of their own."""
        return ()

    def apply(self, x: Tensor, site: Site) -> Tensor:
        scale = self.state(site, "scale", self.scale_shape(x), 1)
        level = tf.pow(2.0, tf.cast(self.state(site, "base"), tf.float32)) * scale
        return tf.stop_gradient(tf.sign(x)) * level + (x - tf.stop_gradient(x))

    def describe(self, site: Site) -> dict[str, Any]:
        return {"width": 2, **super().describe(site)}

    def bits(self, site: Site) -> float:
        return 2


@OVERRIDERS.register("channel_ternary")
class ChannelTernaryQuantizer(TernaryQuantizer):
    """ternary, with a scale for each index of the last axis."""

    def scale_shape(self, x: Tensor) -> tuple[int, ...]:
        return tuple(x.shape[-1:])


@OVERRIDERS.register("binarizer")
class ThresholdBinarizer(Overrider):
    """1 above a threshold, and otherwise 0."""

    scalars: ClassVar[dict[str, tuple[str, float]]] = {"threshold": ("float32", 0)}

    threshold: float | None = setting(None, "By default, 0.")

    def apply(self, x: Tensor, site: Site) -> Tensor:
        return straight_through(tf.cast(x > self.state(site, "threshold"), tf.float32), x)

    def bits(self, site: Site) -> float:
        return 1


@OVERRIDERS.register("kmeans")
class KMeansQuantizer(Overrider):
    """Weight sharing: an update clusters the non-zero values, whose centres then learn.

    Before the first update it changes nothing. Han et al. 2016.
    """

    learnt: ClassVar[tuple[str, ...]] = ("centroids",)
    fits_input: ClassVar[bool] = True

    width: int = setting(4, "There are 2 ** width centres.", ge=1, le=8)

    def apply(self, x: Tensor, site: Site) -> Tensor:
        if site.kind != "variable":
            raise self.refusal(site, "a variable")
        centroids = self.state(site, "centroids", [2**self.width])
        labels = self.state(site, "labels", x.shape, 0, "int32")
        shared = tf.where(tf.equal(x, 0), 0.0, tf.gather(centroids, labels))
        return tf.where(tf.reduce_any(tf.not_equal(centroids, 0)), shared, x)

    def update(self, x: Array, site: Site, round: Round) -> None:
        values = np.sort(x[x != 0].astype(np.float64))
        if not values.size:
            return
        # Spread evenly at first, some centres stay with the rare large values, which matter most.
        centres = np.linspace(values[0], values[-1], 2**self.width)
        sums = np.concatenate([[0], values.cumsum()])
        for _ in range(_KMEANS_ROUNDS):
            edges = np.r_[0, values.searchsorted((centres[:-1] + centres[1:]) / 2), values.size]
            counts = np.diff(edges)
            centres = np.where(counts, np.diff(sums[edges]) / np.maximum(counts, 1), centres)
        self.put(site, "centroids", centres)
        self.put(site, "labels", ((centres[:-1] + centres[1:]) / 2).searchsorted(x))

    def describe(self, site: Site) -> dict[str, Any]:
        return {"width": self.width}

    def bits(self, site: Site) -> float | None:
        return self.width if self.get(site, "centroids").any() else None


@OVERRIDERS.register("int8")
class Int8Quantizer(Overrider):
    """TFLite's scheme. Jacob et al. 2018.

    Weights take -127..127 times a scale for each output channel. Anything else takes 256 levels,
    one of them 0, over the range that the last update saw; before the first it is left as it is.
    """

    fits_input: ClassVar[bool] = True

    def apply(self, x: Tensor, site: Site) -> Tensor:
        if site.kind == "variable":
            channels = site.channel_axes if x.shape.rank > 1 else 0
            largest = tf.reduce_max(tf.abs(x), list(range(x.shape.rank - channels)))
            step = tf.maximum(largest / 127, 1e-30)
            return straight_through(step * _away_from_zero(x / step), x)
        low, high = self.state(site, "low"), self.state(site, "high")
        step = tf.maximum(high / 255 - low / 255, 1e-30)
        least = -_away_from_zero(-low / step)
        inside = tf.clip_by_value(x, step * least, step * (least + 255))
        return select(
            high > low, straight_through(step * _away_from_zero(inside / step), inside), x
        )

    def update(self, x: Array, site: Site, round: Round) -> None:
        if site.kind != "variable":
            self.put(site, "low", x.min(initial=0))
            self.put(site, "high", x.max(initial=0))

    def describe(self, site: Site) -> dict[str, Any]:
        ends = () if site.kind == "variable" else ("low", "high")
        return {"width": 8, **{name: self.get(site, name).item() for name in ends}}

    def bits(self, site: Site) -> float:
        return 8


def _away_from_zero(x: Tensor) -> Tensor:
    """Rounds to the nearest integer, with halves away from zero, as TFLite does."""
    return tf.sign(x) * tf.floor(tf.abs(x) + 0.5)
