"""One batch of preprocessed examples, as arrays, for work that has no Session of its own."""

from __future__ import annotations

from collections.abc import Collection

from runner.config.system import System
from runner.data.fields import NamedArrays
from runner.data.pipeline import Batches
from runner.data.pipeline.order import Shuffled
from runner.data.preprocess import Recipe
from runner.data.reader import Reader
from runner.data.sources import Source
from runner.lazy import tf, v1


def sample(
    source: Source, fields: Collection[str], recipe: Recipe, system: System, size: int
) -> NamedArrays:
    """Returns the readable examples of the first shuffled batch of this `size` that has any."""
    config = v1.ConfigProto(device_count={"GPU": 0})
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        pipeline = Batches(
            source,
            Shuffled(len(source), system.seed),
            recipe,
            fields=fields,
            size=size,
            seed=system.seed,
            threads=system.preprocess.threads,
            skip_bad=True,
        )
        batches = Reader(pipeline)
        tensors = batches.next()
        batches.seek(session, 0)
        try:
            while not (batch := session.run(tensors)).weights.any():
                pass  # All of this batch is unreadable, and some of the split is not.
        except tf.errors.OpError as error:
            raise batches.explain(error) or error from None
        finally:
            batches.stop(session)
    return {name: values[batch.weights > 0] for name, values in batch.fields.items()}
