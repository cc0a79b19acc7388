"""Pascal VOC's masks, which lie in `SegmentationClass/`."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from runner.data.sources.annotations import markup
from runner.data.sources.annotations.finder import ImageFinder, child
from runner.data.sources.base import BadExample
from runner.data.sources.images import SUFFIXES
from runner.data.sources.segmentation.legend import BACKGROUND
from runner.data.sources.segmentation.pairs import Pair, pictures_below
from runner.errors import Origin, brief

_FOLDERS = ("segmentationclass", "segmentationclasspng")
"""labelme's exporter has put NumPy's files into the first, and the PNG files into the second."""
_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa"),
    *("train", "tvmonitor"),
)
_LOOKED_AT = 200


def masks_folder(path: Path) -> Path | None:
    """Returns the folder of masks that `path` is, or that it holds."""
    folders = [path] if path.name.lower() in _FOLDERS else (child(path, k) for k in _FOLDERS)
    return next((k for k in folders if k and k.is_dir() and any(pictures_below(k))), None)


def pairs(folder: Path, listed: Iterable[tuple[str, Origin]] | None) -> Iterator[Pair | BadExample]:
    """Yields the masks in `folder` with their images: all, or those whose names are `listed`."""
    files = {os.path.splitext(os.path.relpath(k, folder))[0]: k for k in pictures_below(folder)}
    images = ImageFinder()
    for name, origin in ((k, Origin(k)) for k in files) if listed is None else listed:
        stem, suffix = os.path.splitext(name)
        if not (mask := files.get(name) or files.get(stem if suffix.lower() in SUFFIXES else name)):
            yield BadExample(f"names {brief(name)}, which has no mask in {folder}.", origin)
        elif image := images.find(Path(mask), "", beside=False):
            yield Pair(str(image), mask)
        else:
            yield BadExample("is a mask with no image of its name in JPEGImages/.", mask)


def published_names(root: Path) -> tuple[str, ...]:
    """Returns the classes of the VOC challenge, if the XML files in `root` show that it is that.

    People lay their own data out in the same way, and even call its folder VOC2012.
    """
    folder, names = child(root, "annotations"), set[str]()
    for file in itertools.islice(sorted(folder.glob("*.xml")) if folder else (), _LOOKED_AT):
        with suppress(BadExample):
            names.update(each.text_of("name") for each in markup.read(file).children("object"))
    is_published = 2 * len(names) > len(_CLASSES) and names <= set(_CLASSES)
    return (BACKGROUND, *_CLASSES) if is_published else ()
