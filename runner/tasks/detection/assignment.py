"""Which cells of a feature pyramid learn which box.

As in FCOS and ATSS (Tian et al. 2019; Zhang et al. 2020), they are the cells near a box's centre,
on the level that suits its size. Unlike there, no box goes without: a cell need not lie inside its
box, so each box can reserve one before the rest are shared out.

Up to nine cells learn a box, on the level where it is about four cells wide. A cell that two boxes
want goes to the nearer. A box is left unlearnt only if nine others have reserved all of its cells.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from runner.lazy import Array, Tensor, np, tf

CANDIDATES = 9
"""The most cells that learn one box. So many boxes of one place and size each still get one."""
USUAL_SIDE = 4
"""The side of the boxes that suit a level best, in its cells."""
_LEVEL_COST = 4
"""A level that is a factor of 2 off costs as much as this squared distance, in cells."""


class Cells(NamedTuple):
    """All A cells of a pyramid, in the input's pixels: y and x [A, 2], and strides [A, 1]."""

    centres: Array
    strides: Array

    @classmethod
    def of(cls, size: tuple[int, int], strides: tuple[int, ...]) -> Cells:
        """Lists the cells of an input of this `size`, level by level and then row by row."""
        levels = []
        for stride in strides:
            places = np.indices([math.ceil(side / stride) for side in size]).reshape(2, -1).T
            levels.append(np.c_[(places + 0.5) * stride, np.full(len(places), stride)])
        table = np.concatenate(levels).astype(np.float32)
        return cls(table[:, :2], table[:, 2:])


class Assignment(NamedTuple):
    """The K candidates of each box, the best first. Both are [N, B, K].

    Attributes:
        cells: Their indices among the cells of the whole batch, as int64.
        is_positive: Whether each learns the box.
    """

    cells: Tensor
    is_positive: Tensor


def assign(cells: Cells, centres: Tensor, sides: Tensor, is_learnt: Tensor) -> Assignment:
    """Shares out the `cells` among boxes, whose `centres` and `sides` are [N, B, 2] in pixels."""
    images, count = centres.shape[0], len(cells.strides)
    costs, own = tf.math.top_k(-_costs(cells, centres, sides), min(CANDIDATES, count))
    costs, own = -costs, tf.cast(own, tf.int64)  # A GPU leaves sums of int32 to the host.
    reach = tf.maximum(sides[:, :, None] / 2, tf.gather(cells.strides, own))
    is_near = tf.reduce_all(abs(tf.gather(cells.centres, own) - centres[:, :, None]) <= reach, 3)
    is_near &= is_learnt[..., None]
    candidates = own + count * np.arange(images)[:, None, None]
    is_reserved, is_free = _reserve(candidates, is_learnt, images * count)
    bids = tf.where(is_near, costs, np.inf)
    lowest = tf.gather(tf.math.unsorted_segment_min(bids, candidates, images * count), candidates)
    return Assignment(candidates, is_reserved | (is_free & is_near & (bids <= lowest)))


def _costs(cells: Cells, centres: Tensor, sides: Tensor) -> Tensor:
    """Returns [N, B, A]: how badly each cell suits each box."""
    strides = cells.strides[:, 0]
    down, across = (
        (centres[..., axis, None] - cells.centres[:, axis]) / strides for axis in (0, 1)
    )
    suited = tf.sqrt(sides[..., :1] * sides[..., 1:]) / USUAL_SIDE
    suited = tf.clip_by_value(suited, strides.min(), strides.max())
    levels = (tf.math.log(suited) - np.log(strides)) / math.log(2)
    return tf.square(down) + tf.square(across) + _LEVEL_COST * tf.square(levels)


def _reserve(candidates: Tensor, is_learnt: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """Gives each box the best of its `candidates` that no other box has got first.

    Returns two masks of [N, B, K]: the cell of each box, and the cells that no box has.
    """
    count = candidates.shape[1]
    numbers, nobody = np.arange(count, dtype=np.float32), float(count)
    owners, is_waiting = tf.fill([total], nobody), is_learnt
    for rank in range(candidates.shape[2]):
        choice = candidates[:, :, rank]
        bids = tf.where(is_waiting & tf.equal(tf.gather(owners, choice), nobody), numbers, nobody)
        owners = tf.minimum(owners, tf.math.unsorted_segment_min(bids, choice, total))
        is_waiting &= tf.not_equal(tf.gather(owners, choice), numbers)
    found = tf.gather(owners, candidates)
    return tf.equal(found, numbers[:, None]), tf.equal(found, nobody)
