"""Image classification."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any, ClassVar, NamedTuple

from runner.data.classes import Classes
from runner.data.fields import LABELS, NamedArrays
from runner.errors import UserError
from runner.lazy import Array, Tensor, Tensors, np, tf
from runner.net.components.activations import Softmax
from runner.net.network import Network
from runner.net.shapes import Shape
from runner.report.metrics import FRACTION, Scale
from runner.tasks import heads
from runner.tasks.base import MOST_MISTAKES, PROBABILITIES, TASKS, Answer, Task, one_hot
from runner.tasks.measures.counts import Counts
from runner.tasks.measures.intervals import Interval, wilson
from runner.tasks.measures.ranks import ScoreTable
from runner.tasks.scores import ClassScore, as_columns

log = logging.getLogger(__name__)

_LEAST = -1e38
"""Stands for the logarithm of 0, which JSON lacks."""


class Verdict(NamedTuple):
    """How one image fared.

    Attributes:
        top1: Its credit, from 0 to 1. So is `top5`.
        guess: The predicted class, or -1 if a logit is NaN.
        log_probability: That of the true `label`.
        confidence: The probability of the `guess`.
    """

    top1: float
    top5: float
    label: int
    guess: int
    log_probability: float
    confidence: float


@TASKS.register("classify")
class Classify(Task):
    """One class for each image, learnt by softmax cross-entropy on the network's logits.

    Attributes:
        ends_in_softmax: Whether the network gives probabilities in place of logits.
    """

    score_scales: ClassVar[Mapping[str, Scale]] = {"top1": FRACTION, "top5": FRACTION}
    further_scales: ClassVar[Mapping[str, Scale]] = {
        "balanced_accuracy": FRACTION,
        "macro_f1": FRACTION,
        "auc": Scale(higher_is_better=True, percentage=False),
    }
    class_columns: ClassVar[tuple[str, str]] = ("recall", "images")
    running_scales: ClassVar[Mapping[str, Scale]] = {"accuracy": FRACTION}
    final_names: ClassVar[tuple[str, ...]] = (PROBABILITIES,)

    ends_in_softmax = False

    def for_network(self, network: Network) -> Task:
        last = heads.ending_in(network, self.output, Softmax)
        return self.changed(output=self.output, ends_in_softmax=last is not None)

    def output_shapes(self, classes: Classes) -> Mapping[str, Shape]:
        return {self.output: (classes.count + self.background_class.offset,)}

    def check_output(self, network: Network, name: str, wanted: Shape) -> None:
        try:
            super().check_output(network, name, wanted)
        except UserError as error:
            shape = network.output_shape(name)
            if len(shape) != 1 or shape < wanted:
                raise
            log.warning("%s", error)  # More outputs than classes do no harm.

    def shape_advice(self) -> str:
        return heads.SHAPE_ADVICE

    def losses(self, outputs: Tensors, fields: Tensors, label_smoothing: float) -> Tensor:
        logits = outputs[self.output]
        shares = one_hot(self._labels(fields), logits.shape[1], label_smoothing)
        # TensorFlow's fused op would have a wrong gradient for an example of no class.
        return -tf.reduce_sum(shares * tf.nn.log_softmax(logits), axis=1)

    def divergence(self, outputs: Tensors, teacher: Tensors, temperature: float) -> Tensor:
        """The KL divergence of softened probabilities. Scaled so, its gradient keeps its size."""
        own, wanted = (tf.nn.log_softmax(x[self.output] / temperature) for x in (outputs, teacher))
        return temperature**2 * tf.reduce_sum(tf.exp(wanted) * (wanted - own), axis=1)

    def running_metrics(self, outputs: Tensors, fields: Tensors) -> dict[str, Tensor]:
        return {"accuracy": tf.equal(tf.argmax(outputs[self.output], 1), self._labels(fields))}

    def judge(self, predictions: NamedArrays, fields: NamedArrays) -> list[Verdict]:
        logits, labels = predictions[self.output], self._labels(fields)
        credits = (_credits(logits, labels, k) for k in (1, 5))
        logs = self._log_probabilities(predictions)
        own = np.take_along_axis(logs, labels.clip(0)[:, None], axis=1)[:, 0]
        columns = *credits, labels, _guesses(logits), own, np.exp(logs.max(axis=1))
        return list(map(Verdict, *(each.tolist() for each in columns)))

    def score(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        top1, top5, *_ = np.mean(verdicts, axis=0).tolist()
        return {"top1": top1, "top5": top5}

    def class_scores(self, predictions: NamedArrays) -> Array:
        return self._log_probabilities(predictions)

    def further_metrics(self, verdicts: Sequence[Verdict], table: ScoreTable) -> dict[str, float]:
        _, _, labels, guesses, own, _ = zip(*verdicts, strict=True)
        counts = Counts.of_labels(labels, guesses)
        metrics = {"balanced_accuracy": counts.balanced_accuracy, "macro_f1": counts.macro_f1}
        auc = table.auc(np.array(labels), np.array(own, np.float32))
        return metrics if auc is None else metrics | {"auc": auc}

    def interval(self, verdicts: Sequence[Verdict]) -> Interval:
        return wilson(self.score(verdicts)["top1"], len(verdicts))

    def per_class(self, verdicts: Sequence[Verdict], classes: Classes) -> list[ClassScore]:
        credits = defaultdict(list)
        for top1, _, label, *_ in verdicts:
            credits[label].append(top1)
        names = self.class_names(classes, at_least=1 + max(each[3] for each in verdicts))
        return [
            ClassScore(name, fmean(credits[k]) if credits[k] else None, len(credits[k]))
            for k, name in enumerate(names)
        ]

    def trivial_metrics(self, classes: Classes) -> tuple[str, ...]:
        return ("top5",) if classes.count + self.background_class.offset <= 5 else ()

    def note_caveats(self, verdicts: Sequence[Verdict], classes: Classes) -> None:
        present = {label for _, _, label, *_ in verdicts}
        self.note_absent_classes("balanced_accuracy and auc are means", present, classes)
        if self.ends_in_softmax:
            log.warning(
                "the network ends in a softmax, and the loss applies another, so the loss is too "
                "high and training is slow. Remove the network's."
            )
        if count := sum(label < 0 for _, _, label, *_ in verdicts):
            log.warning(
                "%d of the %d validation images have label 0, the background, which the model has "
                "no output for, so they count as wrong. Check dataset.task.background_class.",
                *(count, len(verdicts)),
            )

    def analyse(self, verdicts: Mapping[int, Verdict], classes: Classes) -> dict[str, Any]:
        """The `mistakes` are those with the surest wrong guesses."""
        columns = as_columns(self.per_class(list(verdicts.values()), classes))
        named, names = {k: Verdict(*each) for k, each in verdicts.items()}, columns["classes"]
        known = {index: each for index, each in named.items() if each.label >= 0}
        confusion = Counter((each.label, each.guess) for each in known.values() if each.guess >= 0)
        wrong = [(index, each) for index, each in known.items() if each.guess != each.label]
        wrong.sort(key=lambda pair: (-pair[1].confidence, pair[1].log_probability))
        return {
            **columns,
            "confusion": [[*pair, total] for pair, total in sorted(confusion.items())],
            "mistakes": [
                {"index": index, "caption": _caption(names, each), "confidence": each.confidence}
                for index, each in wrong[:MOST_MISTAKES]
            ],
        }

    def describe(
        self,
        predictions: NamedArrays,
        windows: Array,
        classes: Classes,
        read: Callable[[int], Array],
    ) -> Iterator[Answer]:
        guesses, logs = _guesses(predictions[self.output]), self._log_probabilities(predictions)
        for guess, chances in zip(guesses.tolist(), np.exp(logs, dtype=np.float64), strict=True):
            name = self.names_of([guess], classes)[0] if guess >= 0 else None
            yield Answer(name, probabilities=chances if guess >= 0 else chances * np.nan)

    def finalize(self, predictions: Tensors, window: Tensor, size: Tensor) -> dict[str, Tensor]:
        final = super().finalize(predictions, window, size)
        own = final.pop(self.output)
        return final | {PROBABILITIES: own if self.ends_in_softmax else tf.nn.softmax(own)}

    def from_final(self, final: NamedArrays, size: Sequence[int], classes: Classes) -> NamedArrays:
        predictions = super().from_final(final, size, classes)
        own = predictions.pop(PROBABILITIES)
        logits = np.log(np.maximum(own, np.finfo(np.float32).smallest_subnormal))
        return predictions | {self.output: own if self.ends_in_softmax else logits}

    def _log_probabilities(self, predictions: NamedArrays) -> Array:
        """Returns [N, outputs] as float32. An example with a NaN has no chance of any class.

        Unlike probabilities, their logarithms still tell very sure guesses apart in float32.
        """
        logits = predictions[self.output].astype(np.float64)
        with np.errstate(all="ignore"):
            if self.ends_in_softmax:
                logits = np.log(logits)
            elif _look_like_probabilities(logits):
                log.warning(
                    "the network's outputs look like probabilities, and are taken for logits, so "
                    "the loss, auc and probabilities may be wrong. End it before its softmax."
                )
            logits -= logits.max(axis=1, keepdims=True)
            logs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
            return np.nan_to_num(logs.astype(np.float32), nan=_LEAST, neginf=_LEAST)

    def _labels(self, fields: Tensors) -> Tensor:
        """Returns the true labels, numbered as the network's outputs are."""
        return fields[LABELS] + self.background_class.offset


