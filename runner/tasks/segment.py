"""Semantic segmentation: a class for each pixel.

The network gives a map of logits that spans its input, at any resolution. It is resized bilinearly:
to the input's size for the loss, and to each image's own size for all else.
"""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

from runner.config.settings import setting
from runner.config.types import Fraction, NonNegative
from runner.data import masks
from runner.data.classes import Classes
from runner.data.fields import MASK, WINDOW, NamedArrays, as_stored
from runner.errors import UserError
from runner.lazy import Array, Tensor, Tensors, np, tf
from runner.net.network import Network
from runner.net.shapes import Shape
from runner.report import marks
from runner.report.marks import Overlay
from runner.report.metrics import FRACTION, Scale
from runner.tasks import logit_maps
from runner.tasks.base import MOST_MISTAKES, TASKS, Answer, Task
from runner.tasks.measures import pixels
from runner.tasks.measures.counts import mean_or_zero
from runner.tasks.measures.intervals import Interval, bootstrap
from runner.tasks.measures.pixels import Confusion
from runner.tasks.measures.ranks import ScoreTable
from runner.tasks.scores import ClassScore, as_columns

log = logging.getLogger(__name__)

_FINAL = "mask"
_ROUNDING = 1e-4


@TASKS.register("segment")
class Segment(Task):
    """A class for each pixel, learnt by cross-entropy and a Dice loss. Milletari et al. 2016."""

    learns: ClassVar[tuple[str, ...]] = (MASK,)
    score_scales: ClassVar[Mapping[str, Scale]] = {"mIoU": FRACTION}
    further_scales: ClassVar[Mapping[str, Scale]] = {"pixel_accuracy": FRACTION}
    class_columns: ClassVar[tuple[str, str]] = ("IoU", "pixels")
    lists_every_class: ClassVar[bool] = True
    running_scales: ClassVar[Mapping[str, Scale]] = {"accuracy": FRACTION}
    picture_folders: ClassVar[tuple[str, ...]] = ("masks", "overlays")
    final_names: ClassVar[tuple[str, ...]] = (_FINAL,)

    balance: Fraction = setting(
        0.5, "A pixel's cross-entropy is divided by its class's area in the image, to this power."
    )
    dice: NonNegative = setting(1, "The weight of the Dice loss.")

    def check_together(self) -> None:
        if self.background_class.has or self.background_class.use:
            raise UserError(
                "in masks, the background is a class like any other. Set "
                "dataset.task.background_class to null.",
                self.origin("background_class"),
            )

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        return {self.output: (*self.input_size, classes.count)}

    def check_output(self, network: Network, name: str, wanted: Shape) -> None:
        shape = network.output_shape(name) if name in network.outputs else ()
        is_map = len(shape) == len(wanted)
        super().check_output(network, name, (*shape[:2], wanted[2]) if is_map else wanted)

    def shape_advice(self) -> str:
        return (
            "End in a map of any size with num_outputs: $(dataset.task.num_classes), as "
            "segmenter.yaml does."
        )

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        logits = logit_maps.resized(outputs[self.output], self.input_size)
        count, labels = logits.shape[1], tf.cast(fields[MASK], tf.float32)[:, None]
        wanted = tf.cast(tf.equal(labels, np.arange(count, dtype="f4")[:, None, None]), tf.float32)
        # TensorFlow's softmax is slow for a short last axis, so it is written out.
        logits -= tf.stop_gradient(tf.reduce_max(logits, 1, keepdims=True))
        powers = tf.exp(logits)
        sums = tf.reduce_sum(powers, 1, keepdims=True)
        if label_smoothing:
            logits += label_smoothing * (tf.reduce_mean(logits, 1, keepdims=True) - logits)
        areas, entropies = _total(wanted), _total(wanted * (tf.math.log(sums) - logits))
        chances = powers * (tf.cast(labels >= 0, tf.float32) / sums)
        dices = 1 - 2 * _total(chances * wanted) / tf.maximum(_total(chances) + areas, 1)
        is_present = tf.cast(areas > 0, tf.float32)
        weights = is_present * tf.maximum(areas, 1) ** (1 - self.balance)
        entropy = _weighted_mean(entropies / tf.maximum(areas, 1), weights)
        return entropy + self.dice * _weighted_mean(dices, is_present)

    def divergence(self, outputs: Tensors, teacher: Tensors, temperature: float) -> Tensor:
        own, wanted = (tf.nn.log_softmax(x[self.output] / temperature) for x in (outputs, teacher))
        by_pixel = tf.reduce_sum(tf.exp(wanted) * (wanted - own), 3)
        return temperature**2 * tf.reduce_mean(by_pixel, [1, 2])

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        """Gives the accuracy on one pixel for each cell of the output, which is quick."""
        logits, labels = outputs[self.output], tf.cast(fields[MASK], tf.float32)
        for axis in (1, 2):
            places = (np.arange(logits.shape[axis]) + 0.5) * labels.shape[axis] / logits.shape[axis]
            labels = tf.gather(labels, places.astype(np.int64), axis=axis)
        is_right = tf.equal(tf.cast(tf.argmax(logits, 3), tf.float32), labels)
        right, counted = (_total(tf.cast(each, tf.float32)) for each in (is_right, labels >= 0))
        return {"accuracy": 1 - (counted - right) / tf.maximum(counted, 1)}

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Confusion]:
        windows = fields[WINDOW]
        starts, ends = np.sort(windows.reshape(-1, 2, 2), axis=1).transpose(1, 0, 2)
        if (starts > _ROUNDING).any() or (ends < 1 - _ROUNDING).any():
            log.warning(
                "dataset.task.preprocess.validate cuts off parts of images, which mIoU still "
                "counts: they get the class of the nearest pixel seen. Use resize or letterbox.",
                extra={"once": True},
            )
        verdicts = []
        stored = fields[as_stored(MASK)]
        for found, window, mask in zip(predictions[self.output], windows, stored, strict=True):
            true, is_final = masks.decode(mask), found.ndim == 2
            labels = found if is_final else logit_maps.labels(found, window, true.shape)
            verdicts.append(pixels.confusion(true, labels))
        return verdicts

    def score(self, verdicts: Sequence[Confusion]) -> dict[str, float]:
        return {"mIoU": mean_or_zero(pixels.ious(verdicts))}

    def further_metrics(self, verdicts: Sequence[Confusion], table: ScoreTable) -> dict[str, float]:
        counts = pixels.counts(verdicts)
        return {"pixel_accuracy": float(counts.right.sum() / max(counts.true.sum(), 1))}

    def interval(self, verdicts: Sequence[Confusion]) -> Interval | None:
        cost = sum(map(len, verdicts))
        return bootstrap(partial(pixels.sampled_means, verdicts), len(verdicts), cost)

    def per_class(self, verdicts: Sequence[Confusion], classes: Classes) -> list[ClassScore]:
        values = pixels.ious(verdicts).tolist()
        areas = dict(enumerate(pixels.counts(verdicts).true.tolist()))
        return [
            ClassScore(name, values[label] if areas.get(label) else None, areas.get(label, 0))
            for label, name in enumerate(self.class_names(classes))
        ]

    def note_caveats(self, verdicts: Sequence[Confusion], classes: Classes) -> None:
        if present := {true for each in verdicts for true, _, _ in each}:
            self.note_absent_classes("mIoU is the mean", present, classes)
        else:
            log.warning(
                "every pixel of the validation masks is ignored, so mIoU is 0 whatever the network "
                "does. Check the masks of dataset.path.validate."
            )

    def analyse(self, verdicts: Mapping[int, Confusion], classes: Classes) -> dict[str, Any]:
        names, whole = self.class_names(classes), Counter[tuple[int, int]]()
        for each in verdicts.values():
            whole.update({(true, guess): count for true, guess, count in each})
        wrong = {index: pixels.share_wrong(each) for index, each in verdicts.items()}
        worst = sorted(filter(wrong.get, wrong), key=wrong.__getitem__, reverse=True)

        def caption(index: int) -> str:
            true, guess, _ = max((x for x in verdicts[index] if x[0] != x[1]), key=lambda x: x[2])
            return f"{wrong[index]:.0%} wrong, above all {names[true]} taken for {names[guess]}"

        return {
            **as_columns(self.per_class(list(verdicts.values()), classes)),
            "confusion": [[*pair, count] for pair, count in sorted(whole.items())],
            "mistakes": [{"index": k, "caption": caption(k)} for k in worst[:MOST_MISTAKES]],
        }

    def describe(
        self,
        predictions: NamedArrays,
        windows: Array,
        classes: Classes,
        read: Callable[[int], Array],
    ) -> Iterator[Answer]:
        """Gives the share of the image that each class covers, the mask, and an overlay."""
        names = self.class_names(classes)
        for row, (logits, window) in enumerate(zip(predictions[self.output], windows, strict=True)):
            image = read(row)
            labels = logit_maps.labels(logits, window, image.shape[:2])
            areas, shares = np.bincount(labels.ravel()), dict[str, float]()
            for label in np.argsort(-areas, kind="stable")[: np.count_nonzero(areas)]:
                share = shares.get(names[label], 0) + float(areas[label] / labels.size)
                shares[names[label]] = round(share, 6)
            overlay = Overlay.of_regions(labels, dict(enumerate(names)))
            mask = labels.astype(np.uint8 if len(names) < 256 else np.uint16)
            yield Answer(shares, (mask, marks.drawn(overlay.tinted(image), overlay.marks)))

    def finalize(self, predictions: Tensors, window: Tensor, size: Tensor) -> dict[str, Tensor]:
        """Gives the mask that `describe` does, as int32 [height, width]."""
        final = super().finalize(predictions, window, size)
        mask = logit_maps.labels_in_graph(final.pop(self.output), window, size)
        return final | {_FINAL: mask}

    def from_final(self, final: NamedArrays, size: Sequence[int], classes: Classes) -> NamedArrays:
        """`judge` takes the labels in place of logits."""
        others = dict(final)
        labels = others.pop(_FINAL)
        return super().from_final(others | {self.output: labels}, size, classes)


def _total(maps: Tensor) -> Tensor:
    """Sums over the last two axes."""
    return tf.reduce_sum(maps, [-2, -1])


def _weighted_mean(by_class: Tensor, weights: Tensor) -> Tensor:
    """Averages [N, classes] over the classes. Each of the `weights` is 0, or at least 1."""
    return tf.reduce_sum(weights * by_class, 1) / tf.maximum(tf.reduce_sum(weights, 1), 1)
