"""The input pipeline: from positions in a stream of examples to preprocessed batches.

An `Order` says which example stands at each position. Python reads those in chunks, and tf.data
decodes and preprocesses them without Python's lock. All that is random follows from the position,
so a run resumes from one integer.
"""

from runner.data.pipeline.batches import Batch, Batches

__all__ = ["Batch", "Batches"]