def _guesses(logits: Array) -> Array:
    """Returns each example's best class, or -1 if a logit is NaN, which `argmax` would pick."""
    return np.where(np.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))


def _look_like_probabilities(outputs: Array) -> bool:
    """Tells whether a batch seems to have gone through a softmax that `heads` cannot see."""
    are_shares = (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, rtol=0, atol=1e-5)
    return bool(are_shares and (outputs % 1).any())


def _caption(names: Sequence[str], verdict: Verdict) -> str:
    label, guess = verdict.label, verdict.guess
    return f"{names[label]}, " + (f"taken for {names[guess]}" if guess >= 0 else "with NaN outputs")


def _credits(predictions: Array, labels: Array, k: int) -> Array:
    """Returns how far each example's label counts as being in the top `k`, from 0 to 1.

    It gets 1 if its score is above the k-th best, and 1/t if it is one of t classes level with it.
    It gets 0 if it has no class or if any of its scores is NaN.
    """
    own = np.take_along_axis(predictions, labels.clip(0)[:, None], axis=1)
    bar = np.sort(predictions)[:, [-k]] if k < predictions.shape[1] else np.full_like(own, -np.inf)
    level = np.maximum((predictions == bar).sum(axis=1, keepdims=True), 1)
    return ((own > bar) + (own == bar) / level)[:, 0] * (labels >= 0) * (_guesses(predictions) >= 0)
