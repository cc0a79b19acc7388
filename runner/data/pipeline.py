"""The input pipeline: from positions in a stream of examples to preprocessed batches.

An `Order` says which example stands at each position. Python threads read those in chunks, and
tf.data runs the preprocessing steps on them. All that is random follows from the position, so a run
resumes from one integer.
"""

from __future__ import annotations

import itertools
import logging
import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from runner.data.decoded import Decoded
from runner.data.fields import (
    IMAGE,
    Field,
    NamedArrays,
)
from runner.data.order import ENDLESS, Order
from runner.data.preprocess import Recipe
from runner.data.preprocess.base import REFUSAL
from runner.data.preprocess.draws import Draws
from runner.data.sources import Source
from runner.data.sources.base import BadExample
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf, v1

log = logging.getLogger(__name__)

WINDOW = f"{IMAGE}/window"
"""A field that any batch can have: the part of each original image that is left, as [N, 4]."""


class Batch(NamedTuple):
    """Examples ready for the network. The first axis of each tensor has the static batch size.

    Attributes:
        fields: The values of each field by its name. Labels are as the data numbers them.
        weights: 1 for a real example, and 0 for padding or one that is skipped.
        positions: Each example's place in the stream.
    """

    fields: dict[str, Tensor]
    weights: Tensor
    positions: Tensor


class _Chunk(NamedTuple):
    """Consecutive examples, as they are read.

    Attributes:
        pixels: Those of all the images, in one vector.
        stretches: A row for each stretch of images of one size: its first example and the one
            after its last, its place in `pixels`, its height and its width. A skipped example has
            a height of 0.
        indices: Each example's index in the source.
        fields: The values of all but the image. A skipped example has zeros.
    """

    pixels: Tensor
    stretches: Tensor
    indices: Tensor
    positions: Tensor
    fields: dict[str, Tensor]


