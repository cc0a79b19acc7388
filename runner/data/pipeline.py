"""The input pipeline: positions in, preprocessed batches out."""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from runner.data import boxes
from runner.data.decoded import Decoded
from runner.data.order import Order
from runner.data.preprocess import Recipe
from runner.data.preprocess.base import REFUSAL
from runner.data.preprocess.draws import Draws
from runner.data.sources import Examples, Source
from runner.data.sources.base import BadExample
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf, v1

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    """Examples ready for the network. The first axis of each tensor has the static batch size.

    Attributes:
        targets: What the task learns: labels as the data numbers them, boxes or values. Images to
            test have none, and get the `Stage.window` of their preprocessing in its place.
        weights: 1 for a real example, and 0 for padding or one that is skipped.
        positions: Each example's place in the stream.
    """

    images: Tensor
    targets: Tensor
    weights: Tensor
    positions: Tensor


class _Chunk(NamedTuple):
    """Consecutive examples, as they are read.

    Attributes:
        pixels: Those of all the images, in one vector.
        runs: For each stretch of images of one size: the range of its examples, its place in
            `pixels`, its height and its width. A skipped example has a height of 0.
        labels, values, boxes: Zeros, where the source has none.
    """

    pixels: Tensor
    runs: Tensor
    labels: Tensor
    values: Tensor
    boxes: Tensor
    indices: Tensor
    positions: Tensor


