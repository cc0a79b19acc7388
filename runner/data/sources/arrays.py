"""Examples that are all in memory."""

from __future__ import annotations

import bisect
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path

from runner.data.fields import (
    IMAGE,
    LABEL_SET,
    LABELS,
    NO_CLASS,
    VALUES,
    Image,
    Kinds,
    NamedArrays,
)
from runner.data.sources.base import Request, Source
from runner.errors import Origin, UserError
from runner.lazy import Array, np

log = logging.getLogger(__name__)

_PLURALS = {LABELS: "labels", LABEL_SET: "rows of labels", VALUES: "values"}


class Arrays(Source):
    """The arrays of one or more `files`, checked and joined. Each has the requested fields."""

    def __init__(self, files: Mapping[Path, NamedArrays], request: Request) -> None:
        parts = [_checked(each, request, Origin(str(path))) for path, each in files.items()]
        forms = list(map(_form, parts))
        for path, form in zip(files, forms, strict=True):
            if form != forms[0]:
                raise UserError(
                    f"holds {form}, unlike {next(iter(files))}. The files of a split must agree.",
                    Origin(str(path)),
                )
        self._paths = list(files)
        self._starts = [0, *itertools.accumulate(len(part[IMAGE]) for part in parts)]
        self._arrays = {
            name: np.concatenate([part[name] for part in parts]) if parts[1:] else array
            for name, array in parts[0].items()
        }
        self._columns = 0
        if (flags := self._arrays.get(LABEL_SET)) is not None:
            self._columns = flags.shape[1]
            self._arrays[LABEL_SET] = self.label_sets = _label_sets(flags)
        kinds: Kinds = {IMAGE: Image, **request.fields}
        self.fields = {
            name: kind(self._arrays[name].shape[1:], self._arrays[name].dtype.name)
            for name, kind in kinds.items()
        }
        self.labels = self._arrays.get(LABELS, np.full(len(self), NO_CLASS))

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, indices: Array) -> NamedArrays:
        return {name: array[indices] for name, array in self._arrays.items()}

    def count_labels(self) -> int:
        return self._columns or super().count_labels()

    def name_of(self, index: int) -> str:
        file = bisect.bisect(self._starts, index) - 1
        return f"{self._paths[file]}, example {index - self._starts[file]}"


def _checked(arrays: NamedArrays, request: Request, origin: Origin) -> NamedArrays:
    """Returns one file's `arrays` in the shapes and dtypes that their fields have."""
    checked = {IMAGE: _images(arrays[IMAGE], origin)}
    for name in request.fields:
        what = _PLURALS.get(name, f"values of {name!r}")
        if name == LABELS:
            checked[name] = _labels(arrays[name], request, origin)
        elif name == LABEL_SET:
            checked[name] = _flags(arrays[name], request, origin)
        else:
            checked[name] = _values(arrays[name], what, origin)
        if len(checked[name]) != len(checked[IMAGE]):
            message = f"has {len(checked[IMAGE])} images and {len(checked[name])} {what}."
            raise UserError(message, origin)
    return checked


def _form(arrays: NamedArrays) -> str:
    """Describes the dtype and shapes, on which all the files of a split must agree."""
    others = (f"{k} of {v.shape[1:]}" for k, v in arrays.items() if k != IMAGE and v.ndim > 1)
    return ", ".join([f"{arrays[IMAGE].dtype} images of {arrays[IMAGE].shape[1:]}", *others])


def _images(images: Array, origin: Origin) -> Array:
    """Returns [N, height, width, channels], as uint8 or as float32."""
    if images.ndim not in (2, 3, 4) or images.dtype.kind not in "buif" or 0 in images.shape[1:]:
        raise UserError(
            f"its images are {images.dtype} of shape {images.shape}. They must be numbers of "
            "shape [N, height, width], [N, height, width, channels] or [N, features].",
            origin,
        )
    if images.ndim == 2:  # Features are no pixels, so they keep their scale.
        return _finite(images, "features", origin)[:, None, None]
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        log.warning("%s: channels must come last, and these images are %s.", origin, images.shape)
    images = images if images.ndim == 4 else images[..., None]
    if images.dtype == np.uint8:
        return images
    low, high = images.min(initial=0), images.max(initial=0)
    if images.dtype.kind in "bf":
        if high > 16:
            log.warning("%s: float images are not scaled to 0..1, and reach %g.", origin, high)
        return _finite(images, "images", origin)
    if low >= 0 and high <= 255:
        return images.astype(np.uint8)
    if images.dtype == np.uint16:
        return (images / np.float32(65535)).astype(np.float32, copy=False)
    raise UserError(f"its pixels run from {low} to {high}. Use 0..255, or floats.", origin)


def _labels(labels: Array, request: Request, origin: Origin) -> Array:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "buif" or (labels != labels // 1).any():
        raise UserError(
            f"its labels are {labels.dtype} of shape {labels.shape}. They must be one whole "
            "number for each image."
            + " For a column of 0 and 1 for each class, set dataset.task.type=multilabel."
            * (labels.ndim == 2),
            origin,
        )
    count = request.num_classes or int(labels.max(initial=0)) + 1
    if len(wrong := np.flatnonzero((labels < 0) | (labels >= count))):
        raise UserError(
            f"example {wrong[0]} has the label {int(labels[wrong[0]])}, outside 0..{count - 1}. "
            "Labels count from 0, up to dataset.task.num_classes.",
            origin,
        )
    return labels.astype(np.int64)


def _flags(labels: Array, request: Request, origin: Origin) -> Array:
    """Checks labels that have a column of 0 and 1 for each class, and returns them as booleans."""
    if labels.ndim != 2 or labels.dtype.kind not in "buif" or not labels.shape[1]:
        raise UserError(
            f"its labels are {labels.dtype} of shape {labels.shape}. For several labels, they must "
            "be 0 and 1 of shape [N, classes]. For one, set dataset.task.type=classify.",
            origin,
        )
    for row, column in np.argwhere((labels != 0) & (labels != 1)):
        message = f"example {row} has {labels[row, column]} for class {column}. Write 0 or 1."
        raise UserError(message, origin)
    if request.num_classes not in (None, labels.shape[1]):
        raise UserError(
            f"its labels have {labels.shape[1]} columns, and dataset.task.num_classes is "
            f"{request.num_classes}. Give each class a column, or set that to null.",
            origin,
        )
    return labels.astype(bool)


def _label_sets(flags: Array) -> Array:
    """Turns booleans [N, classes] into each example's labels, as [N, most]."""
    counts = flags.sum(axis=1)
    sets = np.full((len(flags), counts.max(initial=1)), NO_CLASS, np.int64)
    sets[np.arange(sets.shape[1]) < counts[:, None]] = np.nonzero(flags)[1]
    return sets


def _values(values: Array, what: str, origin: Origin) -> Array:
    """Checks a numeric field, and returns it as float32 [N, ...] with at least two axes."""
    if not values.ndim or values.dtype.kind not in "buif":
        raise UserError(
            f"its {what} are {values.dtype} of shape {values.shape}. They must be numbers, with a "
            "row for each example.",
            origin,
        )
    return _finite(values[:, None] if values.ndim == 1 else values, what, origin)


def _finite(numbers: Array, what: str, origin: Origin) -> Array:
    with np.errstate(over="ignore"):
        numbers = numbers.astype(np.float32, copy=False)
    if not np.isfinite([numbers.min(initial=0), numbers.max(initial=0)]).all():
        raise UserError(f"its {what} hold NaN or infinite values. Replace them.", origin)
    return numbers
