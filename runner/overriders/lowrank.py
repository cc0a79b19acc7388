"""Low-rank approximation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Index
from runner.lazy import Array, Tensor, np, tf
from runner.overriders.base import OVERRIDERS, Overrider, Round
from runner.overriders.site import Site
from runner.roles import Role


@OVERRIDERS.register("low_rank")
class LowRankApproximation(Overrider):
    """An update truncates the SVD, whose factors then learn. Denton et al. 2014."""

    learnt: ClassVar[tuple[str, ...]] = ("left", "singular", "right")
    fits_input: ClassVar[bool] = True

    ranks: Index = setting(0, "How many of the smallest singular values are dropped.")

    def apply(self, x: Tensor, site: Site) -> Tensor:
        if site.kind != "variable" or x.shape.rank not in (2, 4):
            raise self.refusal(site, "weights of 2 or 4 axes")
        rows, columns = _as_matrix(x.shape)
        if (rank := min(rows, columns) - self.ranks) < 1:
            raise self.refusal(site, f"more singular values than the {self.ranks} that it drops")
        left, right = (
            self.state(site, n, [k, k], 1) for n, k in (("left", rows), ("right", columns))
        )
        singular = self.state(site, "singular", [min(rows, columns)], 1)
        # Leaving the dropped values out keeps training from bringing them back.
        y = tf.reshape((left[:, :rank] * singular[:rank]) @ right[:rank], x.shape)
        # Until an update each factor holds one value throughout, though weight decay shrinks it.
        is_fresh = tf.reduce_all([tf.reduce_all(tf.equal(m, m[0, 0])) for m in (left, right)])
        return tf.where(is_fresh, x, y)

    def role_of(self, name: str, shape: tuple[int, ...]) -> Role:
        return Role.OTHER if name == "singular" else Role.AUXILIARY_WEIGHTS

    def update(self, x: Array, site: Site, round: Round) -> None:
        left, singular, right = np.linalg.svd(x.reshape(_as_matrix(x.shape)))
        singular[len(singular) - self.ranks :] = 0
        for name, value in zip(self.learnt, (left, singular, right), strict=True):
            self.put(site, name, value)

    def describe(self, site: Site) -> dict[str, Any]:
        return {"rank": int(np.count_nonzero(self.get(site, "singular")))}


def _as_matrix(shape: Sequence[int]) -> tuple[int, int]:
    """Returns the rows and columns to factorise: [a, b, c, d] is reshaped to [a * c, b * d]."""
    return math.prod(shape[::2]), math.prod(shape[1::2])
