"""Examples that are all in memory."""

from __future__ import annotations

import bisect
import itertools
import logging
from collections.abc import Mapping
from pathlib import Path

from runner.data.sources.base import Examples, Source
from runner.errors import Origin, UserError
from runner.lazy import Array, np

log = logging.getLogger(__name__)


class Arrays(Source):
    """The arrays of one or more files, checked and joined."""

    def __init__(self, files: Mapping[Path, Examples], num_classes: int | None) -> None:
        parts = [_checked(each, num_classes, Origin(str(path))) for path, each in files.items()]
        for path, (images, *_) in zip(files, parts, strict=True):
            if (images.shape[1:], images.dtype) != (parts[0][0].shape[1:], parts[0][0].dtype):
                raise UserError(
                    f"holds {images.dtype} images of {images.shape[1:]}, unlike "
                    f"{next(iter(files))}. The files of a split must agree.",
                    Origin(str(path)),
                )
        self._paths = list(files)
        self._starts = [0, *itertools.accumulate(len(part.labels) for part in parts)]
        shards = [part.images for part in parts]
        self._images = shards[0] if len(shards) == 1 else np.concatenate(shards)
        self.labels = np.concatenate([part.labels for part in parts])
        _, height, width, channels = self._images.shape
        self.image_shape = height, width, channels
        self.dtype = self._images.dtype.name

    def __len__(self) -> int:
        return len(self.labels)

    def read(self, indices: Array) -> Examples:
        return Examples(self._images[indices], self.labels[indices])

    def name_of(self, index: int) -> str:
        file = bisect.bisect(self._starts, index) - 1
        return f"{self._paths[file]}, example {index - self._starts[file]}"


def _checked(examples: Examples, num_classes: int | None, origin: Origin) -> Examples:
    images, labels = _images(examples.images, origin), _labels(examples.labels, origin)
    if len(images) != len(labels):
        raise UserError(f"has {len(images)} images and {len(labels)} labels.", origin)
    num_classes = num_classes or int(labels.max(initial=0)) + 1
    if len(wrong := np.flatnonzero((labels < 0) | (labels >= num_classes))):
        raise UserError(
            f"example {wrong[0]} has the label {labels[wrong[0]]}, outside 0..{num_classes - 1}. "
            "Labels count from 0, up to dataset.task.num_classes.",
            origin,
        )
    return Examples(images, labels)


def _images(images: Array, origin: Origin) -> Array:
    if images.ndim not in (3, 4) or images.dtype.kind not in "buif" or 0 in images.shape[1:]:
        raise UserError(
            f"its images are {images.dtype} of shape {images.shape}. They must be numbers of "
            "shape [N, height, width] or [N, height, width, channels].",
            origin,
        )
    if images.ndim == 4 and images.shape[1] in (1, 3) and images.shape[3] > 4:
        log.warning("%s: channels must come last, and these images are %s.", origin, images.shape)
    images = images if images.ndim == 4 else images[..., None]
    if images.dtype == np.uint8:
        return images
    low, high = images.min(initial=0), images.max(initial=0)
    if images.dtype.kind in "bf":
        if not np.isfinite([low, high]).all():
            raise UserError("its images hold NaN or infinite values. Replace them.", origin)
        if high > 16:
            log.warning("%s: float images are not scaled to 0..1, and reach %g.", origin, high)
        return images.astype(np.float32, copy=False)
    if low >= 0 and high <= 255:
        return images.astype(np.uint8)
    if images.dtype == np.uint16:
        return (images / np.float32(65535)).astype(np.float32, copy=False)
    raise UserError(f"its pixels run from {low} to {high}. Use 0..255, or floats.", origin)


def _labels(labels: Array, origin: Origin) -> Array:
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "buif" or (labels != labels // 1).any():
        raise UserError(
            f"its labels are {labels.dtype} of shape {labels.shape}. They must be one whole "
            "number for each image.",
            origin,
        )
    return labels.astype(np.int64)
