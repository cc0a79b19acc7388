"""The input pipeline: positions in, preprocessed batches out."""

from __future__ import annotations

import logging
import re
from typing import Any, NamedTuple

from runner.data.draws import Draws
from runner.data.order import Order
from runner.data.preprocess import Recipe
from runner.data.preprocess.base import REFUSAL
from runner.data.sources import Source
from runner.data.sources.base import MAX_BOXES, BadExample
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf, v1

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """Examples ready for the network. The first axis of each tensor has the static batch size.

    Attributes:
        labels: As the data numbers them.
        weights: 1 for a real example, and 0 for padding or one that is skipped.
        positions: Each example's place in the stream.
    """

    images: Tensor
    labels: Tensor
    weights: Tensor
    positions: Tensor


class Batches:
    """A tf.data pipeline in the default graph, which can start at any position.

    Attributes:
        skipped: The bad examples met so far under `skip_bad`. Each keeps its position, masked.
    """

    def __init__(
        self,
        source: Source,
        order: Order,
        recipe: Recipe,
        *,
        size: int,
        seed: int,
        threads: int,
        skip_bad: bool = False,
    ) -> None:
        self._source, self._order, self._recipe = source, order, recipe
        self._size, self._seed, self._skip_bad = size, seed, skip_bad
        self.skipped: set[int] = set()
        self._failures: dict[int, Exception] = {}
        self._start = v1.placeholder(tf.int64, [], "start")

        # Images of one size are read and preprocessed a batch at a time, which is much faster.
        self._chunk = 1 if None in source.image_shape else size
        dataset = tf.data.Dataset.range(self._start, order.stop, self._chunk)
        dataset = dataset.map(_plainly(self._load), tf.data.AUTOTUNE, deterministic=True)
        if self._chunk != size:
            dataset = dataset.unbatch().batch(size)
        options = tf.data.Options()
        options.threading.private_threadpool_size = threads
        dataset = dataset.map(_plainly(self._padded)).prefetch(2).with_options(options)
        self._iterator = v1.data.make_initializable_iterator(dataset)

    def next(self) -> Batch:
        """Returns tensors that hold the next batch each time they are run."""
        return self._iterator.get_next()

    def seek(self, session: Any, position: int) -> None:
        """Has the next batch start at `position`. Nothing before it is read."""
        session.run(self._iterator.initializer, {self._start: position})
        self._failures.clear()

    def stop(self, session: Any) -> None:
        """Ends the threads that read ahead, which must not outlive the interpreter."""
        self.seek(session, self._order.stop)

    def explain(self, error: Any) -> Exception | None:
        """Returns the reason for TensorFlow's `error`, if it lies in the data."""
        if match := re.search(rf"\[{REFUSAL}: (.*)\] \[(\d+)\]", error.message):
            return UserError(f"{match[1]} The image is {self._source.name_of(int(match[2]))}.")
        return self._failures[min(self._failures)] if self._failures else None

    def _load(self, first: Tensor) -> Batch:
        positions = tf.range(first, tf.minimum(first + self._chunk, self._order.stop))
        dtypes = [tf.as_dtype(self._source.dtype), tf.int64, tf.float32, tf.int64, tf.bool]
        pixels, labels, boxes, indices, is_sound = tf.numpy_function(
            self._read, [positions], dtypes
        )
        pixels.set_shape([None, *self._source.image_shape])
        labels.set_shape([None])
        boxes = tf.ensure_shape(boxes, [None, MAX_BOXES, 4]) if self._source.has_boxes else None

        def prepared() -> Tensor:
            return self._recipe.apply(pixels, Draws(self._seed, positions), indices, boxes)

        def blank() -> Tensor:
            return tf.zeros([tf.size(positions), *self._recipe.shape])

        is_sound.set_shape([])
        images = tf.cond(is_sound, prepared, blank) if self._skip_bad else prepared()
        return Batch(
            images, labels, tf.fill(tf.shape(positions), tf.cast(is_sound, tf.float32)), positions
        )

    def _read(self, positions: Array) -> tuple[Array, Array, Array, Array, bool]:
        indices = self._order.indices(positions)
        no_boxes = np.zeros(
            (len(indices), MAX_BOXES if self._source.has_boxes else 0, 4), np.float32
        )
        try:
            pixels, labels, boxes = self._source.read(indices)
        except Exception as error:
            if not (self._skip_bad and isinstance(error, BadExample) and len(indices) == 1):
                self._failures[positions[0]] = error  # TensorFlow would keep only its text.
                raise
            if indices[0] not in self.skipped:
                log.warning("skipped %s", error.summary)
            self.skipped.add(int(indices[0]))
            nothing = np.zeros(
                [1, *(side or 1 for side in self._source.image_shape)], self._source.dtype
            )
            return nothing, np.array([-1]), no_boxes, indices, False
        return pixels, labels, no_boxes if boxes is None else boxes, indices, True

    def _padded(self, batch: Batch) -> Batch:
        def pad(x: Tensor) -> Tensor:
            x = tf.pad(x, [(0, self._size - tf.shape(x)[0])] + [(0, 0)] * (x.shape.rank - 1))
            return tf.ensure_shape(x, [self._size, *x.shape[1:]])

        return Batch(*map(pad, batch))


def _plainly(function: Any) -> Any:
    """Keeps AutoGraph from rewriting `function`, which takes time and disguises its errors."""
    return tf.autograph.experimental.do_not_convert(function)
