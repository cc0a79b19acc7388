"""The tf.data graph that turns what a `Loader` reads into preprocessed batches."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

from runner.data.fields import IMAGE, WINDOW
from runner.data.pipeline.decoded import Decoded
from runner.data.pipeline.loader import Loader
from runner.data.pipeline.order import ENDLESS, Order
from runner.data.preprocess import Recipe
from runner.data.preprocess.base import REFUSAL
from runner.data.preprocess.draws import Draws
from runner.data.preprocess.framing import Framing
from runner.data.preprocess.stored import StoredImages
from runner.data.sources import Source
from runner.errors import UserError
from runner.lazy import Array, Tensor, np, tf, v1

_LONGEST_CHUNK, _CHUNK_BYTES = 16, 1 << 23
"""The large images that one call into Python reads, and the most that their pixels may take."""
_WORKING_BYTES = 1 << 29
"""About the most memory that the threads of one batch may use on the images that they hold."""

_Read = Callable[[Array], list[Array]]
"""One of the methods of a `Loader`."""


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
    """Consecutive examples as they are read, in stretches of images of one size.

    Attributes:
        data: The bytes of each stretch.
        stretches: The length, height, width and orientation of each, as in `Stretch`.
        indices: Each example's index in the source.
        fields: The values of all but the image. A skipped example has blanks.
    """

    data: Tensor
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
        keeps_depth: Whether image files of more than 8 bits keep them.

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
        keeps_depth: bool = True,
    ) -> None:
        self._source, self._order, self._recipe, self._wanted = source, order, recipe, fields
        self._size, self._seed, self._threads, self._skip_bad = size, seed, threads, skip_bad
        files = None
        if source.image.varies_in_size:
            files = Decoded(source, recipe.steps[0], cache, keeps_depth=keeps_depth)
        self._image = files.field if files else source.image
        self._loader = Loader(source, files, skip_bad=skip_bad, is_shuffled=order.stop == ENDLESS)
        self.skipped = self._loader.skipped
        self.failures: dict[int, Exception] = {}
        self.start = v1.placeholder(tf.int64, [], "start")

        options = options_for(threads)
        firsts = tf.data.Dataset.range(self.start + share[0] * size, order.stop, share[1] * size)
        if files is None or files.are_small:
            dataset = self._batch_by_batch(firsts)
        else:
            options.threading.max_intra_op_parallelism = 1  # Each thread has an image of its own.
            dataset = self._image_by_image(firsts, files)
        self.dataset = dataset.map(plainly(self._padded)).prefetch(2).with_options(options)

    def explain(self, error: Any) -> Exception | None:
        """Returns the reason for TensorFlow's `error`, if it lies in the data."""
        if match := re.search(rf"\[{REFUSAL}: (.*)\] \[(\d+)\]", error.message):
            return UserError(f"{match[1]} The image is {self._source.name_of(int(match[2]))}.")
        return self.failures[min(self.failures)] if self.failures else None

    def _batch_by_batch(self, firsts: Any) -> Any:
        """Reads small images a batch at a time, and preprocesses those of one size together.

        `firsts` is a dataset of the position at which each batch starts.
        """

        def load(first: Tensor) -> _Chunk:
            return self._load(self._loader.in_stretches, tf.range(first, self._end(first)))

        calls, prepare = min(self._threads, 2), plainly(self._prepare)
        chunks = firsts.map(plainly(load), calls, deterministic=True)
        if not self._source.image.varies_in_size:
            return chunks.map(prepare, calls, deterministic=True)
        stretches = chunks.flat_map(plainly(_each_stretch))
        return stretches.map(prepare, calls, deterministic=True).unbatch().batch(self._size)

    def _image_by_image(self, firsts: Any, files: Decoded) -> Any:
        """Gives each thread one large image at a time, while the next batch is already begun."""

        def make_batch(first: Tensor) -> Any:
            careful = self._one_batch(first, files, leaves_jpeg=False)
            if not files.suit_tensorflow:
                return careful
            # TensorFlow can neither name nor skip a file that it fails on. So a batch that
            # fails is made again with Pillow.
            quick = self._one_batch(first, files, leaves_jpeg=True)
            return quick.ignore_errors().concatenate(careful).take(1)

        # `Dataset.interleave` has no limit on the batches that it begins ahead.
        return firsts.apply(
            tf.data.experimental.parallel_interleave(
                plainly(make_batch), cycle_length=1, prefetch_input_elements=1
            )
        )

    def _one_batch(self, first: Tensor, files: Decoded, *, leaves_jpeg: bool) -> Any:
        """Returns a dataset of one batch. With `leaves_jpeg`, TensorFlow decodes those files."""
        copies = self._recipe.copies_in_memory(leaves_jpeg and files.are_jpeg)
        calls = min(self._threads, max(1, _WORKING_BYTES // (copies * files.largest)))
        length = min(_LONGEST_CHUNK, max(1, _CHUNK_BYTES // files.largest))
        if not leaves_jpeg:  # Python decodes the images, so every thread needs a chunk.
            length = min(length, max(1, self._size // (2 * calls)))
        read = self._loader.undecoded if leaves_jpeg else self._loader.singly

        def prepare(example: _Chunk) -> Batch:
            alone = tf.nest.map_structure(partial(tf.expand_dims, axis=0), example)
            batch = self._prepare(alone, leaves_jpeg)
            return tf.nest.map_structure(partial(tf.squeeze, axis=0), batch)

        positions = tf.data.Dataset.range(first, self._end(first)).batch(length)
        chunks = positions.map(plainly(partial(self._load, read)), calls, deterministic=True)
        # Fused, these copy the images into the batch in parallel.
        fused = tf.data.experimental.map_and_batch(
            plainly(prepare), self._size, num_parallel_calls=calls
        )
        return chunks.unbatch().apply(fused)

    def _end(self, first: Tensor) -> Tensor:
        """Returns the position after the batch that starts at `first`."""
        return tf.minimum(first + self._size, self._order.stop)

    def _load(self, read: _Read, positions: Tensor) -> _Chunk:
        def arrays_at(positions: Array) -> list[Array]:
            indices = self._order.indices(positions)
            try:
                return [indices, *read(indices)]
            except Exception as error:
                self.failures[positions[0]] = error  # TensorFlow would keep only its text.
                raise

        others = self._loader.others
        dtypes = ["int64", "object", "int32", *(each.dtype for each in others.values())]
        shapes = (), (), [4], *(each.shape for each in others.values())
        # Under system.deterministic, tf.data would call a stateful function from one thread only.
        types = [tf.as_dtype(np.dtype(each)) for each in dtypes]
        arrays = tf.numpy_function(arrays_at, [positions], types, stateful=False)
        indices, data, stretches, *values = (
            tf.ensure_shape(x, [None, *shape]) for x, shape in zip(arrays, shapes, strict=True)
        )
        return _Chunk(data, stretches, indices, positions, dict(zip(others, values, strict=True)))

    def _prepare(self, chunk: _Chunk, may_be_jpeg: bool = False) -> Batch:
        """Preprocesses a `chunk` that is one stretch."""
        count, height, width, orientation = tf.unstack(chunk.stretches[0])
        is_sound = height > 0

        def prepared() -> dict[str, Tensor]:
            size, turn = tf.stack([height, width]), orientation if may_be_jpeg else None
            stored = StoredImages(self._image, tf.squeeze(chunk.data, 0), count, size, turn)
            others = {name: (self._source.fields[name], x) for name, x in chunk.fields.items()}
            draws = Draws(self._seed, chunk.positions)
            images, stage = self._recipe.apply(stored, draws, chunk.indices, others)
            made = {IMAGE: images, WINDOW: stage.window}
            return {k: made[k] if k in made else stage.field(k) for k in self._wanted}

        def blank() -> dict[str, Tensor]:
            made = {IMAGE: tf.zeros([count, *self._recipe.shape]), WINDOW: tf.zeros([count, 4])}
            whole, size = Framing.whole(count), self._recipe.shape[:2]
            for name in chunk.fields.keys() & self._wanted:
                made[name] = self._source.fields[name].follow(chunk.fields[name], whole, size)
            return {name: made[name] for name in self._wanted}

        fields = tf.cond(is_sound, prepared, blank) if self._skip_bad else prepared()
        return Batch(fields, tf.fill([count], tf.cast(is_sound, tf.float32)), chunk.positions)

    def _padded(self, batch: Batch) -> Batch:
        """Fills a last, short batch with zeros, whose weight is therefore 0."""
        missing = self._size - tf.size(batch.weights)

        def pad(x: Tensor) -> Tensor:
            if self._order.stop != ENDLESS:
                x = tf.pad(x, [(0, missing)] + [(0, 0)] * (x.shape.rank - 1))
            return tf.ensure_shape(x, [self._size, *x.shape[1:]])

        return tf.nest.map_structure(pad, batch)


def _each_stretch(chunk: _Chunk) -> Any:
    """Returns a dataset with a chunk for each of the stretches of `chunk`."""

    def cut(data: Tensor, stretch: Tensor, stop: Tensor) -> _Chunk:
        rest = tf.nest.map_structure(lambda x: x[stop - stretch[0] : stop], chunk[2:])
        return _Chunk(data[None], stretch[None], *rest)

    stops = tf.cumsum(chunk.stretches[:, 0])
    return tf.data.Dataset.from_tensor_slices((*chunk[:2], stops)).map(plainly(cut))


def options_for(threads: int) -> Any:
    """Returns the options of a dataset that has so many threads of its own."""
    options = tf.data.Options()
    options.autotune.enabled = False  # Ending its thread can take many seconds.
    # None of tf.data's rewrites applies here, and looking for them takes each seek a while.
    options.experimental_optimization.apply_default_optimizations = False
    options.threading.private_threadpool_size = threads
    return options


def plainly(function: Any) -> Any:
    """Keeps AutoGraph from rewriting `function`, which takes time and disguises its errors."""
    return tf.autograph.experimental.do_not_convert(function)
