"""ImageNet's official archives, read in place, and its validation images in one flat folder."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from runner.data.sources import cache
from runner.data.sources.base import FORMATS, Format, Request, Source
from runner.data.sources.imagenet import tars
from runner.data.sources.imagenet.truth import SYNSET, VALIDATION_IMAGE, synsets_of
from runner.data.sources.images import SUFFIXES, ImageFiles
from runner.data.sources.listing import SEPARATOR, PackedPaths
from runner.data.sources.spans import SPAN, ImageSpans, spans_in
from runner.data.sources.walking import entries
from runner.errors import Origin, UserError, listing
from runner.lazy import Array, np
from runner.report.progress import meter

_SYNSET_ARCHIVE = re.compile(rf"({SYNSET.pattern})\.tar")
_OFFICIAL = re.compile(r"ILSVRC2012_img_(train|val)\.tar", re.IGNORECASE)
_SUFFIXES = tuple(SUFFIXES)


class _Archive(NamedTuple):
    """A tar of images: all of the file at `path`, or `size` bytes of it from `start`.

    `synset` is that of all its images, or None for validation images.
    """

    path: Path
    synset: str | None
    start: int = 0
    size: int | None = None


@FORMATS.register("ilsvrc")
class Ilsvrc(Format):
    """ImageNet's tar archives, or a flat folder of its validation images."""

    def recognises(self, path: Path, head: bytes) -> bool:
        if path.is_dir():
            return bool(_synset_archives_in(path) or _validation_images_in(path))
        if _OFFICIAL.match(path.name) or _SYNSET_ARCHIVE.fullmatch(path.name):
            return True
        names = (name for name, _, _ in tars.members(path)) if tars.is_tar(head) else ()
        return any(_SYNSET_ARCHIVE.match(name) or VALIDATION_IMAGE.match(name) for name in names)

    def explains(self, folder: Path, images: Sequence[Path]) -> int:
        return sum(image.parent == folder for image in images)

    def peek_at_names(self, request: Request) -> tuple[str, ...] | None:
        synsets = {each.synset for each in _archives(request)}
        return None if None in synsets else tuple(sorted(filter(None, synsets))) or None

    def open(self, request: Request) -> Source:
        if archives := _archives(request):
            return _ArchivedImages(archives, request.channels)
        paths, synsets = [], []
        for folder in filter(Path.is_dir, request.paths):
            names = _validation_images_in(folder)
            paths += [os.path.join(folder, name) for name in names]
            synsets += synsets_of(names, folder)
        class_names, labels = _numbered(synsets)
        source = ImageFiles(paths, labels, request.channels)
        source.class_names = class_names
        return source


class _ArchivedImages(ImageSpans):
    """The images in the order that they would have once unpacked into folders."""

    def __init__(self, archives: Sequence[_Archive], channels: int) -> None:
        files = {
            path: number for number, path in enumerate(dict.fromkeys(a.path for a in archives))
        }
        index = cache.cached(files, ".tar-index", functools.partial(_write_index, archives))
        groups, spans, synsets = [], [np.empty(0, SPAN)], []
        with index.open() as lines:
            for archive, line in zip(archives, lines, strict=True):
                names, offsets, sizes = json.loads(line)
                if not names:
                    continue
                inner = f"{archive.synset}.tar/" if archive.start else ""
                groups.append((f"{archive.path}/{inner}", names))
                spans.append(spans_in(files[archive.path], offsets, sizes))
                if archive.synset:
                    synsets += [archive.synset] * len(sizes)
                else:
                    synsets += synsets_of(names.split(SEPARATOR), archive.path)
        self._names = PackedPaths(groups)
        self.class_names, labels = _numbered(synsets)
        super().__init__(list(map(str, files)), np.concatenate(spans), labels, channels)

    def name_of(self, index: int) -> str:
        return self._names[index]

    def key_of(self, index: int) -> str:
        return f"{self.class_names[self.labels[index]]}/{os.path.basename(self.name_of(index))}"


def _numbered(synsets: Sequence[str]) -> tuple[tuple[str, ...], Array]:
    """Returns the different synsets in order, and the place among them of each of `synsets`."""
    places = {synset: place for place, synset in enumerate(sorted(set(synsets)))}
    return tuple(places), np.fromiter(map(places.__getitem__, synsets), np.int64, len(synsets))


def _validation_images_in(folder: Path) -> list[str]:
    names = (each.name for each in entries(str(folder)))
    return [n for n in names if VALIDATION_IMAGE.match(n) and n.lower().endswith(_SUFFIXES)]


def _synset_archives_in(folder: Path) -> list[Path]:
    return [Path(e.path) for e in entries(str(folder)) if _SYNSET_ARCHIVE.fullmatch(e.name)]


def _archives(request: Request) -> list[_Archive]:
    """Returns the tars of images that the requested files are or hold, in the order of synsets."""
    files = (f for p in request.paths for f in (_synset_archives_in(p) if p.is_dir() else [p]))
    found = [archive for file in files for archive in _archives_in(file)]
    if len({archive.synset is None for archive in found}) > 1:
        raise UserError(
            f"are both of ImageNet's splits. Name one in dataset.path.{request.split}, or else "
            "the folder that holds them.",
            Origin(listing(request.paths, 3)),
        )
    return sorted(found, key=lambda archive: archive.synset or "")


def _archives_in(path: Path) -> Iterator[_Archive]:
    if own := _SYNSET_ARCHIVE.fullmatch(path.name):
        yield _Archive(path, own[1])
        return
    for name, start, size in tars.members(path):
        if VALIDATION_IMAGE.match(name):
            yield _Archive(path, None)
            return
        if inner := _SYNSET_ARCHIVE.fullmatch(name):
            yield _Archive(path, inner[1], start, size)


def _write_index(archives: Sequence[_Archive], target: Path) -> None:
    """Writes a line of JSON for each archive: its images' names, their offsets and their sizes."""
    status = f"indexing {archives[0].path}"
    with target.open("w") as file, meter(status, len(archives), unit="archives") as shown:
        for path, _, start, size in archives:
            found = tars.members(path, start, size)
            images = sorted(each for each in found if each[0].lower().endswith(_SUFFIXES))
            names, offsets, sizes = zip(*images, strict=True) if images else ((), (), ())
            print(json.dumps([SEPARATOR.join(names), offsets, sizes]), file=file)
            shown.advance(1)
