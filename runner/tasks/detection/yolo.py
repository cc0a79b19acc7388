"""YOLOv2's grid: how outputs stand for boxes, and the loss. Redmon and Farhadi 2017.

A slot is one anchor of one cell. Slots run by row, then column, then anchor, and each holds tx, ty,
tw, th, objectness and a logit for each class.

A slot's box has the centre (column + sigmoid(tx), row + sigmoid(ty)) and size anchor * exp(tw, th),
in cells. Its score is its objectness times its class's probability. The loss adds squared errors:
of sigmoid(tx), sigmoid(ty), tw and th, of the class probabilities, and of the objectness.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from runner.config.settings import Settings, setting
from runner.config.types import NonNegative
from runner.data import boxes
from runner.lazy import Array, Tensor, np, tf
from runner.net.shapes import Shape
from runner.tasks.detection import precision
from runner.tasks.detection.overlap import iou


class LossWeights(Settings):
    """`dataset.task.scales`: the weights of the loss's terms."""

    present: NonNegative = setting(5, "Objectness, in the slot of a true box.", key="object")
    absent: NonNegative = setting(1, "Objectness, in the other slots.", key="noobject")
    coordinate: NonNegative = setting(1, "The place and the size.")
    label: NonNegative = setting(1, "The class probabilities.", key="class")


class Truth(NamedTuple):
    """The training targets of a batch, as [N images, B boxes, ...].

    Attributes:
        slots: Each box's slot, one-hot. It is all zeros for a box that is not learnt.
        codes: What sigmoid(tx), sigmoid(ty), tw and th should be.
        classes: What the class probabilities should be.
    """

    corners: Tensor
    slots: Tensor
    codes: Tensor
    classes: Tensor


