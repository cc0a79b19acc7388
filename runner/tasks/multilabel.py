"""Classification with any number of labels for each image.

The loss is the sigmoid cross-entropy, averaged over the classes. A label smoothing of 0.1 makes its
targets 0.05 and 0.95. `macro_f1` is scikit-learn's with `zero_division=nan`, and training shows
`sample_f1`, the mean F1 of each image's labels.
"""

from __future__ import annotations

import base64
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, ClassVar, NamedTuple

from runner.config.settings import setting
from runner.data.classes import Classes
from runner.data.fields import LABEL_SET, NO_CLASS, NamedArrays
from runner.errors import UserError, listing
from runner.lazy import Array, Tensor, Tensors, np, tf
from runner.net.components.activations import Sigmoid, Softmax
from runner.net.network import Network
from runner.net.shapes import Shape
from runner.report.metrics import FRACTION, Scale
from runner.tasks import heads
from runner.tasks.base import MOST_MISTAKES, PROBABILITIES, TASKS, Answer, Task
from runner.tasks.measures.counts import Counts, macro, mean_or_zero
from runner.tasks.measures.intervals import Interval, bootstrap
from runner.tasks.measures.ranks import ScoreTable, average_precision
from runner.tasks.scores import ClassScore, as_columns

log = logging.getLogger(__name__)


class Verdict(NamedTuple):
    """One image's true labels, and its logits as float32 in base64, a sixth the size of a list."""

    labels: list[int]
    logits: str


