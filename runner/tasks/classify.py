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
from runner.net.network import Network
from runner.net.shapes import Shape
from runner.report.metrics import FRACTION, Scale
from runner.tasks import heads
from runner.tasks.base import MOST_MISTAKES, TASKS, Answer, Task, one_hot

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
    """One class for each image, learnt by softmax cross-entropy on the network's logits."""

    score_scales: ClassVar[Mapping[str, Scale]] = {"top1": FRACTION, "top5": FRACTION}
    running_scales: ClassVar[Mapping[str, Scale]] = {"accuracy": FRACTION}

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

    def trivial_metrics(self, classes: Classes) -> tuple[str, ...]:
        return ("top5",) if classes.count + self.background_class.offset <= 5 else ()

    def note_caveats(self, verdicts: Sequence[Any], classes: Classes) -> None:
        if count := sum(label < 0 for _, _, label, *_ in verdicts):
            log.warning(
                "%d of the %d validation images have label 0, the background, which the model has "
                "no output for, so they count as wrong. Check dataset.task.background_class.",
                *(count, len(verdicts)),
            )

    def analyse(self, verdicts: Mapping[int, Verdict], classes: Classes) -> dict[str, Any]:
        """The `mistakes` are those with the surest wrong guesses."""
        named = {index: Verdict(*each) for index, each in verdicts.items()}
        known = {index: each for index, each in named.items() if each.label >= 0}
        confusion = Counter((each.label, each.guess) for each in known.values() if each.guess >= 0)
        count = max(classes.count + self.background_class.offset, *(1 + g for _, g in confusion), 0)
        names, credits = list(map(str, self.names_of(range(count), classes))), defaultdict(list)
        for each in known.values():
            credits[each.label].append(each.top1)
        wrong = [(index, each) for index, each in known.items() if each.guess != each.label]
        wrong.sort(key=lambda pair: (-pair[1].confidence, pair[1].log_probability))
        return {
            "classes": names,
            "per_class": [fmean(credits[k]) if credits[k] else None for k in range(count)],
            "counts": [len(credits[k]) for k in range(count)],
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
        for guess in _guesses(predictions[self.output]).tolist():
            yield Answer(self.names_of([guess], classes)[0] if guess >= 0 else None)

    def _log_probabilities(self, predictions: NamedArrays) -> Array:
        """Returns [N, outputs] as float32. An example with a NaN has no chance of any class.

        Unlike probabilities, their logarithms still tell very sure guesses apart in float32.
        """
        logits = predictions[self.output].astype(np.float64)
        with np.errstate(all="ignore"):
            logits -= logits.max(axis=1, keepdims=True)
            logs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
            return np.nan_to_num(logs.astype(np.float32), nan=_LEAST, neginf=_LEAST)

    def _labels(self, fields: Tensors) -> Tensor:
        """Returns the true labels, numbered as the network's outputs are."""
        return fields[LABELS] + self.background_class.offset


def _guesses(logits: Array) -> Array:
    """Returns each example's best class, or -1 if a logit is NaN, which `argmax` would pick."""
    return np.where(np.isnan(logits).any(axis=1), -1, logits.argmax(axis=1))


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
