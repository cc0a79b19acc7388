"""A folder that holds one folder of images for each class."""

from __future__ import annotations

import itertools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from runner.data.classes import plain
from runner.data.sources.annotations import labelme, yolo
from runner.data.sources.base import FORMATS, Format, Request, Source
from runner.data.sources.images import ImageFiles, is_image
from runner.data.sources.listing import SEPARATOR, PackedPaths, list_classes
from runner.data.sources.walking import entries, files_below, start_of, warn_of_dead_link
from runner.errors import Origin, UserError, listing
from runner.lazy import np

log = logging.getLogger(__name__)

_Groups = dict[str, list[tuple[str, str]]]
"""For each class, its folders, each with the names of its images as `PackedPaths` takes them."""

_PART = re.compile(
    r"((train|val|valid|test)[-_ ]?)?(images|imgs?|masks|labels|annot(ations)?)"
    r"([-_ ]?(train|val|test))?"
    r"|jpegimages|segmentation(class|object)\w*|(train|val|test)20\d\d|obj_\w+_data"
)
"""The folders that datasets are divided into. One alone among other folders may be a class."""
_PART_OR_CLASS = re.compile(
    r"train(ing|val)?|val(id|idate|idation)?|test(ing)?|image|mask|label|gt"
)
"""Those that may be classes too, as in `train` beside `car`, or `mask` beside `no_mask`."""
_NEGATION = re.compile(r"(?:non?|not|without)[-_ ]?(.+)")
"""A name such as `no_masks`, beside which `masks` is a class."""
_BATCH = re.compile(r"(.*[-_ ])?(batch|part|task|job|day|set|fold|scene|seq|video|images)[-_ ]?\d+")
"""Numbered folders, which are classes only if nothing else labels their images."""
_MOST_LOOKED_AT = 8


@FORMATS.register("folders")
class Folders(Format):
    """`<class>/<image>`, at any depth below the class. Other files are passed over.

    Almost any dataset has images in folders, so it is their names that must speak for this format.
    """

    only_guesses: ClassVar[bool] = True

    def recognises(self, path: Path, head: bytes) -> bool:
        if not path.is_dir():
            return False
        parts = parts_in(path)
        return _has_classes(path, parts, max(len(parts), 1))

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        parts = parts_in(folder)
        if len(parts) == 1 and _has_classes(folder, parts, 2):  # As `masks` is beside `gloves`.
            parts = []
        tops = (image.relative_to(folder).parts[0] for image in images if image.parent != folder)
        classes = [top for top in tops if top not in parts and not _BATCH.fullmatch(top.lower())]
        return len(classes) if len(set(classes)) > 1 else 0

    def is_beyond_doubt(self, folder: Path, fewest: int) -> bool:
        """Tells whether `folder` has at least the `fewest` classes, and no other folder of images.

        It lists only a few of them, where weighing other formats would list a large dataset whole.
        """
        names = (each.name.lower() for each in entries(str(folder)) if each.is_dir())
        is_plain = not any(map(_BATCH.fullmatch, names)) and not parts_in(folder)
        return is_plain and _has_classes(folder, (), fewest)

    def open(self, request: Request) -> Source:
        return _ClassFolders(request)


def parts_in(folder: Path) -> list[str]:
    """Returns the folders of images in `folder` that are named like parts of a dataset."""
    names = [each.name for each in entries(str(folder)) if each.is_dir()]
    negated = {match[1] for name in names if (match := _NEGATION.fullmatch(name.lower()))}
    named = (k for k in names if _PART.fullmatch(k.lower()) or _PART_OR_CLASS.fullmatch(k.lower()))
    parts = [name for name in named if name.lower() not in negated and has_images(folder / name)]
    return [] if len(parts) == 1 and not _PART.fullmatch(parts[0].lower()) else parts


def has_images(folder: Path) -> bool:
    """Tells whether there is an image in `folder`, at any depth."""
    return any(map(is_image, files_below(str(folder))))


def _has_classes(folder: Path, parts: Sequence[str], count: int) -> bool:
    """Tells whether `folder` has `count` folders of images besides its `parts`."""
    others = (Path(e.path) for e in entries(str(folder)) if e.is_dir() and e.name not in parts)
    return len(list(itertools.islice(filter(has_images, others), count))) == count


class _ClassFolders(ImageFiles):
    def __init__(self, request: Request) -> None:
        groups: _Groups = {}
        strays: list[str] = []
        for root in request.paths:
            found = list_classes(root)
            strays += (os.path.join(root, stray) for stray in found.strays)
            for name, images in found.images.items():
                groups.setdefault(plain(name), []).append((os.path.join(root, name, ""), images))
        for stray in strays:
            warn_of_dead_link(stray)
        if not groups:
            raise UserError(
                "holds no folder with images in it. Give each class a folder, as in cat/1.jpg.",
                Origin(listing(request.paths, 3)),
            )
        if strays:
            log.info(
                "Passed over, as no image in a class folder: %s.",
                listing(strays, 3),
                extra={"once": True},
            )
        _warn_of_depth(request, groups)
        _warn_of_other_labels(request, groups)
        self.class_names = tuple(sorted(groups))
        paths = PackedPaths(group for name in self.class_names for group in groups[name])
        labels = [label for label, name in enumerate(self.class_names) for _ in groups[name]]
        super().__init__(paths, np.repeat(labels, paths.counts), request.channels)

    def key_of(self, index: int) -> str:
        return (
            f"{self.class_names[self.labels[index]]}/{plain(os.path.basename(self.name_of(index)))}"
        )


def _warn_of_other_labels(request: Request, groups: _Groups) -> None:
    """Points out folders whose images have boxes, of other classes than the folders' names."""
    for name, ((folder, images), *_) in itertools.islice(groups.items(), _MOST_LOOKED_AT):
        if not (file := _contradiction(Path(folder, images.partition(SEPARATOR)[0]), name)):
            return
    log.warning(
        "%s: the classes are taken to be the folders %s, though files such as %s label the images "
        "otherwise. To learn boxes, use detector.yaml boxes.yaml.",
        *(listing(request.paths, 3), listing(groups, 3), file),
    )


def _contradiction(image: Path, name: str) -> Path | None:
    """Returns the file of boxes beside `image`, if there is one and it has no class `name`."""
    signs = {".txt": yolo.SIGN, ".json": labelme.SIGN, ".xml": re.compile(rb"<bndbox>")}
    label = re.compile(rb'(<name>|"label"\s*:\s*")\s*' + re.escape(os.fsencode(name)), re.I)
    for suffix, sign in signs.items():
        if sign.search(start := start_of(file := image.with_suffix(suffix))):
            return None if label.search(start) else file
    return None


def _warn_of_depth(request: Request, groups: _Groups) -> None:
    """Points out a path that seems to lie one level above the class folders."""

    def inner_folders(name: str) -> frozenset[str]:
        paths = (path for _, images in groups[name] for path in images.split(SEPARATOR))
        return frozenset(map(os.path.dirname, paths))

    names = iter(groups)
    inner = inner_folders(next(names))
    if len(inner) < 2 or "" in inner or any(inner_folders(name) != inner for name in names):
        return
    log.warning(
        "%s: the classes are taken to be %s, and each holds the folders %s. If those are the "
        "classes, name the folder that holds them.",
        *(listing(request.paths, 3), listing(groups, 3), listing(sorted(inner), 3)),
    )
