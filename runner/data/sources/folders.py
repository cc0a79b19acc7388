"""A folder that holds one folder of images for each class."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from runner.data.classes import plain
from runner.data.sources.base import FORMATS, Format, Request, Source
from runner.data.sources.images import ImageFiles, is_image
from runner.data.sources.walking import entries, files_below
from runner.errors import Origin, UserError, listing

log = logging.getLogger(__name__)


@FORMATS.register("folders")
class Folders(Format):
    """`<class>/<image>`, at any depth below the class. Other files are passed over."""

    def recognises(self, path: Path, head: bytes) -> bool:
        return path.is_dir()

    def open(self, request: Request) -> Source:
        return _ClassFolders(request)


class _ClassFolders(ImageFiles):
    def __init__(self, request: Request) -> None:
        files: dict[str, list[str]] = {}
        strays: list[str] = []
        for root in request.paths:
            for entry in entries(str(root)):
                images = list(_images(entry.path, strays)) if entry.is_dir() else []
                if images:
                    files.setdefault(plain(entry.name), []).extend(images)
                else:
                    strays.append(entry.path)
        if not files:
            raise UserError(
                "holds no folder with images in it. Give each class a folder, as in cat/1.jpg; "
                "or for files of records, give a glob such as train-*.",
                Origin(listing(request.paths, 3)),
            )
        if strays:
            log.info(
                "Passed over, as no image in a class folder: %s.",
                listing(strays, 3),
                extra={"once": True},
            )
        _warn_of_depth(request, files)
        self.class_names = tuple(sorted(files))
        paths = [path for name in self.class_names for path in files[name]]
        labels = [label for label, name in enumerate(self.class_names) for _ in files[name]]
        super().__init__(paths, labels, request.channels)

    def key_of(self, index: int) -> str:
        return (
            f"{self.class_names[self.labels[index]]}/{plain(os.path.basename(self.name_of(index)))}"
        )


def _warn_of_depth(request: Request, files: dict[str, list[str]]) -> None:
    """Points out a path that seems to lie one level above the class folders."""
    roots = [os.path.join(root, "") for root in request.paths]

    def inner_folders(paths: list[str]) -> frozenset[str]:
        rests = (path.removeprefix(next(filter(path.startswith, roots))) for path in paths)
        return frozenset(os.path.dirname(rest).partition(os.sep)[2] for rest in rests)

    names = iter(files)
    inner = inner_folders(files[next(names)])
    if len(inner) < 2 or "" in inner or any(inner_folders(files[name]) != inner for name in names):
        return
    log.warning(
        "%s: the classes are taken to be %s, and each holds the folders %s. If those are the "
        "classes, name the folder that holds them.",
        *(listing(request.paths, 3), listing(files, 3), listing(sorted(inner), 3)),
    )


def _images(folder: str, strays: list[str]) -> Iterator[str]:
    """Yields the images below `folder`, and appends the other files to `strays`."""
    for path in files_below(folder):
        if is_image(path):
            yield path
        else:
            strays.append(path)
