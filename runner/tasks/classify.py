"""Image classification."""

from __future__ import annotations

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from runner.data.batches import Batch
from runner.data.classes import Classes
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf
from runner.net.network import Network
from runner.net.shapes import show
from runner.tasks.base import TASKS, Task

log = logging.getLogger(__name__)

_MOST_MISTAKES = 24


@TASKS.register("classify")
class Classify(Task):
    """One class for each image, learnt by softmax cross-entropy on the network's logits."""

    def check(self, network: Network, classes: Classes) -> None:
        last, wanted = network.output, classes.count + self.background_class.offset
        shape = network.shapes[last.name]
        message = (
            f"layer {last.name!r} gives {show(shape)}, and {wanted} classes need N x {wanted}. "
            "End in num_outputs: $(dataset.task.num_classes), flattened or squeezed."
        )
        if len(shape) != 1 or shape[0] < wanted:
            raise UserError(message, last.origin)
        if shape[0] > wanted:
            log.warning("%s: %s", last.origin, message)

    def loss(self, outputs: Tensor, batch: Batch, *, label_smoothing: float) -> Tensor:
        targets = tf.one_hot(batch.labels + self.background_class.offset, outputs.shape[1])
        targets += label_smoothing * (tf.reduce_mean(targets, 1, keepdims=True) - targets)
        # TensorFlow's fused op would have a wrong gradient for an example of no class.
        losses = -tf.reduce_sum(targets * tf.nn.log_softmax(outputs), axis=1)
        return tf.reduce_mean(losses * batch.weights)

    def metrics(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        hits = tf.equal(tf.argmax(outputs, 1), batch.labels + self.background_class.offset)
        return {"accuracy": tf.reduce_mean(tf.cast(hits, tf.float32) * batch.weights)}

    def judge(self, predictions: Array, labels: Array) -> Sequence[Any]:
        labels = labels + self.background_class.offset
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
        names, credits = list(map(str, self._names(range(count), classes))), defaultdict(list)
        for top1, _, label, *_ in known.values():
            credits[label].append(top1)
        worst = sorted((i for i in known if known[i][4]), key=lambda i: -known[i][4])[
            :_MOST_MISTAKES
        ]
        return {
            "classes": names,
            "per_class": [
                fmean(credits[each]) if each in credits else None for each in range(count)
            ],
            "confusion": [[*pair, total] for pair, total in sorted(confusion.items())],
            "mistakes": [
                {"index": i, "caption": f"{names[known[i][2]]}, taken for {names[known[i][3]]}"}
                for i in worst
            ],
        }

    def describe(self, predictions: Array, classes: Classes) -> Sequence[str | int]:
        return self._names(predictions.argmax(axis=1).tolist(), classes)

    def _names(self, outputs: Iterable[int], classes: Classes) -> list[str | int]:
        names = ("background",) * self.background_class.use + classes.names if classes.names else ()
        return [names[i] if i < len(names) else i for i in outputs]


def _credits(predictions: Array, labels: Array, k: int) -> Array:
    """Credits 1 above the k-th best score, and 1/t for being one of t classes level with it."""
    own = np.take_along_axis(predictions, labels.clip(0)[:, None], axis=1)
    bar = np.sort(predictions)[:, [-k]] if k < predictions.shape[1] else np.full_like(own, -np.inf)
    level = np.maximum((predictions == bar).sum(axis=1, keepdims=True), 1)
    return ((own > bar) + (own == bar) / level)[:, 0] * (labels >= 0)
