"""A folder that holds one folder of images for each class."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from runner.data.classes import plain
from runner.data.sources.base import FORMATS, Format, Request, Source
from runner.data.sources.images import ImageFiles, is_image
from runner.data.sources.listing import SEPARATOR, PackedPaths, list_classes
from runner.data.sources.walking import entries, files_below
from runner.errors import Origin, UserError, listing
from runner.lazy import np

log = logging.getLogger(__name__)

_Groups = dict[str, list[tuple[str, str]]]
"""For each class, its folders, each with the names of its images as `PackedPaths` takes them."""


@FORMATS.register("folders")
class Folders(Format):
    """`<class>/<image>`, at any depth below the class. Other files are passed over."""

    def recognises(self, path: Path, head: bytes) -> bool:
        inner = (each.path for each in entries(str(path)) if each.is_dir()) if path.is_dir() else ()
        return any(is_image(file) for folder in inner for file in files_below(folder))

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        return sum(image.parent != folder for image in images)

    def open(self, request: Request) -> Source:
        return _ClassFolders(request)


class _ClassFolders(ImageFiles):
    def __init__(self, request: Request) -> None:
        groups: _Groups = {}
        strays: list[str] = []
        for root in request.paths:
            found = list_classes(root)
            strays += (os.path.join(root, stray) for stray in found.strays)
            for name, images in found.images.items():
                groups.setdefault(plain(name), []).append((os.path.join(root, name, ""), images))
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
        self.class_names = tuple(sorted(groups))
        paths = PackedPaths(group for name in self.class_names for group in groups[name])
        labels = [label for label, name in enumerate(self.class_names) for _ in groups[name]]
        super().__init__(paths, np.repeat(labels, paths.counts), request.channels)

    def key_of(self, index: int) -> str:
        return (
            f"{self.class_names[self.labels[index]]}/{plain(os.path.basename(self.name_of(index)))}"
        )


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
