"""`train.balance`: giving classes of unequal size an equal say in training.

With one label for each image, `weights` gives scikit-learn's `balanced` weights. `sampling` draws
the classes equally often, so an epoch repeats examples of small classes and omits some of large.
"""

from __future__ import annotations

from dataclasses import dataclass

from runner.lazy import Array, Tensor, Tensors, np, tf


@dataclass(frozen=True)
class Balance:
    """How much each example counts, so that all classes together count alike.

    An example counts by the inverse of its class's size, and the mean over the data is 1. One with
    several labels goes by the rarest, and those with none are a class of their own.

    Attributes:
        field: The name of the field that has the labels.
        by_label: The weight of an example without labels, and then that of each label from 0.
        by_example: The weight of each training example.
    """

    field: str
    by_label: Array
    by_example: Array

    @classmethod
    def of(cls, field: str, label_sets: Array) -> Balance:
        """Counts the `label_sets` of all training examples: [N, most], padded with NO_CLASS."""
        is_label = label_sets >= 0
        is_bare = ~is_label.any(axis=1)
        counts = np.array([is_bare.sum(), *np.bincount(label_sets[is_label])])
        by_label = 1 / counts.clip(1)
        rarest = (by_label[label_sets + 1] * is_label).max(axis=1, initial=0)
        by_example = np.where(is_bare, by_label[0], rarest)
        return cls(field, by_label / by_example.mean(), by_example / by_example.mean())

    def weights(self, fields: Tensors) -> Tensor:
        """Returns `by_example` for a batch, as float32 [N]."""
        labels, table = fields[self.field], tf.constant(self.by_label, tf.float32)
        labels = labels if labels.shape.rank == 2 else labels[:, None]
        each = tf.gather(table, labels + 1) * tf.cast(labels >= 0, tf.float32)
        rarest = tf.reduce_max(each, axis=1)
        return tf.where(rarest > 0, rarest, table[0])
