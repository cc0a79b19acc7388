"""Object detection."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar, Literal

from runner.config.settings import group, setting
from runner.config.types import Count, Fraction, Positive
from runner.data import boxes
from runner.data.classes import Classes
from runner.data.sources.base import Target
from runner.errors import listing
from runner.lazy import Array, Tensor, np, tf
from runner.net.shapes import Shape
from runner.report import marks
from runner.report.marks import Mark
from runner.tasks import overlap, precision
from runner.tasks.base import MOST_MISTAKES, TASKS, Finding, Task, one_hot
from runner.tasks.precision import Detections, Verdict
from runner.tasks.yolo import Grid, Scales, Truth

_VOC_ANCHORS = [[1.08, 1.19], [3.42, 4.41], [6.63, 11.38], [9.42, 5.11], [16.62, 10.52]]


@TASKS.register("detect")
class Detect(Task):
    """Boxes around objects, each with a class, learnt as in YOLOv2. Redmon and Farhadi 2017."""

    learns: ClassVar[Target] = "boxes"
    reduction: ClassVar[Literal["mean", "sum"]] = "sum"
    running_metric: ClassVar[str] = "recall"
    picture_folder: ClassVar[str] = "detect"

    num_cells: Count = setting(13, "The rows, and the columns, of the network's output.")
    anchors: tuple[tuple[Positive, Positive], ...] = setting(
        _VOC_ANCHORS, "The usual sizes of boxes, each as [width, height] in cells.", min_length=1
    )
    scales: Scales = group("The weights of the loss's terms.")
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

    def output_shape(self, classes: Classes) -> Shape:
        outputs = 5 + classes.count + self.background_class.offset
        return self.num_cells, self.num_cells, len(self.anchors) * outputs

    def shape_advice(self) -> str:
        return (
            "Make it square, set dataset.task.num_cells to its side, and give it 5 + classes "
            "channels for each of dataset.task.anchors."
        )

    def encode(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Truth:
        labels = tf.cast(targets[..., boxes.LABEL], tf.int32)
        labels = tf.where(self._is_object(targets), labels + self.background_class.offset, -1)
        count = outputs.shape[3] // len(self.anchors) - 5
        return self._grid.encode(targets, one_hot(labels, count, smoothing))

    def losses(self, outputs: Tensor, targets: Truth) -> Tensor:
        return self._grid.losses(outputs, targets, self.scales, self.train_iou_threshold)

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        truth = self.encode(outputs, targets, smoothing=0)
        found = self._grid.recall(outputs, truth, precision.THRESHOLD, self.score_threshold)
        return {"recall": found}

    def predict(self, outputs: Tensor) -> Tensor:
        """Returns [N, slots, 4 + classes]: the clipped corners, then each class's score."""
        corners, objectness, classes = self._grid.decode(outputs)
        return tf.concat([tf.clip_by_value(corners, 0, 1), objectness[..., None] * classes], 2)

    def judge(self, predictions: Array, targets: Array) -> Iterator[Verdict]:
        for slots, rows in zip(predictions, targets, strict=True):
            truth = rows[self._is_object(rows)]
            truth[:, boxes.LABEL] += self.background_class.offset
            found = self._detect(slots, self.eval_score_threshold, self.eval_max_boxes)
            yield precision.judge(found, truth)

    def score(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        return {"mAP": fmean(precision.average_precisions(verdicts).values() or [0])}

    def analyse(self, verdicts: Mapping[int, Verdict], classes: Classes) -> dict[str, Any]:
        outputs = range(classes.count + self.background_class.offset)
        names = list(map(str, self.names_of(outputs, classes)))
        faults = {index: self._faults(each, names) for index, each in verdicts.items()}
        worst = sorted(filter(faults.get, faults), key=lambda index: -len(faults[index]))
        by_class = precision.average_precisions(list(verdicts.values()))
        return {
            "classes": names,
            "per_class": list(map(by_class.get, outputs)),
            "mistakes": [
                {"index": index, "caption": listing(faults[index], 4)}
                for index in worst[:MOST_MISTAKES]
            ],
        }

    def present(
        self, predictions: Array, windows: Array, classes: Classes, read: Callable[[int], Array]
    ) -> Iterator[Finding]:
        for row, (slots, window) in enumerate(zip(predictions, windows, strict=True)):
            found, pixels = self._detect(slots, self.score_threshold, self.nms_max_boxes), read(row)
            labels, data, drawn = found.labels.tolist(), [], []
            details = labels, self.names_of(labels, classes), found.scores.tolist()
            for box, label, name, score in zip(_unframed(found, window), *details, strict=True):
                if boxes.is_real(box):  # One that lies in the padding is not.
                    data.append({"class": name, "score": round(score, 6), **_sides(box, pixels)})
                    drawn.append(Mark(box, label, f"{name} {score:.2f}"))
            yield Finding(data, marks.drawn(pixels, drawn))

    def parts_of(self, predictions: Array) -> list[Array]:
        return [predictions[..., :4], predictions[..., 4:]]

    def labels_in(self, target: Array) -> list[int]:
        return target[self._is_object(target), boxes.LABEL].astype(int).tolist()

    def outline(self, target: Array, classes: Classes) -> list[Mark]:
        outputs = [label + self.background_class.offset for label in self.labels_in(target)]
        names = map(str, self.names_of(outputs, classes))
        return list(map(Mark, target[self._is_object(target), :4], outputs, names))

    @property
    def _grid(self) -> Grid:
        return Grid(self.num_cells, self.anchors)

    def _is_object(self, rows: Array | Tensor) -> Array | Tensor:
        return boxes.is_real(rows) & (rows[..., boxes.LABEL] >= float(self.background_class.has))

    def _detect(self, slots: Array, least: float, most: int) -> Detections:
        """Keeps the slots whose best class scores at least `least`, and suppresses twins."""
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


def _sides(corners: Array, pixels: Array) -> dict[str, float]:
    top, left, bottom, right = (corners * (pixels.shape[:2] * 2)).round(2).tolist()
    return {"xmin": left, "ymin": top, "xmax": right, "ymax": bottom}
