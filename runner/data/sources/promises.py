"""Holding a source to what its attributes say. One of a plug-in's may not keep to them."""

from __future__ import annotations

from collections.abc import Iterator

from runner.data.boxes import COLUMNS
from runner.data.sources.base import Examples, Source, Target
from runner.errors import Origin, UserError
from runner.lazy import Array, np


def checked_read(source: Source, indices: Array, target: Target) -> Examples:
    """Returns the examples at `indices`, if they are as promised and have the `target`."""
    examples = source.read(indices)
    for breach in _breaches(source, examples, len(indices), target):
        raise UserError(
            f"{type(source).__name__}.read gives {breach}. Mend that class.",
            Origin(source.name_of(indices[0])),
        )
    return examples


def _breaches(source: Source, examples: object, count: int, target: Target) -> Iterator[str]:
    if not isinstance(examples, Examples):
        yield f"a {type(examples).__name__}, and not Examples"
        return
    rows = {"labels": (), "values": source.value_shape, "boxes": (None, COLUMNS)}
    for name, row in (("images", source.image_shape), (target, rows[target])):
        array, shape = getattr(examples, name), (count, *row)
        if not isinstance(array, np.ndarray):
            yield f"no array of {name}"
        elif array.ndim != len(shape) or any(
            wanted not in (found, None) for found, wanted in zip(array.shape, shape, strict=True)
        ):
            yield f"{name} of the shape {array.shape}, where {shape} is expected"
    if examples.images.dtype != source.dtype:
        yield f"{examples.images.dtype} images, and its dtype is {source.dtype}"
    wanted = getattr(examples, target)
    if target == "labels" and (wanted % 1).any():
        yield "labels that are not whole numbers"
    if target == "boxes" and wanted.shape[1] > source.most_boxes:
        yield f"{wanted.shape[1]} boxes, past its most_boxes of {source.most_boxes}"
