"""Object detection with YOLOv2. A "slot" is one anchor of one grid cell, and predicts one box."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import Count, Fraction, Positive
from runner.data import boxes
from runner.data.classes import Classes
from runner.data.fields import BOXES, NamedArrays
from runner.errors import listing
from runner.lazy import Array, Tensor, Tensors, np, tf
from runner.net.shapes import Shape
from runner.report import marks
from runner.report.marks import Mark
from runner.report.metrics import FRACTION, Scale
from runner.tasks.base import MOST_MISTAKES, TASKS, Answer, Task, one_hot
from runner.tasks.detection import overlap, precision
from runner.tasks.detection.precision import Detections, Verdict
from runner.tasks.detection.yolo import Grid, LossWeights, Truth
from runner.tasks.measures.intervals import Interval, bootstrap
from runner.tasks.scores import ClassScore, as_columns

log = logging.getLogger(__name__)

_VOC_ANCHORS = [[1.08, 1.19], [3.42, 4.41], [6.63, 11.38], [9.42, 5.11], [16.62, 10.52]]
_SWAPPED = [1, 0, 3, 2]
"""Turns top, left, bottom and right into xmin, ymin, xmax and ymax, and back."""


@TASKS.register("detect")
class Detect(Task):
    """Boxes around objects, each with a class, learnt as in YOLOv2. Redmon and Farhadi 2017."""

    learns: ClassVar[tuple[str, ...]] = (BOXES,)
    reduction: ClassVar[Literal["mean", "sum"]] = "sum"
    score_scales: ClassVar[Mapping[str, Scale]] = {"mAP": FRACTION}
    class_columns: ClassVar[tuple[str, str]] = ("AP", "boxes")
    running_scales: ClassVar[Mapping[str, Scale]] = {"recall": FRACTION}
    running_metric: ClassVar[str] = "recall"
    picture_folder: ClassVar[str] = "detect"
    final_names: ClassVar[tuple[str, ...]] = ("boxes", "scores", "classes")

    num_cells: Count = setting(13, "The rows, and the columns, of the network's output.")
    anchors: tuple[tuple[Positive, Positive], ...] = setting(
        _VOC_ANCHORS, "The usual sizes of boxes, each as [width, height] in cells.", min_length=1
    )
    loss_weights: LossWeights = setting({}, "The weights of the loss's terms.", key="scales")
    train_iou_threshold: Fraction = setting(
        0.6, "A guess that overlaps a true box by more is not taught that it is empty."
    )
    nms_iou_threshold: Fraction = setting(
        0.5, "A box that overlaps a better one of its class by more is dropped."
    )
    score_threshold: Fraction = setting(0.3, "The least score of a box that `test` reports.")
    nms_max_boxes: Count = setting(10, "The most boxes that `test` reports for an image.")
    eval_score_threshold: Fraction = setting(0.001, "The least score of a box that `eval` ranks.")
    eval_max_boxes: Count = setting(100, "The most boxes that `eval` ranks for an image.")

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        outputs = 5 + classes.count + self.background_class.offset
        return {self.output: (self.num_cells, self.num_cells, len(self.anchors) * outputs)}

    def shape_advice(self) -> str:
        return (
            "Make it square, set dataset.task.num_cells to its side, and give it 5 + classes "
            "channels for each of dataset.task.anchors."
        )

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        grid = outputs[self.output]
        truth = self._encode(grid, fields[BOXES], label_smoothing)
        return self._grid.losses(grid, truth, self.loss_weights, self.train_iou_threshold)

    def divergence(self, outputs: Tensors, teacher: Tensors, temperature: float) -> Tensor:
        return self._grid.divergence(outputs[self.output], teacher[self.output], self.loss_weights)

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        grid = outputs[self.output]
        truth = self._encode(grid, fields[BOXES], smoothing=0)
        return {"recall": self._grid.recall(grid, truth, precision.THRESHOLD, self.score_threshold)}

    def predict(self, outputs: Tensors) -> Tensors:
        """Decodes the grid to [N, slots, 4 + classes]: clipped corners, then class scores."""
        corners, objectness, classes = self._grid.decode(outputs[self.output])
        slots = tf.concat([tf.clip_by_value(corners, 0, 1), objectness[..., None] * classes], 2)
        return {**outputs, self.output: slots}

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Verdict]:
        verdicts = []
        for slots, rows in zip(predictions[self.output], fields[BOXES], strict=True):
            truth = rows[self._is_object(rows)]
            truth[:, boxes.LABEL] += self.background_class.offset
            found = self._detect(slots, self.eval_score_threshold, self.eval_max_boxes)
            verdicts.append(precision.judge(found, truth))
        return verdicts

    def score(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        return {"mAP": fmean(precision.average_precisions(verdicts).values() or [0])}

    def interval(self, verdicts: Sequence[Verdict]) -> Interval | None:
        cost = sum(len(tries) for _, tries in verdicts)
        return bootstrap(partial(precision.sampled_means, verdicts), len(verdicts), cost)

    def per_class(self, verdicts: Sequence[Verdict], classes: Classes) -> list[ClassScore]:
        values = precision.average_precisions(verdicts)
        counts = Counter(label for wanted, _ in verdicts for label in wanted)
        names = enumerate(self.class_names(classes))
        return [ClassScore(name, values.get(label), counts[label]) for label, name in names]

    def note_caveats(self, verdicts: Sequence[Verdict], classes: Classes) -> None:
        if present := {label for wanted, _ in verdicts for label in wanted}:
            self.note_absent_classes("mAP is the mean", present, classes)
        else:
            log.warning(
                "no validation image has a box to find, so mAP is 0 whatever the network does. "
                "Check the annotations of dataset.path.validate."
            )
        if crowded := [n for wanted, _ in verdicts if (n := len(wanted)) > self.eval_max_boxes]:
            log.warning(
                "%d validation images have more than %d boxes, and up to %d, so mAP cannot reach "
                "100%%. Raise dataset.task.eval_max_boxes.",
                *(len(crowded), self.eval_max_boxes, max(crowded)),
            )

    def analyse(self, verdicts: Mapping[int, Verdict], classes: Classes) -> dict[str, Any]:
        names = self.class_names(classes)
        faults = {index: self._faults(each, names) for index, each in verdicts.items()}
        worst = sorted(filter(faults.get, faults), key=lambda index: -len(faults[index]))
        return {
            **as_columns(self.per_class(list(verdicts.values()), classes)),
            "mistakes": [
                {"index": index, "caption": listing(faults[index], 4)}
                for index in worst[:MOST_MISTAKES]
            ],
        }

    def describe(
        self,
        predictions: NamedArrays,
        windows: Array,
        classes: Classes,
        read: Callable[[int], Array],
    ) -> Iterator[Answer]:
        for row, (slots, window) in enumerate(zip(predictions[self.output], windows, strict=True)):
            found, pixels = self._detect(slots, self.score_threshold, self.nms_max_boxes), read(row)
            labels, data, drawn = found.labels.tolist(), [], []
            details = labels, self.names_of(labels, classes), found.scores.tolist()
            for box, label, name, score in zip(_unframed(found, window), *details, strict=True):
                if boxes.is_real(box):  # One that lies in the padding is not.
                    data.append(
                        {"class": name, "score": round(score, 6), **_in_pixels(box, pixels)}
                    )
                    drawn.append(Mark(box, label, f"{name} {score:.2f}"))
            yield Answer(data, marks.drawn(pixels, drawn))

    def parts_of(self, predictions: NamedArrays) -> list[Array]:
        others = dict(predictions)
        slots = others.pop(self.output)
        return [slots[..., :4], slots[..., 4:], *super().parts_of(others)]

    def finalize(self, predictions: Tensors, window: Tensor, size: Tensor) -> dict[str, Tensor]:
        """Gives the boxes that `describe` does: xmin, ymin, xmax and ymax in pixels, best first."""
        final, first = super().finalize(predictions, window, size), int(self.background_class.use)
        slots = final.pop(self.output)
        corners, chances = slots[:, :4], slots[:, 4 + first :]
        labels, scores = first + tf.argmax(chances, 1, tf.int32), tf.reduce_max(chances, 1)
        limits = self.score_threshold, self.nms_iou_threshold, self.nms_max_boxes
        kept = overlap.suppress_in_graph(corners, labels, scores, *limits)
        start, extent = window[:2], window[2:] - window[:2]
        a, b = (start + extent * each for each in (corners[:, :2], corners[:, 2:]))
        placed = tf.clip_by_value(tf.concat([tf.minimum(a, b), tf.maximum(a, b)], 1), 0, 1)
        kept = tf.gather(kept, tf.where(boxes.is_real(tf.gather(placed, kept)))[:, 0])
        in_pixels = placed * tf.cast(tf.concat([size, size], 0), tf.float32)
        columns = tf.gather(in_pixels, _SWAPPED, axis=1), scores, labels
        return final | {
            k: tf.gather(x, kept) for k, x in zip(self.final_names, columns, strict=True)
        }

    def from_final(self, final: NamedArrays, size: Sequence[int], classes: Classes) -> NamedArrays:
        others = dict(final)
        in_pixels, scores, labels = map(others.pop, self.final_names)
        slots = np.zeros((len(scores), 4 + classes.count + self.background_class.offset), "f4")
        slots[:, :4] = in_pixels[:, _SWAPPED] / np.tile(size, 2)
        slots[np.arange(len(scores)), 4 + labels] = scores
        return super().from_final(others | {self.output: slots}, size, classes)

    def final_caveat(self) -> str:
        return (
            f"gives at most {self.nms_max_boxes} boxes, of a score of at least "
            f"{self.score_threshold:g}, so its mAP lacks all others. To keep more, export it with "
            "other dataset.task.nms_max_boxes and score_threshold."
        )

    def _encode(self, grid: Tensor, rows: Tensor, smoothing: float) -> Truth:
        """Assigns the true boxes, `rows`, to the slots of the network's output, `grid`."""
        labels = tf.cast(rows[..., boxes.LABEL], tf.int64)  # A GPU leaves int32 to the host.
        labels = tf.where(self._is_object(rows), labels + self.background_class.offset, -1)
        count = grid.shape[3] // len(self.anchors) - 5
        return self._grid.encode(rows, one_hot(labels, count, smoothing))

    @property
    def _grid(self) -> Grid:
        return Grid(self.num_cells, self.anchors)

    def _is_object(self, rows: Array | Tensor) -> Array | Tensor:
        """Returns a mask of the boxes that are neither padding nor background."""
        return boxes.is_real(rows) & (rows[..., boxes.LABEL] >= float(self.background_class.has))

    def _detect(self, slots: Array, least: float, most: int) -> Detections:
        """Returns up to `most` boxes that score at least `least`, after non-max suppression."""
        first = int(self.background_class.use)
        slots = slots[slots[:, 4 + first :].max(axis=1) >= least]
        scores = slots[:, 4 + first :]
        found = Detections(slots[:, :4], first + scores.argmax(axis=1), scores.max(axis=1))
        kept = overlap.suppress(*found, self.nms_iou_threshold, most)
        return Detections(*(each[kept] for each in found))

    def _faults(self, verdict: Verdict, names: Sequence[str]) -> list[str]:
        """Lists what `test` would get wrong in one image."""
        wanted, tries = verdict
        sure = [(label, right) for label, score, right in tries if score >= self.score_threshold]
        missed = Counter(wanted) - Counter(label for label, right in sure if right)
        false = [f"a false {names[label]}" for label, right in sure if not right]
        return [f"missed {names[label]}" for label in missed.elements()] + false


def _unframed(found: Detections, window: Array) -> Array:
    """Returns the corners as shares of the original image, of which the input showed `window`."""
    start, end = window.astype(np.float64).reshape(2, 2)
    points = start + found.corners.reshape(-1, 2, 2) * (end - start)
    return np.sort(points, axis=1).reshape(-1, 4).clip(0, 1)


def _in_pixels(corners: Array, pixels: Array) -> dict[str, float]:
    top, left, bottom, right = (corners * (pixels.shape[:2] * 2)).round(2).tolist()
    return {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
