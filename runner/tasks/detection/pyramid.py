"""Boxes without anchors: each cell of several feature maps predicts one, as in FCOS.

A cell gives the offset of its box's centre and the box's size, as in CenterNet (Zhou et al. 2019),
and then a logit for each class. As in GFL and TOOD (Li et al. 2020; Feng et al. 2021), a class's
score learns the IoU of the cell's own box, so the best placed of several boxes scores highest.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from runner.data import boxes
from runner.lazy import Tensor, np, tf
from runner.net.shapes import Shape
from runner.tasks.detection import precision
from runner.tasks.detection.assignment import USUAL_SIDE, Assignment, Cells, assign
from runner.tasks.detection.overlap import generalized_iou, iou

_PRIOR = math.log(0.01 / 0.99)
"""Is added to each logit, so that the many empty cells start out nearly right. Lin et al. 2017."""
_LONGEST = 1.25
"""The limit of a box's side, as a share of the input's. An unbounded one would ruin int8."""
_OVERLAP_WEIGHT, _CODE_WEIGHT = 2, 0.5
_SHORTEST = 1e-4
_FEWEST_POSITIVES = 4
"""An image's loss is a mean over its positive cells. One with hardly any must not weigh more."""


@dataclass(frozen=True)
class Pyramid:
    """A `Coding` for an input of this `size`, and feature maps of these `strides` in pixels."""

    size: tuple[int, int]
    strides: tuple[int, ...]

    def shape(self, classes: int) -> Shape:
        return len(self._cells.strides), 4 + classes

    def count_classes(self, outputs: Tensor) -> int:
        return outputs.shape[2] - 4

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        return _corners(*self._boxes(outputs)), tf.sigmoid(outputs[..., 4:] + _PRIOR)

    def losses(self, outputs: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        """Adds a focal loss on all cells, and two losses on the boxes of the positive ones.

        The IoU loss has little slope for a box that is far off or thin, so an L1 loss helps it.
        """
        assignment = self._assign(rows, classes)
        weights = tf.cast(assignment.is_positive, tf.float32)
        centres, sides = (_at(each, assignment) for each in self._boxes(outputs))
        true_centres, true_sides = (each[:, :, None] for each in _centres_and_sides(rows))
        pair = _corners(centres, sides), _corners(true_centres, true_sides)
        steps = tf.gather(np.tile(self._steps, (rows.shape[0], 1)), assignment.cells)
        errors = abs(centres - true_centres) / steps + abs(tf.math.log(sides / true_sides))
        by_box = _OVERLAP_WEIGHT * (1 - generalized_iou(*pair))
        by_box += _CODE_WEIGHT * tf.reduce_mean(errors, 3)

        logits = outputs[..., 4:] + _PRIOR
        quality = weights * tf.stop_gradient(iou(*pair, tf))
        wanted = _by_cell(quality[..., None] * classes[:, :, None], assignment, logits.shape)
        counts = tf.maximum(1 - self._excused(rows, classes), tf.cast(wanted > 0, tf.float32))
        total = tf.reduce_sum(counts * _focal(logits, wanted), [1, 2])
        total += tf.reduce_sum(weights * by_box, [1, 2])
        return total / tf.maximum(tf.reduce_sum(weights, [1, 2]), _FEWEST_POSITIVES)

    def divergence(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """A cell's box counts as far as the teacher sees an object there."""
        scores = tf.sigmoid(teacher[..., 4:] + _PRIOR)
        weights = tf.square(tf.reduce_max(scores, 2))
        errors = tf.reduce_mean(abs(outputs[..., :4] - teacher[..., :4]), 2)
        by_cell = tf.reduce_sum(_focal(outputs[..., 4:] + _PRIOR, scores), 2) + weights * errors
        return tf.reduce_sum(by_cell, 1) / tf.maximum(tf.reduce_sum(weights, 1), _FEWEST_POSITIVES)

    def recall(self, outputs: Tensor, rows: Tensor, classes: Tensor, least: float) -> Tensor:
        assignment = self._assign(rows, classes)
        corners, scores = (_at(each, assignment) for each in self.decode(outputs))
        is_found = iou(corners, rows[:, :, None], tf) >= precision.THRESHOLD
        is_found &= tf.equal(tf.argmax(scores, 3), tf.argmax(classes, 2)[..., None])
        is_found &= (tf.reduce_max(scores, 3) >= least) & assignment.is_positive
        found, wanted = (
            tf.reduce_sum(tf.reduce_max(tf.cast(each, tf.float32), 2), 1)
            for each in (is_found, assignment.is_positive)
        )
        return 1 - (wanted - found) / tf.maximum(wanted, 1)

    @cached_property
    def _cells(self) -> Cells:
        return Cells.of(self.size, self.strides)

    @property
    def _steps(self) -> Tensor:
        """[A, 2]: the height and width of each cell, as shares of the input's."""
        return self._cells.strides / np.array(self.size, np.float32)

    @property
    def _centres(self) -> Tensor:
        """[A, 2]: the y and x of each cell, as shares of the input's sides."""
        return self._cells.centres / np.array(self.size, np.float32)

    def _boxes(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the centres and the sides of all cells' boxes, each [N, A, 2] in shares."""
        usual = np.minimum(USUAL_SIDE * self._steps / _LONGEST, 0.5)
        sides = _LONGEST * tf.sigmoid(outputs[..., 2:4] + np.log(usual / (1 - usual)))
        return self._centres + outputs[..., :2] * self._steps, sides + _SHORTEST

    def _assign(self, rows: Tensor, classes: Tensor) -> Assignment:
        is_learnt = tf.equal(rows[..., boxes.KIND], boxes.PLAIN) & tf.reduce_any(classes > 0, 2)
        centres, sides = (each * self.size for each in _centres_and_sides(rows))
        return assign(self._cells, centres, sides, is_learnt)

    def _excused(self, rows: Tensor, classes: Tensor) -> Tensor:
        """Returns [N, A, classes]: 1 where a cell lies in a difficult or crowd box of the class."""
        top, left, bottom, right = tf.split(rows[..., :4], 4, 2)
        ys, xs = self._centres.T
        is_inside = (top <= ys) & (ys <= bottom) & (left <= xs) & (xs <= right)
        is_inside &= tf.not_equal(rows[..., boxes.KIND, None], boxes.PLAIN)
        shares = tf.matmul(tf.cast(is_inside, tf.float32), classes, transpose_a=True)
        return tf.minimum(shares, 1)


def _centres_and_sides(rows: Tensor) -> tuple[Tensor, Tensor]:
    starts, ends = rows[..., :2], rows[..., 2:4]
    return (starts + ends) / 2, tf.maximum(ends - starts, _SHORTEST)


def _corners(centres: Tensor, sides: Tensor) -> Tensor:
    return tf.concat([centres - sides / 2, centres + sides / 2], -1)


def _at(values: Tensor, assignment: Assignment) -> Tensor:
    """Picks from the `values` of all cells, [N, A, n], those of the candidates, [N, B, K, n]."""
    return tf.gather(tf.reshape(values, [-1, values.shape[2]]), assignment.cells)


def _by_cell(values: Tensor, assignment: Assignment, shape: Shape) -> Tensor:
    """Undoes `_at` for values of at least 0. A cell gets its greatest one, or else 0."""
    greatest = tf.math.unsorted_segment_max(values, assignment.cells, shape[0] * shape[1])
    return tf.reshape(tf.maximum(greatest, 0), shape)


def _focal(logits: Tensor, wanted: Tensor) -> Tensor:
    """Returns the quality focal loss: cross-entropy, weighed by the squared error of the score."""
    entropy = tf.nn.softplus(logits) - logits * wanted
    return entropy * tf.square(tf.sigmoid(logits) - wanted)
