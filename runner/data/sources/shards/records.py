"""TFRecord files of `tf.train.Example`, with the features of Inception's script and of mayo."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from runner.data import boxes
from runner.data.classes import plain
from runner.data.fields import BOXES, IMAGE, LABELS, NO_CLASS, Boxes, Label, NamedArrays
from runner.data.sources.base import FORMATS, Format, Request, Source, Spellings, check_box_count
from runner.data.sources.cache import cached
from runner.data.sources.images import EncodedImages, decoded_field
from runner.data.sources.shards import tfds
from runner.data.sources.shards.naming import first_shard, shards_of
from runner.data.sources.shards.tfrecord import Records, first_record
from runner.lazy import Array, np
from runner.report.progress import meter

ENCODED, LABEL = "image/encoded", "image/class/label"
CORNERS = tuple(f"image/object/bbox/{side}" for side in ("ymin", "xmin", "ymax", "xmax"))
BOX_LABEL = "image/object/bbox/label"
_OTHER_BOX_LABEL = "image/object/class/label"  # As TensorFlow's Object Detection API has it.
KINDS = {boxes.DIFFICULT: "image/object/difficult", boxes.CROWD: "image/object/is_crowd"}
_TEXT, _BOX_TEXT = "image/class/text", "image/object/class/text"
_SAMPLE = 200
"""How many records are asked for their class names, where reading all is not called for."""
_HINTS = 100
"""The most boxes kept to guide `distort_bbox` when the task is not detection, as in mayo."""

_Rows = Sequence[Sequence[float]]


@FORMATS.register("tfrecord")
class TfRecord(Format):
    """Shards of encoded images, gzipped or not, or a folder of them."""

    holds: ClassVar[tuple[str, ...]] = (LABELS, BOXES)
    names_classes: ClassVar[bool] = False
    spells_classes: ClassVar[bool] = True

    def recognises(self, path: Path, head: bytes) -> bool:
        record = first_record(shard) if (shard := first_shard(path)) else None
        return record is not None and not tfds.is_own(record)

    def open(self, request: Request) -> Source:
        return _Examples(request)


class _Examples(EncodedImages):
    as_shown = False  # mayo never turned images by their EXIF tag, and boxes refer to the pixels.

    def __init__(self, request: Request) -> None:
        self._shards = shards_of(request)
        self._records = Records(self._shards, skip_bad=request.skip_bad)
        self._learns_boxes = BOXES in request.fields
        self.fields = {IMAGE: decoded_field(request.channels)} | (
            {BOXES: Boxes.up_to(int(self._box_facts[0]))}
            if self._learns_boxes
            else {LABELS: Label(), BOXES: Boxes.up_to(_HINTS, only_guide_crops=True)}
        )

    def __len__(self) -> int:
        return len(self._records)

    @functools.cached_property
    def labels(self) -> Array:
        return self._records.scan(".labels", lambda features: [_label(features)])

    def count_labels(self) -> int:
        return int(self._box_facts[1]) + 1 if self._learns_boxes else super().count_labels()

    def first_with(self, label: int) -> int | None:
        firsts = (index for (own, _), index in self._all_spellings.items() if own == label)
        return min(firsts, default=None)

    def spellings(self, *, of_all: bool) -> Spellings:
        if not any(text for _, text in self._some_spellings):
            return {}
        return self._all_spellings if of_all else self._some_spellings

    def read_encoded(self, indices: Array) -> NamedArrays:
        images, labels, rows = zip(*map(self._example, indices.tolist()), strict=True)
        found = np.zeros((len(rows), max(map(len, rows)), boxes.COLUMNS), np.float32)
        for place, own in enumerate(rows):
            if own:
                found[place, : len(own)] = own
        arrays = {IMAGE: np.array(images, object), LABELS: np.array(labels), BOXES: found}
        return {name: arrays[name] for name in self.fields}

    def name_of(self, index: int) -> str:
        return self._records.name_of(index)

    def _example(self, index: int) -> tuple[bytes, int, _Rows]:
        features = self._records.features(index)
        image, label = self._records.image_in(features, ENCODED, index), _label(features)
        try:
            rows = _boxes(features, None if self._learns_boxes else label)
        except ValueError as error:
            raise self._records.error(index, str(error)) from None
        if self._learns_boxes:
            check_box_count(len(rows), self.name_of(index))
            if any(max(row[:4]) > 4 for row in rows):
                cause = "has boxes in pixels, and not in shares from 0 to 1."
                raise self._records.error(index, cause)
        return image, label, rows

    @functools.cached_property
    def _some_spellings(self) -> Spellings:
        return self._spellings_of(range(0, len(self), len(self) // _SAMPLE + 1))

    @functools.cached_property
    def _all_spellings(self) -> Spellings:
        def write(target: Path) -> None:
            found: dict[tuple[int, str], int] = {}
            with meter("reading class names", len(self)) as shown:
                for start in range(0, len(self), _SAMPLE):
                    indices = range(start, min(start + _SAMPLE, len(self)))
                    for pair, index in self._spellings_of(indices).items():
                        found.setdefault(pair, index)
                    shown.advance(len(indices))
            target.write_text(json.dumps([[*pair, index] for pair, index in found.items()]))

        if len(self) < _SAMPLE:
            return self._some_spellings
        file = cached(self._shards, ".box-names" if self._learns_boxes else ".names", write)
        return {(label, text): index for label, text, index in json.loads(file.read_text())}

    def _spellings_of(self, indices: Iterable[int]) -> Spellings:
        found: dict[tuple[int, str], int] = {}
        for index in indices:
            features = self._records.features_or_empty(index)
            labels = _box_labels(features) if self._learns_boxes else [_label(features)]
            texts = features[_BOX_TEXT if self._learns_boxes else _TEXT].bytes_list.value
            for place, label in enumerate(labels):
                text = texts[place].decode(errors="backslashreplace") if place < len(texts) else ""
                if label >= 0:
                    found.setdefault((label, plain(text.strip())), index)
        return found

    @functools.cached_property
    def _box_facts(self) -> Array:
        """The most boxes in one record, and the highest label of any."""

        def facts(features: Any) -> list[int]:
            labels = _box_labels(features)
            return [min(len(labels), boxes.MAX_BOXES), max(labels, default=-1)]

        return self._records.scan(".boxes", facts).reshape(-1, 2).max(axis=0, initial=0)


def _label(features: Any) -> int:
    values = features[LABEL].int64_list.value
    return values[0] if values else NO_CLASS


def _box_labels(features: Any) -> Any:
    return features[BOX_LABEL].int64_list.value or features[_OTHER_BOX_LABEL].int64_list.value


def _boxes(features: Any, label: int | None) -> _Rows:
    """Returns a record's boxes: under their own labels, or all under `label`.

    They are plain lists, since NumPy would take longer over so few numbers than the read does.
    """
    corners: list[list[float]] = [
        features[key].float_list.value[:] if key in features else [] for key in CORNERS
    ]
    if label is not None and not any(corners):
        return []
    if len(set(map(len, corners))) > 1:
        raise ValueError("has boxes that lack some of their four sides.")
    count = len(corners[0])
    labels = _box_labels(features) if label is None else [label] * count
    if len(labels) > count or (count and not labels):
        raise ValueError(f"has {count} boxes, and {len(labels)} values of {BOX_LABEL!r}.")
    kinds = [boxes.PLAIN] * len(labels)
    for kind, key in KINDS.items():
        if key in features:
            for place, flag in enumerate(features[key].int64_list.value[: len(labels)]):
                kinds[place] = kind if flag else kinds[place]
    return list(zip(*corners, labels, kinds, strict=False))  # Any further corners are padding.
