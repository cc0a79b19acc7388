"""TFRecord files of `tf.train.Example`, with mayo's features."""

from __future__ import annotations

import bisect
import functools
import itertools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from runner.data import boxes
from runner.data.fields import (
    BOXES,
    IMAGE,
    LABELS,
    NO_CLASS,
    Boxes,
    Label,
    NamedArrays,
)
from runner.data.sources.base import (
    FORMATS,
    BadExample,
    Format,
    Request,
    Source,
    check_box_count,
)
from runner.data.sources.cache import cached
from runner.data.sources.images import EncodedImages, decoded_field
from runner.data.sources.shard import Shard, length_in
from runner.lazy import Array, np, tf

log = logging.getLogger(__name__)

ENCODED, LABEL = "image/encoded", "image/class/label"
CORNERS = tuple(f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax"))
BOX_LABEL = "image/object/bbox/label"
_OTHER_BOX_LABEL = "image/object/class/label"  # As TensorFlow's Object Detection API has it.
KINDS = {boxes.DIFFICULT: "image/object/difficult", boxes.CROWD: "image/object/is_crowd"}
_HINTS = 100
"""The most boxes kept to guide `distort_bbox` when the task is not detection, as in mayo."""


@FORMATS.register("tfrecord")
class TfRecord(Format):
    """Shards of encoded images, gzipped or not."""

    holds: ClassVar[tuple[str, ...]] = (LABELS, BOXES)
    names_classes: ClassVar[bool] = False

    def recognises(self, path: Path, head: bytes) -> bool:
        return length_in(head) is not None

    def open(self, request: Request) -> Source:
        return _Records(request)


class _Records(EncodedImages):
    as_shown = False  # mayo never turned images by their EXIF tag, and boxes refer to the pixels.

    def __init__(self, request: Request) -> None:
        self._shards = list(map(Shard, request.paths))
        for damage in filter(None, (shard.damage for shard in self._shards)):
            if not request.skip_bad:
                raise damage
            log.warning("skipped %s", damage.summary)
        self._starts = [0, *itertools.accumulate(map(len, self._shards))]
        self._learns_boxes = BOXES in request.fields
        self.fields = {IMAGE: decoded_field(request.channels)} | (
            {BOXES: Boxes.up_to(int(self._box_facts[0]))}
            if self._learns_boxes
            else {LABELS: Label(), BOXES: Boxes.up_to(_HINTS, only_guide_crops=True)}
        )

    def __len__(self) -> int:
        return self._starts[-1]

    @functools.cached_property
    def labels(self) -> Array:
        return self._scanned(".labels", lambda features: [_label(features)])

    def count_labels(self) -> int:
        return int(self._box_facts[1]) + 1 if self._learns_boxes else super().count_labels()

    def read_encoded(self, indices: Array) -> NamedArrays:
        images, labels, rows = zip(*map(self._example, indices), strict=True)
        most = max(map(len, rows))
        found = np.concatenate([boxes.padded(each[None], most) for each in rows])
        arrays = {IMAGE: np.array(images, object), LABELS: np.array(labels), BOXES: found}
        return {name: arrays[name] for name in self.fields}

    def name_of(self, index: int) -> str:
        shard, place = self._locate(index)
        return shard.name_of(place)

    def _locate(self, index: int) -> tuple[Shard, int]:
        """Returns the shard that holds an example, and the example's index in that shard."""
        number = bisect.bisect(self._starts, index) - 1
        return self._shards[number], int(index) - self._starts[number]

    def _example(self, index: int) -> tuple[bytes, int, Array]:
        shard, place = self._locate(index)
        features = _features(shard, place)
        image, label = _image(features, shard, place), _label(features)
        try:
            rows = _boxes(features, None if self._learns_boxes else label)
        except ValueError as error:
            raise shard.error(place, str(error)) from None
        if self._learns_boxes:
            check_box_count(len(rows), shard.name_of(place))
            if (rows[:, :4] > 4).any():
                raise shard.error(place, "has boxes in pixels, and not in shares from 0 to 1.")
        return image, label, rows

    @functools.cached_property
    def _box_facts(self) -> Array:
        """The most boxes in one record, and the highest label of any."""

        def facts(features: Any) -> list[int]:
            labels = _box_labels(features)
            return [min(len(labels), boxes.MAX_BOXES), max(labels, default=-1)]

        return self._scanned(".boxes", facts).reshape(-1, 2).max(axis=0, initial=0)

    def _scanned(self, suffix: str, pick: Callable[[Any], list[int]]) -> Array:
        """Returns `pick(features)` of all records, joined. It is cached on disk under `suffix`."""
        files = (cached(s.path, suffix, functools.partial(_scan, s, pick)) for s in self._shards)
        return np.concatenate([np.fromfile(file, "<i8") for file in files])


def _features(shard: Shard, index: int) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return tf.train.Example.FromString(shard.read(index)).features.feature
    except DecodeError:
        raise shard.error(index, "is no tf.train.Example.") from None


def _image(features: Any, shard: Shard, index: int) -> bytes:
    if ENCODED not in features or not features[ENCODED].bytes_list.value:
        raise shard.error(index, f"has no {ENCODED!r}, only {sorted(features)}.")
    return features[ENCODED].bytes_list.value[0]


def _label(features: Any) -> int:
    return next(iter(features[LABEL].int64_list.value), NO_CLASS)


def _box_labels(features: Any) -> Any:
    return features[BOX_LABEL].int64_list.value or features[_OTHER_BOX_LABEL].int64_list.value


def _boxes(features: Any, label: int | None) -> Array:
    """Returns a record's boxes: under their own labels, or all under `label`."""
    corners = [features[key].float_list.value for key in CORNERS]
    if len(set(map(len, corners))) > 1:
        raise ValueError("has boxes that lack some of their four sides.")
    count = len(corners[0])
    labels = _box_labels(features) if label is None else [label] * count
    if len(labels) > count or (count and not labels):
        raise ValueError(f"has {count} boxes, and {len(labels)} values of {BOX_LABEL!r}.")
    rows = np.zeros((len(labels), boxes.COLUMNS), np.float32)  # Any further corners are padding.
    rows[:, :4], rows[:, boxes.LABEL] = np.transpose(corners)[: len(labels)], labels
    for kind, key in KINDS.items():
        rows[np.flatnonzero(features[key].int64_list.value[: len(rows)]), boxes.KIND] = kind
    return rows


def _scan(shard: Shard, pick: Callable[[Any], list[int]], target: Path) -> None:
    """Writes `pick(features)` of each record in `shard` to the file `target`, as int64."""

    def features(index: int) -> Any:
        try:
            return _features(shard, index)
        except BadExample:  # Reading the example itself reports it.
            return tf.train.Example().features.feature

    np.array([pick(features(index)) for index in range(len(shard))], "<i8").tofile(target)