@TASKS.register("multilabel")
class Multilabel(Task):
    """Any number of classes for each image, learnt by sigmoid cross-entropy on the logits."""

    learns: ClassVar[tuple[str, ...]] = (LABEL_SET,)
    score_scales: ClassVar[Mapping[str, Scale]] = {"mAP": FRACTION, "macro_f1": FRACTION}
    further_scales: ClassVar[Mapping[str, Scale]] = {"micro_f1": FRACTION}
    class_columns: ClassVar[tuple[str, str]] = ("AP", "images")
    running_scales: ClassVar[Mapping[str, Scale]] = {"sample_f1": FRACTION}
    running_metric: ClassVar[str] = "sample_f1"
    final_names: ClassVar[tuple[str, ...]] = (PROBABILITIES,)

    threshold: float = setting(
        0.5, "An image gets each label whose probability is above this.", gt=0, lt=1
    )

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        return {self.output: (classes.count + self.background_class.offset,)}

    def check_output(self, network: Network, name: str, wanted: Shape) -> None:
        super().check_output(network, name, wanted)
        if last := heads.ending_in(network, name, Sigmoid, Softmax):
            raise UserError(
                f"layer {last.name!r} gives probabilities, and multilabel needs logits, to which "
                "it applies a sigmoid itself. Remove that activation.",
                last.origin,
            )

    def shape_advice(self) -> str:
        return heads.SHAPE_ADVICE

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        """Returns the mean over the classes. Smoothing moves each target towards a half."""
        logits = outputs[self.output]
        truth = self._many_hot(fields, logits.shape[1])
        targets = truth + label_smoothing * (0.5 - truth)
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), axis=1)

    def divergence(self, outputs: Tensors, teacher: Tensors, temperature: float) -> Tensor:
        """The KL divergence of each class's softened probability, as a mean over the classes."""
        own, wanted = (each[self.output] / temperature for each in (outputs, teacher))
        entropy = partial(tf.nn.sigmoid_cross_entropy_with_logits, tf.sigmoid(wanted))
        return temperature**2 * tf.reduce_mean(entropy(own) - entropy(wanted), axis=1)

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        """Returns the F1 of each image's labels, which is 1 if it rightly gets none."""
        guesses = tf.cast(outputs[self.output] > self._least_logit, tf.float32)
        truth = self._many_hot(fields, guesses.shape[1])
        wrong, total = (tf.reduce_sum(x, axis=1) for x in (abs(guesses - truth), guesses + truth))
        return {"sample_f1": 1 - wrong / tf.maximum(total, 1)}

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Verdict]:
        rows = zip(self._labels(fields, np), self._logits(predictions), strict=True)
        return [
            Verdict(labels[labels >= 0].tolist(), base64.b64encode(logits.tobytes()).decode())
            for labels, logits in rows
        ]

    def score(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        logits, is_true = _unpacked(verdicts)
        return {
            "mAP": mean_or_zero(_precisions(logits, is_true)[:, 0]),
            "macro_f1": Counts.of_masks(is_true, logits > self._least_logit).macro_f1,
        }

    def further_metrics(self, verdicts: Sequence[Verdict], table: ScoreTable) -> dict[str, float]:
        logits, is_true = _unpacked(verdicts)
        return {"micro_f1": Counts.of_masks(is_true, logits > self._least_logit).micro_f1}

    def interval(self, verdicts: Sequence[Verdict]) -> Interval | None:
        logits, is_true = _unpacked(verdicts)
        return bootstrap(lambda x: macro(_precisions(logits, is_true, x)), len(logits), logits.size)

    def per_class(self, verdicts: Sequence[Verdict], classes: Classes) -> list[ClassScore]:
        logits, is_true = _unpacked(verdicts)
        values, counts = _precisions(logits, is_true)[:, 0].tolist(), is_true.sum(axis=0).tolist()
        rows = zip(self.class_names(classes), values, counts, strict=True)
        return [ClassScore(name, value if count else None, count) for name, value, count in rows]

    def note_caveats(self, verdicts: Sequence[Verdict], classes: Classes) -> None:
        if present := {label for labels, _ in verdicts for label in labels}:
            self.note_absent_classes("mAP is the mean", present, classes)
        else:
            log.warning(
                "no validation image has a label, so mAP is 0 whatever the network does. Check "
                "the labels of dataset.path.validate."
            )

    def analyse(self, verdicts: Mapping[int, Verdict], classes: Classes) -> dict[str, Any]:
        """A mistake's `confidence` is the probability of the surest of its wrong decisions."""
        indices, (logits, is_true) = list(verdicts), _unpacked(list(verdicts.values()))
        names = self.class_names(classes)
        is_wrong = (logits > self._least_logit) != is_true
        wrong = np.flatnonzero(is_wrong.any(axis=1))
        surest = {
            row: np.where(is_true[row], -logits[row], logits[row])[is_wrong[row]].max()
            for row in wrong.tolist()
        }
        return {
            **as_columns(self.per_class(list(verdicts.values()), classes)),
            "mistakes": [
                {
                    "index": indices[row],
                    "caption": _caption(names, is_true[row], is_wrong[row]),
                    "confidence": float(_sigmoid(surest[row])),
                }
                for row in sorted(surest, key=lambda row: -surest[row])[:MOST_MISTAKES]
            ],
        }

    def describe(
        self,
        predictions: NamedArrays,
        windows: Array,
        classes: Classes,
        read: Callable[[int], Array],
    ) -> Iterator[Answer]:
        """Yields each image's labels, the most probable first."""
        for logits in self._logits(predictions):
            chosen = np.argsort(-logits, kind="stable")[: (logits > self._least_logit).sum()]
            names = self.names_of(chosen.tolist(), classes)
            yield Answer(names, probabilities=_sigmoid(logits), guesses=len(names))

    def finalize(self, predictions: Tensors, window: Tensor, size: Tensor) -> dict[str, Tensor]:
        final = super().finalize(predictions, window, size)
        own = final.pop(self.output)
        return final | {PROBABILITIES: tf.sigmoid(own)}

    def from_final(self, final: NamedArrays, size: Sequence[int], classes: Classes) -> NamedArrays:
        predictions = super().from_final(final, size, classes)
        chances = predictions.pop(PROBABILITIES).astype(np.float64).clip(1e-300, 1 - 1e-15)
        return predictions | {self.output: np.log(chances / (1 - chances))}

    @property
    def _least_logit(self) -> float:
        return float(np.log(self.threshold / (1 - self.threshold)))

    def _logits(self, predictions: NamedArrays) -> Array:
        """Returns the logits as float32, with the least there is in place of a NaN."""
        logits = predictions[self.output].astype("<f4")
        return np.where(np.isnan(logits), -np.inf, logits)

    def _labels(self, fields: Tensors, library: Any) -> Tensor:
        """Returns the padded labels, numbered as the outputs are. `library` is np or tf."""
        labels = fields[LABEL_SET]
        return library.where(labels >= 0, labels + self.background_class.offset, NO_CLASS)

    def _many_hot(self, fields: Tensors, count: int) -> Tensor:
        """Returns [N, `count`], with 1 for each class that an example has and 0 for the rest."""
        return tf.minimum(tf.reduce_sum(tf.one_hot(self._labels(fields, tf), count), axis=1), 1)


def _unpacked(verdicts: Sequence[Verdict]) -> tuple[Array, Array]:
    """Returns the logits, and whether each label is true, both as [examples, classes]."""
    shape = len(verdicts), len(base64.b64decode(verdicts[0][1])) // 4
    logits, is_true = np.empty(shape, np.float32), np.zeros(shape, bool)
    for row, (labels, packed) in enumerate(verdicts):
        logits[row], is_true[row, labels] = np.frombuffer(base64.b64decode(packed), "<f4"), True
    return logits, is_true


def _precisions(logits: Array, is_true: Array, weights: Array | None = None) -> Array:
    """Returns the average precisions as [classes, samples]. Without `weights`, there is one."""
    weights = np.ones((len(logits), 1), np.uint8) if weights is None else weights
    columns = zip(logits.T, is_true.T, strict=True)
    return np.array([average_precision(a.copy(), b.copy(), weights) for a, b in columns])


def _sigmoid(logits: Array) -> Array:
    return np.exp(-np.logaddexp(0, -np.asarray(logits, np.float64)))


def _caption(names: Sequence[str], is_true: Array, is_wrong: Array) -> str:
    missed = [f"missed {name}" for name in compress(names, is_wrong & is_true)]
    false = [f"a false {name}" for name in compress(names, is_wrong & ~is_true)]
    return listing(missed + false, 4)
