"""TFRecord files of `tf.train.Example`, with mayo's features."""

from __future__ import annotations

import bisect
import functools
import io
import itertools
import logging
from pathlib import Path
from typing import Any

from runner.data.cache import cached
from runner.data.sources.base import (
    FORMATS,
    MAX_BOXES,
    BadExample,
    Examples,
    Format,
    Request,
    Source,
)
from runner.data.sources.images import decode, decoded_channels
from runner.data.sources.shard import Shard, length_in
from runner.lazy import Array, np, tf

log = logging.getLogger(__name__)

IMAGE, LABEL = "image/encoded", "image/class/label"
CORNERS = tuple(f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax"))


@FORMATS.register("tfrecord")
class TfRecord(Format):
    """Shards of encoded images, gzipped or not."""

    def recognises(self, path: Path, head: bytes) -> bool:
        return length_in(head) is not None

    def open(self, request: Request) -> Source:
        return _Records(request)


class _Records(Source):
    has_boxes = True

    def __init__(self, request: Request) -> None:
        self._shards = list(map(Shard, request.paths))
        for damage in filter(None, (shard.damage for shard in self._shards)):
            if not request.skip_bad:
                raise damage
            log.warning("skipped %s", damage.summary)
        self._starts = [0, *itertools.accumulate(map(len, self._shards))]
        self.image_shape = None, None, decoded_channels(request.channels)

    def __len__(self) -> int:
        return self._starts[-1]

    @functools.cached_property
    def labels(self) -> Array:  # type: ignore[override]
        files = (
            cached(s.path, ".labels", functools.partial(_scan_labels, s)) for s in self._shards
        )
        return np.concatenate([np.fromfile(file, "<i8") for file in files])

    def read(self, indices: Array) -> Examples:
        return Examples(*map(np.stack, zip(*map(self._example, indices), strict=True)))

    def encoded(self, index: int) -> bytes:
        return _image(_features(*self._locate(index)), *self._locate(index))

    def name_of(self, index: int) -> str:
        shard, place = self._locate(index)
        return shard.name_of(place)

    def _locate(self, index: int) -> tuple[Shard, int]:
        number = bisect.bisect(self._starts, index) - 1
        return self._shards[number], int(index) - self._starts[number]

    def _example(self, index: int) -> tuple[Array, int, Array]:
        shard, place = self._locate(index)
        features = _features(shard, place)
        file = io.BytesIO(_image(features, shard, place))
        # mayo never turned images by their EXIF tag, and boxes refer to the stored pixels.
        image = decode(file, self.image_shape[2], shard.name_of(place), as_shown=False)
        corners = [features[key].float_list.value[:MAX_BOXES] for key in CORNERS]
        if len(set(map(len, corners))) > 1:
            raise shard.error(place, "has boxes that lack some of their four sides.")
        boxes = np.zeros((MAX_BOXES, 4), np.float32)
        boxes[: len(corners[0])] = np.transpose(corners)
        return image, _label(features), boxes


def _features(shard: Shard, index: int) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return tf.train.Example.FromString(shard.read(index)).features.feature
    except DecodeError:
        raise shard.error(index, "is no tf.train.Example.") from None


def _image(features: Any, shard: Shard, index: int) -> bytes:
    if IMAGE not in features or not features[IMAGE].bytes_list.value:
        raise shard.error(index, f"has no {IMAGE!r}, only {sorted(features)}.")
    return features[IMAGE].bytes_list.value[0]


def _label(features: Any) -> int:
    return next(iter(features[LABEL].int64_list.value), -1)


def _scan_labels(shard: Shard, target: Path) -> None:
    def label(index: int) -> int:
        try:
            return _label(_features(shard, index))
        except BadExample:
            return -1  # Reading the example itself reports it.

    np.array([label(index) for index in range(len(shard))], "<i8").tofile(target)
