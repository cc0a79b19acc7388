"""Finds the image that a file of annotations is about, and the images that have no such file."""

from __future__ import annotations

import logging
import os
from collections import defaultdict
from pathlib import Path, PureWindowsPath

from runner.data.sources.base import Request, Source
from runner.data.sources.images import SUFFIXES
from runner.data.sources.walking import files_below, warn_of_dead_link
from runner.errors import listing

log = logging.getLogger(__name__)

PHOTOS = "jpegimages"
NO_IMAGE = "has no image of its name beside it, or in JPEGImages/ or images/."


class ImageFinder:
    """Finds the image of an annotation. Each folder is listed once."""

    def __init__(self) -> None:
        self._listed: dict[Path, dict[str, list[Path]]] = {}
        self._places: dict[Path, list[Path]] = {}

    def find(self, file: Path, stated: str, *, beside: bool = True) -> Path | None:
        """Returns the image named like `file`, or else like `stated`, the name that it gives.

        The file's own name is tried first, since the other goes stale when files are renamed.
        Unless `beside`, the folder of the file is passed over, as it must be for a mask.
        """
        name = PureWindowsPath(stated)  # That reads both kinds of slash.
        inner = Path(file.stem)  # Some tools write a.jpg.xml.
        for stem in (inner.stem if inner.suffix.lower() in SUFFIXES else file.stem, name.stem):
            for folder in self._places_for(file.parent)[not beside :]:
                if found := self._in(folder).get(stem.casefold()):
                    return max(found, key=lambda each: (each.name == name.name, each.stem == stem))
        return None

    def _places_for(self, folder: Path) -> list[Path]:
        """Returns where to look: `folder`, its counterparts in image folders, and its parent."""
        if folder not in self._places:
            full = Path(os.path.abspath(folder))
            twins = [
                beside / full.relative_to(top)
                for top in (full, full.parent)
                for name in (PHOTOS, "images", "imgs", "img")
                if (beside := child(top.parent, name))
            ]
            self._places[folder] = [folder, *twins, full.parent]
        return self._places[folder]

    def _in(self, folder: Path) -> dict[str, list[Path]]:
        """Returns the images in `folder`, by their case-folded stems."""
        if folder not in self._listed:
            self._listed[folder] = defaultdict(list)
            for path in sorted(folder.glob("*")):
                if path.suffix.lower() in SUFFIXES:
                    self._listed[folder][path.stem.casefold()].append(path)
        return self._listed[folder]


def is_guess(file: Path, image: Path) -> bool:
    """Tells whether `image` was found for `file` only under the name that the file gives."""
    return file.stem.casefold() not in (image.stem.casefold(), image.name.casefold())


def tell_of_unused(request: Request, source: Source) -> None:
    """Names the images in the requested folders that are not in `source`."""
    used = {os.path.abspath(source.name_of(index)) for index in range(len(source))}
    files = [file for path in request.paths if path.is_dir() for file in files_below(str(path))]
    for file in files:
        warn_of_dead_link(file)
    images = (file for file in files if os.path.splitext(file)[1].lower() in SUFFIXES)
    if unused := [file for file in images if os.path.abspath(file) not in used]:
        log.info("Passed over, with no annotation: %s.", listing(unused, 3), extra={"once": True})


def child(folder: Path, name: str) -> Path | None:
    """Returns the entry of `folder` whose name in lower case is `name`, if there is one."""
    return next((each for each in sorted(folder.glob("*")) if each.name.lower() == name), None)