class Batches:
    """A tf.data pipeline in the default graph, which can start at any position.

    Args:
        cache: The bytes that decoded images may take.
        share: With (i, n), it reads only the i-th of every n batches.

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
        cache: float = 0,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self._source, self._order, self._recipe = source, order, recipe
        self._size, self._seed, self._skip_bad = size, seed, skip_bad
        self.skipped: set[int] = set()
        self._failures: dict[int, Exception] = {}
        self._start = v1.placeholder(tf.int64, [], "start")

        # Small images are read a batch at a time, and preprocessed together while of one size.
        self._files = (
            Decoded(source, recipe.steps[0], cache) if None in source.image_shape else None
        )
        self._length = size if self._files is None or self._files.are_small else 1
        dataset = tf.data.Dataset.range(self._start + share[0] * size, order.stop, share[1] * size)
        if self._length < size:
            dataset = dataset.flat_map(_plainly(self._each_position))
        calls = threads if self._length == 1 else min(threads, 2)
        dataset = dataset.map(_plainly(self._load), calls, deterministic=True)
        if self._files is not None and self._length > 1:
            dataset = dataset.flat_map(_plainly(_each_run))
        dataset = dataset.map(_plainly(self._prepare), calls, deterministic=True)
        if self._files is not None:
            dataset = dataset.unbatch().batch(size)
        options = tf.data.Options()
        options.autotune.enabled = False  # Ending its thread can take many seconds.
        options.threading.private_threadpool_size = threads
        dataset = dataset.map(_plainly(self._padded)).prefetch(2).with_options(options)
        self._iterator = v1.data.make_initializable_iterator(dataset)

    def next(self) -> Batch:
        """Returns tensors that hold the next batch each time they are run."""
        return self._iterator.get_next()

    def feeds(self, count: int) -> dict[Any, Any]:
        """Returns what a run that takes `count` batches must be fed: nothing."""
        return {}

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

    def _each_position(self, first: Tensor) -> Any:
        return tf.data.Dataset.range(first, tf.minimum(first + self._size, self._order.stop))

    def _load(self, first: Tensor) -> _Chunk:
        positions = tf.range(first, tf.minimum(first + self._length, self._order.stop))
        source, floats = self._source, tf.float32
        dtypes = [tf.as_dtype(source.dtype), tf.int64, tf.int64, floats, floats, tf.int64]
        arrays = tf.numpy_function(self._read, [positions], dtypes)
        rows = (), [5], (), source.value_shape, [source.most_boxes, boxes.COLUMNS], ()
        shaped = (tf.ensure_shape(x, [None, *row]) for x, row in zip(arrays, rows, strict=True))
        return _Chunk(*shaped, positions)  # type: ignore[call-arg]

    def _read(self, positions: Array) -> tuple[Array, ...]:
        indices = self._order.indices(positions)
        try:
            files = self._files
            parts = (
                [self._read_one(files, i) for i in indices]
                if files
                else [self._source.read(indices)]
            )
        except Exception as error:
            self._failures[positions[0]] = error  # TensorFlow would keep only its text.
            raise
        return *_packed([part.images for part in parts]), *self._targets(parts), indices

    def _targets(self, parts: Sequence[Examples]) -> tuple[Array, Array, Array]:
        """Returns the `labels`, `values` and `boxes` of a chunk."""
        source, starts = self._source, [0, *itertools.accumulate(len(p.images) for p in parts)]
        labels = np.zeros(starts[-1], np.int64)
        values = np.zeros((starts[-1], *source.value_shape), np.float32)
        rows = np.zeros((starts[-1], source.most_boxes, boxes.COLUMNS), np.float32)
        for part, (start, stop) in zip(parts, itertools.pairwise(starts), strict=True):
            if part.labels is not None:
                labels[start:stop] = part.labels
            if part.values is not None:
                values[start:stop] = part.values
            if part.boxes is not None:
                rows[start:stop] = boxes.padded(part.boxes, source.most_boxes)
        return labels, values, rows

    def _read_one(self, files: Decoded, index: Array) -> Examples:
        try:
            return files.read(index)
        except BadExample as error:
            if not self._skip_bad:
                raise
            if index not in self.skipped:
                log.warning("skipped %s", error.summary)
            self.skipped.add(int(index))
            return Examples(np.zeros((1, 0, 0, 0), self._source.dtype))

    def _prepare(self, chunk: _Chunk) -> Batch:
        """Preprocesses the first run of `chunk`."""
        start, stop, place, height, width = tf.unstack(chunk.runs[0])
        labels, values, rows, indices, positions = (each[start:stop] for each in chunk[2:])
        source, recipe, is_sound = self._source, self._recipe, height > 0
        count = stop - start
        as_read = {"labels": labels, "values": values, "boxes": rows, None: tf.zeros([count, 4])}

        def prepared() -> tuple[Tensor, Tensor]:
            shape = tf.stack([count, height, width, source.image_shape[2]])
            pixels = tf.reshape(chunk.pixels[place : place + tf.reduce_prod(shape)], shape)
            pixels.set_shape([None, *source.image_shape])
            draws, given = Draws(self._seed, positions), rows if source.most_boxes else None
            images, stage = recipe.apply(pixels, draws, indices, given)
            moved = {"boxes": stage.boxes, None: stage.window}
            return images, (as_read | moved)[recipe.learns]

        def blank() -> tuple[Tensor, Tensor]:
            return tf.zeros([count, *recipe.shape]), as_read[recipe.learns]

        images, targets = tf.cond(is_sound, prepared, blank) if self._skip_bad else prepared()
        return Batch(images, targets, tf.fill([count], tf.cast(is_sound, tf.float32)), positions)

    def _padded(self, batch: Batch) -> Batch:
        def pad(x: Tensor) -> Tensor:
            x = tf.pad(x, [(0, self._size - tf.shape(x)[0])] + [(0, 0)] * (x.shape.rank - 1))
            return tf.ensure_shape(x, [self._size, *x.shape[1:]])

        return Batch(*map(pad, batch))


def _packed(stacks: Sequence[Array]) -> tuple[Array, Array]:
    """Returns the `pixels` and the `runs` of a chunk."""
    runs, start, place = [], 0, 0
    for sides, group in itertools.groupby(stacks, np.shape):
        images = list(group)
        count = len(images) * sides[0]
        runs.append((start, start + count, place, *sides[1:3]))
        start, place = start + count, place + len(images) * images[0].size
    return np.concatenate(stacks, axis=None), np.array(runs, np.int64)


def _each_run(chunk: _Chunk) -> Any:
    runs = tf.data.Dataset.from_tensor_slices(chunk.runs)
    return runs.map(_plainly(lambda run: chunk._replace(runs=run[None])))


def _plainly(function: Any) -> Any:
    """Keeps AutoGraph from rewriting `function`, which takes time and disguises its errors."""
    return tf.autograph.experimental.do_not_convert(function)