@dataclass(frozen=True)
class Grid:
    """A `Coding` of `cells` x `cells` cells, each with `anchors` of width and height in cells.

    A slot whose box has an IoU above `threshold` with a true one is spared the no-object term.
    """

    cells: int
    anchors: Sequence[tuple[float, float]]
    weights: LossWeights
    threshold: float

    def shape(self, classes: int) -> Shape:
        return self.cells, self.cells, len(self.anchors) * (5 + classes)

    def count_classes(self, outputs: Tensor) -> int:
        return outputs.shape[3] // len(self.anchors) - 5

    def decode(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        corners, objectness, classes = self._parts(outputs)
        return corners, objectness[..., None] * classes

    def _parts(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns each slot's corners, objectness and class probabilities."""
        slots = self._slots(outputs)
        origins, anchors = self._layout()
        centres = (origins + tf.sigmoid(slots[..., :2])) / self.cells
        # A clamp here would give its range to all the outputs of an int8 export, and ruin them.
        halves = anchors / (2 * self.cells) * tf.exp(slots[..., 2:4])
        left, top, right, bottom = tf.split(
            tf.concat([centres - halves, centres + halves], 2), 4, 2
        )
        corners = tf.concat([top, left, bottom, right], 2)
        return corners, tf.sigmoid(slots[..., 4]), tf.nn.softmax(slots[..., 5:])

    def _encode(self, rows: Tensor, classes: Tensor) -> Truth:
        """Gives each box to the cell of its centre and the anchor that its shape fits best.

        Of several boxes with one slot, the first gets it. A box with no share of any of the
        `classes` gets none, and neither does one that is not plain.
        """
        top, left, bottom, right = tf.unstack(rows[..., :4] * self.cells, axis=2)
        centres = tf.stack([left + right, top + bottom], 2) / 2
        sizes = tf.maximum(tf.stack([right - left, bottom - top], 2), 1e-6)
        cells = tf.clip_by_value(tf.floor(centres), 0, self.cells - 1)
        anchors = tf.constant(self.anchors, tf.float32)
        shared = tf.reduce_prod(tf.minimum(sizes[:, :, None], anchors), 3)
        either = tf.reduce_prod(sizes, 2, keepdims=True) + tf.reduce_prod(anchors, 1) - shared
        best = tf.argmax(shared / either, 2)  # As int64: a GPU leaves sums of int32 to the host.
        index = tf.cast(cells[..., 1] * self.cells + cells[..., 0], tf.int64) * len(self.anchors)
        is_learnt = boxes.is_real(rows) & tf.equal(rows[..., boxes.KIND], boxes.PLAIN)
        is_learnt &= tf.reduce_any(classes > 0, 2)
        slots = tf.one_hot(tf.where(is_learnt, index + best, -1), self.cells**2 * len(self.anchors))
        slots *= tf.cast(tf.cumsum(slots, axis=1) <= 1, tf.float32)
        codes = tf.concat([centres - cells, tf.math.log(sizes / tf.gather(anchors, best))], 2)
        return Truth(rows[..., :4], slots, codes, classes)

    def losses(self, outputs: Tensor, rows: Tensor, classes: Tensor) -> Tensor:
        truth, weights = self._encode(rows, classes), self.weights
        own = truth.slots @ self._slots(outputs)
        codes = tf.concat([tf.sigmoid(own[..., :2]), own[..., 2:4]], 2)
        by_box = (
            weights.coordinate * tf.reduce_sum((codes - truth.codes) ** 2, 2)
            + weights.present * (1 - tf.sigmoid(own[..., 4])) ** 2
            + weights.label * tf.reduce_sum((tf.nn.softmax(own[..., 5:]) - truth.classes) ** 2, 2)
        )
        corners, objectness, _ = self._parts(outputs)
        overlap = tf.reduce_max(iou(corners[:, None], truth.corners[:, :, None], tf), 1)
        is_far = tf.cast(overlap <= self.threshold, tf.float32)
        is_empty = is_far * (1 - tf.reduce_sum(truth.slots, 1))
        present = tf.reduce_sum(by_box * tf.reduce_sum(truth.slots, 2), 1)
        return present + weights.absent * tf.reduce_sum(is_empty * objectness**2, 1)

    def divergence(self, outputs: Tensor, teacher: Tensor) -> Tensor:
        """A slot counts as far as the teacher sees an object there. Mehta and Ozturk 2018."""

        def parts(slots: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            codes = tf.concat([tf.sigmoid(slots[..., :2]), slots[..., 2:4]], 2)
            return codes, tf.sigmoid(slots[..., 4:5]), tf.nn.softmax(slots[..., 5:])

        own, wanted = (parts(self._slots(each)) for each in (outputs, teacher))
        box, objectness, label = (
            tf.reduce_sum((a - b) ** 2, 2) for a, b in zip(own, wanted, strict=True)
        )
        contents = self.weights.coordinate * box + self.weights.label * label
        return tf.reduce_sum(objectness + wanted[1][..., 0] * contents, 1)

    def recall(self, outputs: Tensor, rows: Tensor, classes: Tensor, least: float) -> Tensor:
        truth, (corners, scores) = self._encode(rows, classes), self.decode(outputs)
        corners, scores = truth.slots @ tf.clip_by_value(corners, 0, 1), truth.slots @ scores
        is_placed = iou(corners, truth.corners, tf) >= precision.THRESHOLD
        is_named = tf.equal(tf.argmax(scores, 2), tf.argmax(truth.classes, 2))
        is_named &= tf.reduce_max(scores, 2) >= least
        is_learnt = tf.reduce_sum(truth.slots, 2)
        missed = tf.reduce_sum(tf.where(is_placed & is_named, 0.0, is_learnt), 1)
        return 1 - missed / tf.maximum(tf.reduce_sum(is_learnt, 1), 1)

    def _slots(self, outputs: Tensor) -> Tensor:
        """Reshapes the network's output to [N, slots, 5 + classes]."""
        count = len(self.anchors)
        return tf.reshape(outputs, [-1, self.cells**2 * count, outputs.shape[3] // count])

    def _layout(self) -> tuple[Array, Array]:
        """Returns each slot's column and row, and its anchor."""
        rows, columns, anchors = np.indices((self.cells, self.cells, len(self.anchors))).reshape(
            3, -1
        )
        return np.array([columns, rows], "f4").T, np.array(self.anchors, "f4")[anchors]
