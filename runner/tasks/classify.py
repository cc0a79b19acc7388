"""Image classification."""

from __future__ import annotations

import logging
from collections.abc import Sequence

from runner.data.batches import Batch
from runner.data.classes import Classes
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf
from runner.net.network import Network
from runner.net.shapes import show
from runner.tasks.base import TASKS, Scorer, Scores, Task

log = logging.getLogger(__name__)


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

    def scorer(self) -> Scorer:
        return _TopK(self.background_class.offset)

    def describe(self, predictions: Array, classes: Classes) -> Sequence[str | int]:
        names = ("background",) * self.background_class.use + classes.names if classes.names else ()
        return [names[i] if i < len(names) else i for i in predictions.argmax(axis=1).tolist()]


class _TopK:
    """Credits 1 above the k-th best score, and 1/t for being one of t classes level with it."""

    def __init__(self, offset: int) -> None:
        self._offset = offset
        self._credits: dict[int, list[Array]] = {1: [], 5: []}

    def add(self, predictions: Array, labels: Array) -> None:
        labels = labels + self._offset
        own = np.take_along_axis(predictions, labels.clip(0)[:, None], axis=1)
        ranked = np.sort(predictions, axis=1)
        for k, credits in self._credits.items():
            bar = ranked[:, [-k]] if k < ranked.shape[1] else np.full_like(own, -np.inf)
            level = np.maximum((predictions == bar).sum(axis=1, keepdims=True), 1)
            credits.append(((own > bar) + (own == bar) / level)[:, 0] * (labels >= 0))

    def scores(self) -> Scores:
        credits = {f"top{k}": np.concatenate(each) for k, each in self._credits.items()}
        return Scores(
            {name: float(each.mean()) for name, each in credits.items()}, len(credits["top1"])
        )
