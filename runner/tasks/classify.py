"""Image classification."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from runner.data.classes import Classes
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf
from runner.net.network import Network
from runner.net.shapes import Shape
from runner.tasks.base import MOST_MISTAKES, TASKS, Task, one_hot

log = logging.getLogger(__name__)


@TASKS.register("classify")
class Classify(Task):
    """One class for each image, learnt by softmax cross-entropy on the network's logits."""

    def output_shape(self, classes: Classes) -> Shape:
        return (classes.count + self.background_class.offset,)

    def check(self, network: Network, classes: Classes) -> None:
        try:
            super().check(network, classes)
        except UserError as error:
            shape = network.shapes[network.output.name]
            if len(shape) != 1 or shape < self.output_shape(classes):
                raise
            log.warning("%s", error)  # Outputs to spare do no harm.

    def shape_advice(self) -> str:
        return "End in num_outputs: $(dataset.task.num_classes), flattened or squeezed."

    def encode(self, outputs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
        return one_hot(targets + self.background_class.offset, outputs.shape[1], smoothing)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # TensorFlow's fused op would have a wrong gradient for an example of no class.
        return -tf.reduce_sum(targets * tf.nn.log_softmax(outputs), axis=1)

    def metrics(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"accuracy": tf.equal(tf.argmax(outputs, 1), targets + self.background_class.offset)}

    def judge(self, predictions: Array, targets: Array) -> Sequence[Any]:
        labels = targets + self.background_class.offset
        credits = (_credits(predictions, labels, k).tolist() for k in (1, 5))
        own = np.take_along_axis(predictions, labels.clip(0)[:, None], axis=1)[:, 0]
        shortfalls = np.nan_to_num(predictions.max(1) - own)
        details = (each.tolist() for each in (labels, predictions.argmax(1), shortfalls))
        return list(zip(*credits, *details, strict=True))

    def score(self, verdicts: Sequence[Any]) -> dict[str, float]:
        top1, top5, *_ = np.mean(verdicts, axis=0).tolist()
        return {"top1": top1, "top5": top5}

    def analyse(self, verdicts: Mapping[int, Any], classes: Classes) -> dict[str, Any]:
        known = {index: each for index, each in verdicts.items() if each[2] >= 0}
        confusion = Counter((label, guess) for _, _, label, guess, _ in known.values())
        count = max(classes.count + self.background_class.offset, *(1 + g for _, g in confusion), 0)
        names, credits = list(map(str, self.names_of(range(count), classes))), defaultdict(list)
        for top1, _, label, *_ in known.values():
            credits[label].append(top1)
        worst = sorted((i for i in known if known[i][4]), key=lambda i: -known[i][4])
        return {
            "classes": names,
            "per_class": [
                fmean(credits[each]) if each in credits else None for each in range(count)
            ],
            "confusion": [[*pair, total] for pair, total in sorted(confusion.items())],
            "mistakes": [
                {"index": i, "caption": f"{names[known[i][2]]}, taken for {names[known[i][3]]}"}
                for i in worst[:MOST_MISTAKES]
            ],
        }

    def describe(self, predictions: Array, classes: Classes) -> Sequence[str | int]:
        return self.names_of(predictions.argmax(axis=1).tolist(), classes)


def _credits(predictions: Array, labels: Array, k: int) -> Array:
    """Credits 1 above the k-th best score, and 1/t for being one of t classes level with it."""
    own = np.take_along_axis(predictions, labels.clip(0)[:, None], axis=1)
    bar = np.sort(predictions)[:, [-k]] if k < predictions.shape[1] else np.full_like(own, -np.inf)
    level = np.maximum((predictions == bar).sum(axis=1, keepdims=True), 1)
    return ((own > bar) + (own == bar) / level)[:, 0] * (labels >= 0)