class Batches:
    """A tf.data pipeline in the default graph, which a `Reader` can start at any position.

    Args:
        fields: The names of those that a batch has. The source's, or WINDOW.
        size: The examples in a batch.
        cache: The bytes that decoded images may take.
        share: With (i, n), it reads only the i-th of every n batches.

    Attributes:
        dataset: Gives whole `Batch`es, from the position that is fed to the placeholder `start`.
        failures: What reading has raised since the last start, by position.
        skipped: The bad examples met so far under `skip_bad`. Each keeps its position, masked.
    """

    def __init__(
        self,
        source: Source,
        order: Order,
        recipe: Recipe,
        *,
        fields: Collection[str],
        size: int,
        seed: int,
        threads: int,
        skip_bad: bool = False,
        cache: float = 0,
        share: tuple[int, int] = (0, 1),
    ) -> None:
        self._source, self._order, self._recipe = source, order, recipe
        self._wanted, self._image = fields, source.image
        self._others = {name: each for name, each in source.fields.items() if name != IMAGE}
        self._size, self._seed, self._skip_bad = size, seed, skip_bad
        self.skipped: set[int] = set()
        self.failures: dict[int, Exception] = {}
        self.start = v1.placeholder(tf.int64, [], "start")

        # Small images are read a batch at a time, and preprocessed together while of one size.
        self._files = (
            Decoded(source, recipe.steps[0], cache) if self._image.varies_in_size else None
        )
        self._length = size if self._files is None or self._files.are_small else 1
        dataset = tf.data.Dataset.range(self.start + share[0] * size, order.stop, share[1] * size)
        if self._length < size:
            dataset = dataset.flat_map(_plainly(self._each_position))
        calls = threads if self._length == 1 else min(threads, 2)
        dataset = dataset.map(_plainly(self._load), calls, deterministic=True)
        if self._files is not None and self._length > 1:
            dataset = dataset.flat_map(_plainly(_each_stretch))
        dataset = dataset.map(_plainly(self._prepare), calls, deterministic=True)
        if self._files is not None:
            dataset = dataset.unbatch().batch(size)
        options = tf.data.Options()
        options.autotune.enabled = False  # Ending its thread can take many seconds.
        # None of tf.data's rewrites applies here, and looking for them takes each seek a while.
        options.experimental_optimization.apply_default_optimizations = False
        options.threading.private_threadpool_size = threads
        self.dataset = dataset.map(_plainly(self._padded)).prefetch(2).with_options(options)

    def explain(self, error: Any) -> Exception | None:
        """Returns the reason for TensorFlow's `error`, if it lies in the data."""
        if match := re.search(rf"\[{REFUSAL}: (.*)\] \[(\d+)\]", error.message):
            return UserError(f"{match[1]} The image is {self._source.name_of(int(match[2]))}.")
        return self.failures[min(self.failures)] if self.failures else None

    def _each_position(self, first: Tensor) -> Any:
        return tf.data.Dataset.range(first, tf.minimum(first + self._size, self._order.stop))

    def _load(self, first: Tensor) -> _Chunk:
        positions = tf.range(first, tf.minimum(first + self._length, self._order.stop))
        others = self._others.values()
        dtypes = [self._image.dtype, "int64", "int64", *(each.dtype for each in others)]
        arrays = tf.numpy_function(self._read, [positions], list(map(tf.as_dtype, dtypes)))
        shapes = (), [5], (), *(each.shape for each in others)
        pixels, stretches, indices, *values = (
            tf.ensure_shape(x, [None, *shape]) for x, shape in zip(arrays, shapes, strict=True)
        )
        fields = dict(zip(self._others, values, strict=True))
        return _Chunk(pixels, stretches, indices, positions, fields)

    def _read(self, positions: Array) -> tuple[Array, ...]:
        """Returns the `pixels`, `stretches`, `indices` and each of the `fields` of a chunk."""
        indices = self._order.indices(positions)
        try:
            files = self._files
            parts = (
                [self._read_one(files, i) for i in indices]
                if files
                else [self._source.read(indices)]
            )
        except Exception as error:
            self.failures[positions[0]] = error  # TensorFlow would keep only its text.
            raise
        columns = (_column(parts, name, field) for name, field in self._others.items())
        return *_packed([part[IMAGE] for part in parts]), indices, *columns

    def _read_one(self, files: Decoded, index: Array) -> NamedArrays:
        try:
            return files.read(index)
        except BadExample as error:
            if not self._skip_bad:
                raise
            if index not in self.skipped:
                log.warning("skipped %s", error.summary)
            self.skipped.add(int(index))
            return {IMAGE: np.zeros((1, 0, 0, 0), self._image.dtype)}

    def _prepare(self, chunk: _Chunk) -> Batch:
        """Preprocesses the first stretch of `chunk`."""
        start, stop, place, height, width = tf.unstack(chunk.stretches[0])
        indices, positions, values = tf.nest.map_structure(lambda x: x[start:stop], chunk[2:])
        count, is_sound = stop - start, height > 0

        def prepared() -> dict[str, Tensor]:
            shape = tf.stack([count, height, width, self._image.shape[2]])
            pixels = tf.reshape(chunk.pixels[place : place + tf.reduce_prod(shape)], shape)
            pixels.set_shape([None, *self._image.shape])
            others = {name: (field, values[name]) for name, field in self._others.items()}
            images, stage = self._recipe.apply(
                pixels, Draws(self._seed, positions), indices, others
            )
            made = {IMAGE: images, WINDOW: stage.window}
            return {k: made[k] if k in made else stage.field(k) for k in self._wanted}

        def blank() -> dict[str, Tensor]:
            made = {IMAGE: tf.zeros([count, *self._recipe.shape]), WINDOW: tf.zeros([count, 4])}
            return {name: (values | made)[name] for name in self._wanted}

        fields = tf.cond(is_sound, prepared, blank) if self._skip_bad else prepared()
        return Batch(fields, tf.fill([count], tf.cast(is_sound, tf.float32)), positions)

    def _padded(self, batch: Batch) -> Batch:
        """Fills a last, short batch with zeros, whose weight is therefore 0."""
        missing = self._size - tf.size(batch.weights)

        def pad(x: Tensor) -> Tensor:
            if self._order.stop != ENDLESS:
                x = tf.pad(x, [(0, missing)] + [(0, 0)] * (x.shape.rank - 1))
            return tf.ensure_shape(x, [self._size, *x.shape[1:]])

        return tf.nest.map_structure(pad, batch)


def _column(parts: Sequence[NamedArrays], name: str, field: Field) -> Array:
    """Joins one field's values from all the `parts`, with zeros where a part has none."""
    values = [
        field.batch(part[name]) if name in part else np.zeros((len(part[IMAGE]), *field.shape))
        for part in parts
    ]
    return np.concatenate(values).astype(field.dtype, copy=False)


def _packed(stacks: Sequence[Array]) -> tuple[Array, Array]:
    """Returns the `pixels` and the `stretches` of a chunk, given stacks of its images."""
    stretches, start, place = [], 0, 0
    for shape, group in itertools.groupby(stacks, np.shape):
        images = list(group)
        count = len(images) * shape[0]
        stretches.append((start, start + count, place, *shape[1:3]))
        start, place = start + count, place + len(images) * images[0].size
    return np.concatenate(stacks, axis=None), np.array(stretches, np.int64)


def _each_stretch(chunk: _Chunk) -> Any:
    """Returns a dataset that repeats `chunk` with one of its stretches at a time."""
    stretches = tf.data.Dataset.from_tensor_slices(chunk.stretches)
    return stretches.map(_plainly(lambda row: chunk._replace(stretches=row[None])))


def _plainly(function: Any) -> Any:
    """Keeps AutoGraph from rewriting `function`, which takes time and disguises its errors."""
    return tf.autograph.experimental.do_not_convert(function)
