"""The shards that TensorFlow Datasets prepares for an image classification set."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any, ClassVar

from runner.data.classes import read_names
from runner.data.fields import IMAGE, LABELS, NO_CLASS, Label, NamedArrays
from runner.data.sources.base import FORMATS, Format, Request, Source
from runner.data.sources.images import EncodedImages, decoded_field
from runner.data.sources.shards.naming import first_shard, shards_of
from runner.data.sources.shards.tfrecord import Records, first_record
from runner.errors import Origin, UserError
from runner.lazy import Array, np

_IMAGE, _LABEL, _NAMES = "image", "label", "label.labels.txt"
_IMAGENET, _IMAGENET_CLASSES = "imagenet2012-", 1000
# How protobuf writes the key `image` of a map, and then the start of a value. Searching for that
# recognises the format without importing TensorFlow.
_IMAGE_KEY = re.compile(b"\n\x05image\x12")


def is_own(record: bytes) -> bool:
    """Tells whether a serialized `tf.train.Example` has its image where this format does."""
    return bool(_IMAGE_KEY.search(record)) and b"image/encoded" not in record


@FORMATS.register("tfds")
class Tfds(Format):
    """TensorFlow Datasets' shards of `image` and `label`, with label.labels.txt beside them."""

    counts_from_zero: ClassVar[bool] = True

    def recognises(self, path: Path, head: bytes) -> bool:
        shard = first_shard(path)
        return shard is not None and is_own(first_record(shard) or b"")

    def peek_at_names(self, request: Request) -> tuple[str, ...]:
        return _names_beside(shards_of(request)[0])

    def open(self, request: Request) -> Source:
        return _Examples(request)


class _Examples(EncodedImages):
    def __init__(self, request: Request) -> None:
        shards = shards_of(request)
        self._first, self.class_names = shards[0], _names_beside(shards[0])
        self._records = Records(shards, skip_bad=request.skip_bad)
        self.fields = {IMAGE: decoded_field(request.channels), LABELS: Label()}
        # The test split of a competition has -1 throughout.
        is_test = "-test." in self._first.name
        if is_test and len(self) and _label(self._records.features(0)) == NO_CLASS:
            raise UserError(
                f"has no labels. Name a split that has in dataset.path.{request.split}.",
                Origin(str(self._first)),
            )

    def __len__(self) -> int:
        return len(self._records)

    @functools.cached_property
    def labels(self) -> Array:
        return self._named(self._records.scan(".tfds-labels", lambda each: [_label(each)]))

    def read_encoded(self, indices: Array) -> NamedArrays:
        images, labels = zip(*map(self._example, indices.tolist()), strict=True)
        return {IMAGE: np.array(images, object), LABELS: self._named(np.array(labels))}

    def name_of(self, index: int) -> str:
        return self._records.name_of(index)

    def _example(self, index: int) -> tuple[bytes, int]:
        features = self._records.features(index)
        if _LABEL not in features:
            raise self._records.error(index, f"has no {_LABEL!r}, only {sorted(features)}.")
        return self._records.image_in(features, _IMAGE, index), _label(features)

    def _named(self, labels: Array) -> Array:
        """Returns `labels`, once the file of names is seen to reach that far."""
        if self.class_names and (highest := labels.max()) >= len(self.class_names):
            raise _partial(self._first, len(self.class_names), f"the label {highest}")
        return labels


def _label(features: Any) -> int:
    values = features[_LABEL].int64_list.value
    return values[0] if values else NO_CLASS


def _names_beside(shard: Path) -> tuple[str, ...]:
    """Returns the names of the classes. Sets whose classes are only numbers have no such file."""
    if not (file := shard.with_name(_NAMES)).exists():
        return ()
    names = read_names(file)
    if shard.name.startswith(_IMAGENET) and len(names) != _IMAGENET_CLASSES:
        raise _partial(shard, len(names), f"{_IMAGENET_CLASSES:,}")
    return names


def _partial(shard: Path, count: int, seen: str) -> UserError:
    return UserError(
        f"names {count:,} classes, and the data has {seen}. TensorFlow Datasets writes this file "
        "beside the shards when it prepares them. Copy it again from there.",
        Origin(str(shard.with_name(_NAMES))),
    )
