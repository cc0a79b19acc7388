"""Object detection: a network's slots each predict one box, and the best of those are kept."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, ClassVar, Literal

from runner.config.settings import setting
from runner.config.types import Count, Fraction, Many, Positive
from runner.data import boxes
from runner.data.classes import Classes
from runner.data.fields import BOXES, WINDOW, NamedArrays
from runner.errors import listing
from runner.lazy import Array, Tensor, Tensors, np, tf
from runner.net.shapes import Shape
from runner.report import marks
from runner.report.marks import Mark
from runner.report.metrics import FRACTION, Scale
from runner.tasks.base import MOST_MISTAKES, TASKS, Answer, Task, one_hot
from runner.tasks.detection import overlap, precision
from runner.tasks.detection.coding import Coding
from runner.tasks.detection.precision import Detections, Verdict
from runner.tasks.detection.pyramid import Pyramid
from runner.tasks.detection.yolo import Grid, LossWeights
from runner.tasks.measures.intervals import Interval, bootstrap
from runner.tasks.measures.ranks import ScoreTable
from runner.tasks.scores import ByClass, ClassScore, as_columns

log = logging.getLogger(__name__)

_VOC_ANCHORS = [[1.08, 1.19], [3.42, 4.41], [6.63, 11.38], [9.42, 5.11], [16.62, 10.52]]
_SWAPPED = [1, 0, 3, 2]
"""Turns top, left, bottom and right into xmin, ymin, xmax and ymax, and back."""


@TASKS.register("detect")
class Detect(Task):
    """Boxes around objects, each with a class: as in YOLOv2, or with `strides` without anchors."""

    learns: ClassVar[tuple[str, ...]] = (BOXES,)
    score_scales: ClassVar[Mapping[str, Scale]] = {"mAP": FRACTION}
    further_scales: ClassVar[Mapping[str, Scale]] = {"coco_mAP": FRACTION}
    class_columns: ClassVar[tuple[str, str]] = ("AP", "boxes")
    lists_every_class: ClassVar[bool] = True
    running_scales: ClassVar[Mapping[str, Scale]] = {"recall": FRACTION}
    running_metric: ClassVar[str] = "recall"
    picture_folders: ClassVar[tuple[str, ...]] = ("detect",)
    final_names: ClassVar[tuple[str, ...]] = ("boxes", "scores", "classes")

    strides: Many[Count] = setting(
        (), "In pixels, of each map whose cells the output lists. The next four are then unused."
    )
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
    eval_max_boxes: Count = setting(
        100, "The most boxes that `eval` ranks for an image; with `strides`, for each class."
    )

    @property
    def reduction(self) -> Literal["mean", "sum"]:  # type: ignore[override]
        """mayo sums the losses of YOLOv2, and its learning rates rely on that."""
        return "mean" if self.strides else "sum"

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        return {self.output: self._coding.shape(classes.count + self.background_class.offset)}

    def shape_advice(self) -> str:
        if self.strides:
            return (
                "Give it 4 + classes channels for each cell of the maps that dataset.task.strides "
                "lists, in that order. A stride is the input's side over the map's."
            )
        return (
            "Make it square, set dataset.task.num_cells to its side, and give it 5 + classes "
            "channels for each of dataset.task.anchors. Or use detector.yaml."
        )

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        own, rows = outputs[self.output], fields[BOXES]
        return self._coding.losses(own, rows, self._shares(own, rows, label_smoothing))

    def divergence(self, outputs: Tensors, teacher: Tensors, temperature: float) -> Tensor:
        return self._coding.divergence(outputs[self.output], teacher[self.output])

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        own, rows = outputs[self.output], fields[BOXES]
        shares = self._shares(own, rows, smoothing=0)
        return {"recall": self._coding.recall(own, rows, shares, self.score_threshold)}

    def predict(self, outputs: Tensors) -> Tensors:
        """Decodes the output to [N, slots, 4 + classes]: clipped corners, then class scores."""
        corners, scores = self._coding.decode(outputs[self.output])
        return {**outputs, self.output: tf.concat([tf.clip_by_value(corners, 0, 1), scores], 2)}

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Verdict]:
        verdicts, columns = [], (predictions[self.output], fields[BOXES], fields[WINDOW])
        for slots, rows, window in zip(*columns, strict=True):
            truth = rows[self._is_object(rows)]
            truth[:, boxes.LABEL] += self.background_class.offset
            found = self._ranked(slots)
            if self.strides:  # As in `test`. A stored YOLOv2 keeps the score that it has had.
                truth[:, :4] = _unframed(truth[:, :4], window)
                found = _inside_image(found, window)
            verdicts.append(precision.judge(found, truth))
        return verdicts

    def score(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        return {"mAP": fmean(precision.average_precisions(verdicts).values() or [0])}

    def further_metrics(self, verdicts: Sequence[Verdict], table: ScoreTable) -> dict[str, float]:
        return {"coco_mAP": fmean(precision.coco_precisions(verdicts).values() or [0])}

    def interval(self, verdicts: Sequence[Verdict]) -> Interval | None:
        cost = sum(len(tries) for _, tries in verdicts)
        return bootstrap(partial(precision.sampled_means, verdicts), len(verdicts), cost)

    def per_class(self, verdicts: Sequence[Verdict], classes: Classes) -> list[ClassScore]:
        values = precision.average_precisions(verdicts)
        counts = Counter(label for wanted, _ in verdicts for label in wanted)
        return [
            ClassScore(name, values.get(label), counts[label])
            for label, name in enumerate(self.class_names(classes))
        ]

    def further_by_class(self, verdicts: Sequence[Verdict], classes: Classes) -> ByClass:
        names, values = self.class_names(classes), precision.coco_precisions(verdicts)
        return {"coco_AP": {names[label]: value for label, value in values.items()}}

    def note_caveats(self, verdicts: Sequence[Verdict], classes: Classes) -> None:
        if present := {label for wanted, _ in verdicts for label in wanted}:
            self.note_absent_classes("mAP is the mean", present, classes)
        else:
            log.warning(
                "no validation image has a box to find, so mAP is 0 whatever the network does. "
                "Check the annotations of dataset.path.validate."
            )
        counts = (Counter(wanted).values() for wanted, _ in verdicts)
        limited = (max(each, default=0) if self.strides else sum(each) for each in counts)
        if crowded := [count for count in limited if count > self.eval_max_boxes]:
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
            if len(found.scores) == self.nms_max_boxes:
                log.warning(
                    "some image has %d boxes, and any more are left out. To keep those, raise "
                    "dataset.task.nms_max_boxes.",
                    self.nms_max_boxes,
                    extra={"once": True},
                )
            corners, labels, scores = _inside_image(found, window)
            details = labels.tolist(), self.names_of(labels.tolist(), classes), scores.tolist()
            data, drawn = [], []
            for box, label, name, score in zip(corners, *details, strict=True):
                data.append({"class": name, "score": round(score, 6), **_in_pixels(box, pixels)})
                drawn.append(Mark(box, label, f"{name} {score:.2f}"))
            yield Answer(data, (marks.drawn(pixels, drawn),))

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

    def _shares(self, output: Tensor, rows: Tensor, smoothing: float) -> Tensor:
        """Returns [N, B, classes]: each true box's share of each of the `output`'s classes."""
        labels = tf.cast(rows[..., boxes.LABEL], tf.int64)  # A GPU leaves int32 to the host.
        labels = tf.where(self._is_object(rows), labels + self.background_class.offset, -1)
        return one_hot(labels, self._coding.count_classes(output), smoothing)

    @property
    def _coding(self) -> Coding:
        if self.strides:
            return Pyramid(self.input_size, tuple(self.strides))
        return Grid(self.num_cells, self.anchors, self.loss_weights, self.train_iou_threshold)

    def _is_object(self, rows: Array | Tensor) -> Array | Tensor:
        """Returns a mask of the boxes that are neither padding nor background."""
        return boxes.is_real(rows) & (rows[..., boxes.LABEL] >= float(self.background_class.has))

    def _ranked(self, slots: Array) -> Detections:
        """Returns the boxes that `eval` ranks. With `strides`, each class has its own limit."""
        limits = self.eval_score_threshold, self.eval_max_boxes
        if not self.strides or not len(slots):
            return self._detect(slots, *limits)
        labels = slots[:, 4 + int(self.background_class.use) :].argmax(axis=1)
        parts = [self._detect(slots[labels == each], *limits) for each in np.unique(labels)]
        found = Detections(*map(np.concatenate, zip(*parts, strict=True)))
        order = np.argsort(-found.scores, kind="stable")
        return Detections(*(each[order] for each in found))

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
        sure = [(label, fared[0]) for label, score, fared in tries if score >= self.score_threshold]
        missed = Counter(wanted) - Counter(label for label, x in sure if x == precision.RIGHT)
        false = [f"a false {names[label]}" for label, x in sure if x == precision.WRONG]
        return [f"missed {names[label]}" for label in missed.elements()] + false


def _unframed(corners: Array, window: Array) -> Array:
    """Returns `corners` as shares of the original image, of which the input showed `window`."""
    start, end = window.astype(np.float64).reshape(2, 2)
    points = start + corners.reshape(-1, 2, 2) * (end - start)
    return np.sort(points, axis=1).reshape(-1, 4).clip(0, 1)


def _inside_image(found: Detections, window: Array) -> Detections:
    """Moves boxes as `_unframed` does, and drops those that lie in the padding."""
    found = found._replace(corners=_unframed(found.corners, window))
    return Detections(*(each[boxes.is_real(found.corners)] for each in found))


def _in_pixels(corners: Array, pixels: Array) -> dict[str, float]:
    top, left, bottom, right = (corners * (pixels.shape[:2] * 2)).round(2).tolist()
    return {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
